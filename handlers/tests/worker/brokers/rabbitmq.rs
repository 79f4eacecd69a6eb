//! RabbitMQ's classic and quorum queues, on 4.2 and 3.13.

mod letters;
mod limits;
mod order;
pub(super) mod queue;
mod starting;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pollwright::{Binary, Failure, Handle, MappingState, RabbitMq, Record, Worker};
use serde_json::json;

use self::queue::{AmqpQueue, CLASSIC, QUORUM, each_kind};
use super::{Product, Server, scenarios};
use crate::support::PATIENCE;

scenarios::for_broker!(AmqpQueue);

/// The records that a worker in this process has been called with.
#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<Record<Binary>>>>);

impl Calls {
    /// `behaviour` gives each call's time in milliseconds, and its result.
    fn worker(
        &self,
        mapping: RabbitMq,
        behaviour: impl Fn(&Record<Binary>) -> (u64, Result<(), Failure>) + Send + Sync + 'static,
    ) -> Worker {
        let calls = self.clone();
        Worker::new().map(mapping, move |record: Record<Binary>| {
            let (time, result) = behaviour(&record);
            calls.0.lock().push(record);
            async move {
                if time > 0 {
                    tokio::time::sleep(Duration::from_millis(time)).await;
                }
                result
            }
        })
    }

    async fn start(
        &self,
        mapping: RabbitMq,
        behaviour: impl Fn(&Record<Binary>) -> (u64, Result<(), Failure>) + Send + Sync + 'static,
    ) -> Handle {
        self.worker(mapping, behaviour).start().await.unwrap()
    }

    fn numbers(&self) -> Vec<u32> {
        self.0.lock().iter().map(number).collect()
    }

    async fn until(&self, count: usize) {
        until(async || self.0.lock().len() >= count).await;
    }
}

fn number(record: &Record<Binary>) -> u32 {
    str::from_utf8(&record.body.0).unwrap().trim().parse().unwrap()
}

fn later(seconds: f64) -> Result<(), Failure> {
    Err(Failure::retry_after(Duration::from_secs_f64(seconds), "not yet"))
}

