//! Kinesis.

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_sdk_kinesis::operation::get_records::GetRecordsOutput;
use aws_sdk_kinesis::operation::get_shard_iterator::builders::GetShardIteratorFluentBuilder as Seek;
use aws_sdk_kinesis::primitives::Blob;
use aws_sdk_kinesis::types::{ShardIteratorType as From, StreamStatus};

use super::until;
use crate::support::{millis, sleep};

contract![
    each_kind_of_iterator_starts_where_it_says,
    a_closed_shard_keeps_its_records_then_ends_and_names_its_children,
    a_listing_pages_by_shard_id_and_names_both_parents_of_a_merge,
    a_missing_stream_has_its_own_error,
];

struct Stream(Client, String);

fn shard(index: usize) -> String {
    format!("shardId-{index:012}")
}

impl Stream {
    async fn create(client: Client, shards: i32) -> Self {
        let name = format!("contract-{}", fastrand::u64(..));
        client.create_stream().stream_name(&name).shard_count(shards).send().await.unwrap();
        let stream = Self(client, name);
        stream.settled().await;
        stream
    }

    async fn settled(&self) {
        let describe = || self.0.describe_stream_summary().stream_name(&self.1).send();
        until(async || {
            describe().await.unwrap().stream_description_summary.unwrap().stream_status
                == StreamStatus::Active
        })
        .await;
    }

    async fn put(&self, data: &str) -> String {
        self.0
            .put_record()
            .stream_name(&self.1)
            .partition_key("k")
            .data(Blob::new(data))
            .send()
            .await
            .unwrap()
            .sequence_number
    }

    fn seek(&self, from: From) -> Seek {
        self.0.get_shard_iterator().stream_name(&self.1).shard_id(shard(0)).shard_iterator_type(from)
    }

    async fn read(&self, seek: Seek) -> (String, GetRecordsOutput) {
        sleep(millis(250)).await;
        let page = self
            .0
            .get_records()
            .set_shard_iterator(seek.send().await.unwrap().shard_iterator)
            .send()
            .await
            .unwrap();
        (page.records.iter().map(|record| String::from_utf8_lossy(record.data.as_ref())).collect(), page)
    }
}

async fn each_kind_of_iterator_starts_where_it_says(client: Client) {
    let stream = Stream::create(client, 1).await;
    stream.put("a").await;
    sleep(millis(1100)).await;
    let second = stream.put("b").await;
    stream.put("c").await;

    let (all, page) = stream.read(stream.seek(From::TrimHorizon)).await;
    assert_eq!(
        (&*all, page.millis_behind_latest, page.next_shard_iterator.is_some()),
        ("abc", Some(0), true)
    );
    let time = page.records[1].approximate_arrival_timestamp.unwrap().as_secs_f64() - 0.05;
    for (seek, expected) in [
        (stream.seek(From::AtSequenceNumber).starting_sequence_number(&second), "bc"),
        (stream.seek(From::AfterSequenceNumber).starting_sequence_number(&second), "c"),
        (
            stream
                .seek(From::AtTimestamp)
                .timestamp(aws_sdk_kinesis::primitives::DateTime::from_secs_f64(time)),
            "bc",
        ),
        (stream.seek(From::Latest), ""),
    ] {
        assert_eq!(stream.read(seek).await.0, expected);
    }
}

async fn a_closed_shard_keeps_its_records_then_ends_and_names_its_children(client: Client) {
    let stream = Stream::create(client, 1).await;
    stream.put("a").await;
    let split = stream.0.split_shard().stream_name(&stream.1).shard_to_split(shard(0));
    split.new_starting_hash_key((u128::MAX / 2).to_string()).send().await.unwrap();
    stream.settled().await;
    stream.put("b").await;

    let (records, page) = stream.read(stream.seek(From::TrimHorizon)).await;
    let children: Vec<_> = page
        .child_shards()
        .iter()
        .map(|child| (child.shard_id.clone(), child.parent_shards.clone()))
        .collect();
    assert_eq!((&*records, page.next_shard_iterator), ("a", None));
    assert_eq!(children, [(shard(1), vec![shard(0)]), (shard(2), vec![shard(0)])]);
}

async fn a_listing_pages_by_shard_id_and_names_both_parents_of_a_merge(client: Client) {
    let stream = Stream::create(client, 2).await;
    stream
        .0
        .merge_shards()
        .stream_name(&stream.1)
        .shard_to_merge(shard(0))
        .adjacent_shard_to_merge(shard(1))
        .send()
        .await
        .unwrap();
    stream.settled().await;
    let list = stream.0.list_shards().stream_name(&stream.1).max_results(2);
    let first = list.clone().send().await.unwrap();
    assert!(first.shards().len() == 2 && first.next_token.is_some());
    let rest = list.exclusive_start_shard_id(shard(1)).send().await.unwrap();
    let child = &rest.shards()[0];
    let mut parents =
        [child.parent_shard_id.clone().unwrap(), child.adjacent_parent_shard_id.clone().unwrap()];
    parents.sort();
    assert_eq!((&child.shard_id, parents, &rest.next_token), (&shard(2), [shard(0), shard(1)], &None));
}

async fn a_missing_stream_has_its_own_error(client: Client) {
    let error = client.describe_stream_summary().stream_name("absent").send().await.unwrap_err();
    assert_eq!(error.code(), Some("ResourceNotFoundException"));
}
