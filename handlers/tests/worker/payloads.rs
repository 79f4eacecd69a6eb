//! Real subscriptions, bucket notifications and extended clients on LocalStack, and the archive.

use std::io::Read;
use std::time::Duration;

use pollwright::sim::{Fault, Operation, Sim};
use pollwright::{Body, Handler, Idempotency, Outgoing, Record, S3Notification, Sender, Text, Worker};
use pollwright_handlers::archive::Archive;
use pollwright_handlers::drill::Drill;
use serde_json::json;

use crate::queues::Queue;
use crate::support::{bucket, config, localstack, peer, unique};

/// The first `count` records that a worker in this process gets, once the queue is empty.
async fn consume<T: Body>(queue: &Queue, count: usize) -> Vec<Record<T>> {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    let handler =
        move |record: Record<T>| std::future::ready(sender.send(record).map_err(|_| "closed".into()));
    let worker = Worker::new().sdk_config(&config(&localstack())).shutdown_grace(Duration::from_secs(4));
    let worker = worker.map(pollwright::Queue::new(&queue.url), handler).start().await.unwrap();
    let mut records = Vec::new();
    while records.len() < count {
        records.extend(tokio::time::timeout(Duration::from_secs(60), receiver.recv()).await.unwrap());
    }
    worker.shutdown().await.unwrap();
    assert!(queue.is_empty().await && receiver.is_empty() && queue.dead_letters().await.is_empty());
    records
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn wrapped_and_raw_subscriptions_deliver_alike() {
    for suffix in ["", ".fifo"] {
        let queue = Queue::create(suffix).await;
        peer("aws_peer.py", &[&localstack(), "publish", &queue.arn().await]).await;
        let records = consume::<Text>(&queue, 2).await;
        assert_eq!((&*records[0].body.0, records[0].attributes().len()), (r#"{"note": "café"}"#, 3));
        assert_eq!((&records[0].body, records[0].attributes()), (&records[1].body, records[1].attributes()));
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn bucket_notifications_arrive_with_their_keys_decoded() {
    let queue = Queue::create("").await;
    peer("aws_peer.py", &[&localstack(), "upload", &queue.arn().await, &bucket().await, "my café/1+1.txt"])
        .await;
    for record in consume::<S3Notification>(&queue, 2).await {
        assert_eq!(record.body.records[0].s3.object.key.as_deref(), Some("my café/1+1.txt"));
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn large_payloads_pass_both_ways_with_awss_extended_client() {
    let (queue, bucket) = (Queue::create("").await, bucket().await);
    peer("aws_peer.py", &[&localstack(), "send_large", &queue.url, &bucket]).await;
    let site = queue.site("drill", &format!("payload_bucket = '{bucket}'"));
    let worker = site.start();
    site.until_events("ok", 2).await;
    worker.terminate().await;

    let sender =
        Sender::queue(&config(&localstack()), &queue.url).await.unwrap().offload_to(&bucket).unwrap();
    let body = "é".repeat(1 << 20);
    sender.send(Outgoing::new(body.clone())).await.unwrap();
    assert!(
        peer("aws_peer.py", &[&localstack(), "receive_large", &queue.url, &bucket]).await == body.as_bytes()
    );
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn of_many_racing_duplicates_one_runs() {
    let site = crate::support::Site::new("", "");
    let drill = Drill::new(Some(&site.folder.path().join("drill.log")), None).unwrap();
    let handler =
        Idempotency::open(&config(&localstack()), &unique("once"), "tests").await.unwrap().by_id(drill);
    let call = || {
        handler.handle(
            Record::new(serde_json::from_value(json!({ "id": "a", "sleep_ms": 50 })).unwrap()).with_id("m"),
        )
    };
    let _ = tokio::join!(call(), call(), call(), call());
    call().await.unwrap();
    assert_eq!(site.ids("start"), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn the_archive_writes_gzip_lines_by_size_or_time_and_settles_only_what_is_stored() {
    let sim = Sim::new();
    let (queue, bucket) = (sim.queue("events"), sim.bucket("lake"));
    for body in ["{\r\n \"n\": 1.10\n}", "two\nlines", "3"] {
        queue.send(body);
    }
    sim.fail(Operation::PutObject, Fault::ServerError, usize::MAX);
    let mapping = pollwright::Queue::new("events").batch_size(2).batching_window(Duration::from_secs(300));
    let _worker = sim
        .start(Worker::new().map_batch(mapping, Archive::new(&sim.sdk_config(), "s3://lake/raw")))
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert!(queue.len() == 3 && sim.calls(Operation::PutObject) > 0);
    sim.heal();
    queue.drained().await;

    let mut text = String::new();
    for (key, object) in bucket.objects() {
        assert_eq!(key.split('/').map(str::len).collect::<Vec<_>>(), [3, 4, 2, 2, 2, 32 + ".jsonl.gz".len()]);
        flate2::read::GzDecoder::new(&object[..]).read_to_string(&mut text).unwrap();
    }
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, [r#""two\nlines""#, "3", r#"{   "n": 1.10 }"#]);
}
