//! Whole workers on streams in LocalStack, and in ministack for the end of a subscription.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::primitives::Blob;
use aws_sdk_kinesis::types::{PutRecordsRequestEntry, StreamStatus};
use pollwright::StreamLetter;
use serde_json::json;

use crate::support::{Site, config, localstack, peer, unique};

const KEYS: usize = 12;

pub struct Stream {
    client: Client,
    pub name: String,
    site: Site,
}

impl Stream {
    pub async fn create(endpoint: &str, shards: i32, settings: &str) -> Self {
        let (client, name) = (Client::new(&config(endpoint)), unique("worker"));
        client.create_stream().stream_name(&name).shard_count(shards).send().await.unwrap();
        let site =
            Site::new(endpoint, &format!("[[mapping]]\nstream = '{name}'\nconsumer = 'app'\n{settings}"));
        let stream = Self { client, name, site };
        stream.settled().await;
        stream
    }

    async fn settled(&self) {
        let describe = || self.client.describe_stream_summary().stream_name(&self.name).send();
        self.site
            .until(async || {
                describe().await.unwrap().stream_description_summary.unwrap().stream_status
                    == StreamStatus::Active
            })
            .await;
    }

    pub async fn put(&self, key: &str, data: impl Into<Vec<u8>>) {
        self.client
            .put_record()
            .stream_name(&self.name)
            .partition_key(key)
            .data(Blob::new(data))
            .send()
            .await
            .unwrap();
    }

    /// One record for each key, with the id `KEY-ROUND`.
    async fn put_round(&self, round: usize) {
        let entry = |key: usize| {
            let data = json!({ "id": format!("{key}-{round}"), "sleep_ms": 20 }).to_string();
            PutRecordsRequestEntry::builder()
                .partition_key(key.to_string())
                .data(Blob::new(data))
                .build()
                .unwrap()
        };
        let reply = self
            .client
            .put_records()
            .stream_name(&self.name)
            .set_records(Some((0..KEYS).map(entry).collect()))
            .send()
            .await;
        assert_eq!(reply.unwrap().failed_record_count, Some(0));
    }