async fn until(condition: impl AsyncFn() -> bool) {
    let watching = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(PATIENCE, watching).await.expect("it happens");
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn hundreds_of_messages_in_backoff_starve_none_and_keep_their_backoff_through_a_deploy() {
    each_kind(json!({}), async |queue| {
        queue.send_numbers(0..400).await;
        let calls = Calls::default();
        let behaviour =
            |record: &Record<Binary>| (0, if number(record) < 300 { later(600.0) } else { Ok(()) });
        let worker = calls.start(queue.mapping(), behaviour).await;
        calls.until(400).await;
        worker.shutdown().await.unwrap();
        queue.until_ready(300).await;

        // The next worker holds them, and runs only what is new.
        let worker = calls.start(queue.mapping(), behaviour).await;
        queue.send_numbers(400..401).await;
        calls.until(401).await;
        worker.shutdown().await.unwrap();
        assert_eq!(calls.numbers()[400..], [400]);
        queue.until_ready(300).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn a_worker_whose_calls_turn_slow_leaves_the_rest_to_others() {
    each_kind(json!({}), async |queue| {
        queue.send_numbers(0..3000).await;
        let (slow, quick) = (Calls::default(), Calls::default());
        let behaviour = |record: &Record<Binary>| (if number(record) < 2000 { 0 } else { 600_000 }, Ok(()));
        let _slow = slow
            .worker(queue.mapping(), behaviour)
            .shutdown_grace(Duration::from_secs(2))
            .start()
            .await
            .unwrap();
        until(async || slow.numbers().iter().filter(|&&number| number >= 2000).count() == 10).await;
        let worker = quick.start(queue.mapping(), |_| (0, Ok(()))).await;
        // The first may keep as many again as it is running.
        until(async || slow.numbers().len() + quick.numbers().len() >= 2990).await;
        worker.shutdown().await.unwrap();
        let mut numbers = [slow.numbers(), quick.numbers()].concat();
        numbers.sort_unstable();
        assert!(numbers.windows(2).all(|pair| pair[0] != pair[1]));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn a_jump_to_large_messages_holds_few_of_them_and_loses_none() {
    for arguments in [json!({}), json!({ "x-single-active-consumer": true })] {
        let queue = AmqpQueue::declare(&Server::shared(Product::RabbitMq), QUORUM, &arguments).await;
        queue.send_numbers(0..1000).await;
        queue.send_bodies((1000..1040).map(|number| format!("{number}{}", " ".repeat(500_000)))).await;
        let calls = Calls::default();
        let behaviour = |record: &Record<Binary>| (if number(record) < 1000 { 0 } else { 50 }, Ok(()));
        let worker = calls.worker(queue.mapping(), behaviour).max_buffer(2 << 20).start().await.unwrap();
        calls.until(1002).await;
        until(async || {
            assert!(worker.health().mappings[0].held <= 10);
            calls.0.lock().len() >= 1040
        })
        .await;
        worker.shutdown().await.unwrap();
        let mut numbers = calls.numbers();
        assert!(arguments == json!({}) || numbers.is_sorted());
        numbers.sort_unstable();
        assert_eq!(numbers, (0..1040).collect::<Vec<_>>());
    }
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn a_deleted_queue_shows_in_health_and_is_read_again_once_it_is_back() {
    each_kind(json!({}), async |queue| {
        let calls = Calls::default();
        let worker = calls.start(queue.mapping(), |_| (0, Ok(()))).await;
        queue.send_numbers(0..1).await;
        calls.until(1).await;
        queue.delete().await;
        until(async || worker.health().mappings[0].state == MappingState::SourceFailing).await;
        assert_eq!(worker.health().mappings[0].backlog, None);
        queue.declare_again().await;
        queue.send_numbers(1..2).await;
        calls.until(2).await;
        until(async || worker.health().is_ready()).await;
        assert!(worker.health().mappings[0].backlog.is_some());
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn a_function_gets_lambdas_event_and_may_list_failures_by_message_id() {
    use aws_lambda_events::rabbitmq::RabbitMqEvent;
    use lambda_runtime::LambdaEvent;

    let queue = AmqpQueue::declare(&Server::shared(Product::RabbitMq), CLASSIC, &json!({})).await;
    let headers = queue::table(&json!({ "tenant": "ab", "count": 10 }));
    let properties = lapin::BasicProperties::default().with_headers(headers).with_timestamp(2021);
    for (id, body) in [("a", r#"{"n":1}"#), ("b", r#"{"n":2}"#), ("c", "text"), ("d", r#"{"n":1}"#)] {
        queue.publish([(body.into(), properties.clone().with_message_id(id.into()))]).await;
    }
    let events = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&events);
    let function = pollwright::lambda_function(move |event: LambdaEvent<RabbitMqEvent>| {
        seen.lock().push(event.payload);
        let failures = if seen.lock().len() == 1 { json!([{ "itemIdentifier": "c" }]) } else { json!([]) };
        async move { Ok::<_, String>(json!({ "batchItemFailures": failures })) }
    });
    let arn = "arn:aws:mq:us-east-1:000000000000:broker:shop:b-1";
    let mapping = queue.mapping().arn(arn).filter(r#"{"data": {"n": [1]}}"#).batch_size(3);
    let mapping =
        mapping.batching_window(PATIENCE).backoff(Duration::from_millis(1), Duration::from_millis(1));
    let worker = Worker::new().map_batch(mapping, function).start().await.unwrap();
    until(async || events.lock().len() == 2).await;
    worker.shutdown().await.unwrap();

    let events = events.lock().clone();
    assert_eq!(
        (events[0].event_source.as_deref(), events[0].event_source_arn.as_deref()),
        (Some("aws:rmq"), Some(arn))
    );
    let messages = |place: usize| &events[place].messages_by_queue[&format!("{}::/", queue.name)];
    let ids = |place| {
        messages(place).iter().map(|it| it.basic_properties.message_id.clone().unwrap()).collect::<Vec<_>>()
    };
    // Text passes a pattern for JSON, as in Lambda.
    assert_eq!((ids(0).concat(), ids(1).concat()), ("acd".into(), "c".into()));
    let retried = &messages(1)[0];
    assert_eq!((retried.data.as_deref(), retried.redelivered), (Some("dGV4dA=="), true));
    assert_eq!(
        json!(retried.basic_properties.headers),
        json!({ "tenant": { "bytes": [97, 98] }, "count": 10 })
    );
    assert_eq!(retried.basic_properties.timestamp.as_deref(), Some("Jan 1, 1970, 12:33:41 AM"));
    assert!(queue.take().await.is_empty());
}