    /// Puts rounds until the worker's log has `text` this many times.
    async fn traffic_until(&self, round: &mut usize, text: &str, times: usize) {
        for _ in 0..300 {
            self.put_round(*round).await;
            *round += 1;
            if self.site.log().matches(text).count() >= times {
                return;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        panic!("the log never had {text:?} {times} times:\n{}", self.site.log());
    }

    async fn split(&self, shard: usize, at: u128) {
        let split =
            self.client.split_shard().stream_name(&self.name).shard_to_split(format!("shardId-{shard:012}"));
        split.new_starting_hash_key(at.to_string()).send().await.unwrap();
        self.settled().await;
    }

    /// Waits for these rounds, checks that no key skipped ahead, and returns how many records ran again.
    async fn repeats_in_rounds(&self, rounds: usize) -> usize {
        self.site.until(async || BTreeSet::from_iter(self.site.ids("ok")).len() == rounds * KEYS).await;
        let (finished, mut next) = (self.site.ids("ok"), BTreeMap::new());
        for (key, round) in finished.iter().filter_map(|id| id.split_once('-')) {
            let round: usize = round.parse().unwrap();
            assert!(round <= next.insert(key, round + 1).unwrap_or(0), "{key}-{round} ran too early");
        }
        finished.len() - rounds * KEYS
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn order_holds_and_nothing_is_missed_through_a_join_a_split_a_merge_a_deploy_and_a_crash() {
    let stream =
        Stream::create(&localstack(), 2, "handler = 'drill'\nstarting_position = 'trim_horizon'").await;
    let (site, round) = (&stream.site, &mut 0);
    let count = |text| site.log().matches(text).count();
    let first = site.start();
    stream.traffic_until(round, "took a shard", 2).await;
    let second = site.start();
    stream.traffic_until(round, "took a shard", 3).await;

    stream.split(0, u128::MAX / 4).await;
    stream.traffic_until(round, "took a shard", 5).await;
    let merge = stream.client.merge_shards().stream_name(&stream.name).shard_to_merge("shardId-000000000002");
    merge.adjacent_shard_to_merge("shardId-000000000003").send().await.unwrap();
    stream.settled().await;
    stream.traffic_until(round, "finished a shard", 3).await;
    assert_eq!(stream.repeats_in_rounds(*round).await, 0);

    let given_up = count("gave up a shard");
    stream.put_round(*round).await;
    *round += 1;
    first.terminate().await;
    stream.traffic_until(round, "took a shard", count("gave up a shard") + 3 + 2).await;
    assert!(count("gave up a shard") > given_up);
    assert_eq!(stream.repeats_in_rounds(*round).await, 0);

    stream.put_round(*round).await;
    *round += 1;
    second.signal("KILL").await;
    let third = site.start();
    stream.traffic_until(round, "took a shard", count("took a shard") + 2).await;
    stream.repeats_in_rounds(*round).await;
    third.terminate().await;
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn latest_skips_what_came_before_and_nothing_after_even_across_a_restart() {
    for settings in ["handler = 'drill_batch'", "handler = 'drill'\nfan_out = true"] {
        let stream =
            Stream::create(&localstack(), 1, &format!("starting_position = 'latest'\n{settings}")).await;
        stream.put("k", json!({ "id": "before" }).to_string()).await;
        // LocalStack rounds a subscription's timestamp down to the second.
        tokio::time::sleep(Duration::from_millis(1100)).await;
        let worker = stream.site.start();
        stream.site.until(async || stream.site.log().contains("consuming")).await;
        worker.terminate().await;
        for round in 0..3 {
            stream.put_round(round).await;
        }
        let worker = stream.site.start();
        assert_eq!(stream.repeats_in_rounds(3).await, 0);
        worker.terminate().await;
        assert!(!stream.site.ids("start").contains(&"before".into()));
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn an_aggregate_from_awss_library_is_opened_and_its_poison_goes_to_s3() {
    let (s3, bucket) = (aws_sdk_s3::Client::new(&config(&localstack())), crate::support::bucket().await);
    let settings = format!(
        "handler = 'drill_batch'\nstarting_position = 'trim_horizon'\nmax_attempts = 1\ndead_letter = 's3://{bucket}/x'"
    );
    let stream = Stream::create(&localstack(), 1, &settings).await;
    let poison = r#"{"id":"b1","panic":true}"#;
    stream
        .put("a", peer("aggregate.py", &["a", r#"{"id":"a1"}"#, "b", poison, "b", r#"{"id":"b2"}"#]).await)
        .await;
    let worker = stream.site.start();
    stream.site.until_events("ok", 2).await;
    worker.terminate().await;

    let key = s3.list_objects_v2().bucket(&bucket).send().await.unwrap().contents.unwrap().remove(0).key;
    let json = s3
        .get_object()
        .bucket(&bucket)
        .set_key(key)
        .send()
        .await
        .unwrap()
        .body
        .collect()
        .await
        .unwrap()
        .to_vec();
    let letter: StreamLetter = serde_json::from_slice(&json).unwrap();
    assert_eq!(
        (stream.site.ids("ok"), &letter.data[..], letter.sub_sequence),
        (vec!["a1".into(), "b2".into()], poison.as_bytes(), Some(1))
    );
}

#[tokio::test]
#[ignore = "needs ministack: run tests/run"]
async fn a_subscription_ends_with_its_shard_and_goes_on_in_the_children() {
    let ministack = std::env::var("MINISTACK_ENDPOINT").expect("tests/run sets MINISTACK_ENDPOINT");
    let stream = Stream::create(
        &ministack,
        1,
        "handler = 'drill'\nstarting_position = 'trim_horizon'\nfan_out = true",
    )
    .await;
    let worker = stream.site.start();
    stream.put_round(0).await;
    stream.repeats_in_rounds(1).await;
    stream.split(0, u128::MAX / 2).await;
    stream.put_round(1).await;
    assert_eq!(stream.repeats_in_rounds(2).await, 0);
    worker.terminate().await;
    assert!(stream.site.log().contains("finished a shard"));
}
