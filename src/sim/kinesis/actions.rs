//! What each Kinesis action does, and its JSON.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64_simd::STANDARD as BASE64;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::quirks::Cursor;
use super::store::{ShardStore, StoredPage, StreamStore, arn, sequence_number, shard_id};
use super::subscription::subscribe;
use crate::sim::reply::{self, Refusal, SimResponse};
use crate::sim::{Fault, Sim, SimClock};

const ITERATOR_LIFE: Duration = Duration::from_secs(5 * 60);
/// A tenth of what Kinesis allows, so that tests meet paging.
const SHARDS_PER_PAGE: usize = 100;

/// The fields of every request.
#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
struct KinesisRequest {
    #[serde(alias = "StreamARN")]
    stream_name: String,
    #[serde(rename = "ConsumerARN")]
    consumer_arn: String,
    consumer_name: String,
    shard_count: Option<usize>,
    #[serde(alias = "ShardToSplit", alias = "ShardToMerge", alias = "ExclusiveStartShardId")]
    shard_id: Option<String>,
    adjacent_shard_to_merge: Option<String>,
    new_starting_hash_key: String,
    #[serde(alias = "Type")]
    shard_iterator_type: String,
    #[serde(alias = "StartingSequenceNumber")]
    sequence_number: String,
    timestamp: f64,
    starting_position: Option<Box<KinesisRequest>>,
    shard_iterator: String,
    #[serde(alias = "MaxResults")]
    limit: Option<usize>,
    records: Vec<KinesisRequest>,
    partition_key: Option<String>,
    data: String,
}

pub(in crate::sim) fn answer(
    sim: &Sim,
    action: &str,
    body: &[u8],
    fault: Option<Fault>,
) -> Result<SimResponse, Refusal> {
    let request: KinesisRequest = reply::parse(body)?;
    let world = &mut *sim.world.lock();
    let now = Instant::now();
    let clock = world.clock;
    // An ARN, a consumer's ARN and an iterator all have the stream's name after their first slash.
    let address = [&request.shard_iterator, &request.consumer_arn, &request.stream_name]
        .into_iter()
        .find(|text| !text.is_empty());
    let name = address.map_or("", |address| address.split('/').nth(1).unwrap_or(address));
    if action == "CreateStream" {
        world
            .streams
            .entry(name.into())
            .or_insert_with(|| StreamStore::new(request.shard_count.unwrap_or(1).max(1), clock.time_at(now)));
    }
    let stream = world.streams.get_mut(name).ok_or_else(|| Refusal::not_found("such stream"))?;
    let shard = || index(&request.shard_id);
    let consumer_arn = format!("{}/consumer/{}:1", arn(name), request.consumer_name);
    let consumer = json!({ "ConsumerName": request.consumer_name, "ConsumerARN": consumer_arn, "ConsumerStatus": "ACTIVE" });
    reply::json(&match action {
        "CreateStream" => json!({}),
        "DescribeStreamSummary" => json!({ "StreamDescriptionSummary": {
            "StreamName": name, "StreamARN": arn(name), "StreamStatus": "ACTIVE",
            "RetentionPeriodHours": stream.retention.as_secs() / 3600, "StreamCreationTimestamp": seconds(stream.created_at),
        }}),
        "ListShards" => list(stream, now, shard().ok(), request.limit.unwrap_or(SHARDS_PER_PAGE)),
        "SplitShard" => {
            stream.split(now, shard()?, request.new_starting_hash_key.parse().ok()).map(|()| json!({}))?
        }
        "MergeShards" => {
            stream.merge(now, shard()?, index(&request.adjacent_shard_to_merge)?).map(|()| json!({}))?
        }
        "PutRecord" => put(stream, now, &request)?,
        "PutRecords" => put_all(stream, now, &request.records, fault)?,
        "GetShardIterator" => {
            json!({ "ShardIterator": iterator(name, shard()?, locate(stream, shard()?, &request, clock)?, clock) })
        }
        "GetRecords" => return get_records(stream, name, &request, clock, fault),
        "RegisterStreamConsumer" => {
            stream.consumers.entry(consumer_arn).or_default();
            json!({ "Consumer": consumer })
        }
        "DescribeStreamConsumer" if stream.consumers.contains_key(&consumer_arn) => {
            json!({ "ConsumerDescription": consumer })
        }
        "DescribeStreamConsumer" => return Err(Refusal::not_found("such consumer")),
        "SubscribeToShard" => {
            let from =
                locate(stream, shard()?, request.starting_position.as_deref().unwrap_or(&request), clock)?;
            return subscribe(sim, stream, name, &request.consumer_arn, shard()?, from.from, fault);
        }
        _ => return Err(Refusal::unknown(action)),
    })
}

fn invalid(message: &str) -> Refusal {
    Refusal::new(400, "InvalidArgumentException", message)
}

fn index(shard_id: &Option<String>) -> Result<usize, Refusal> {
    shard_id
        .as_ref()
        .and_then(|id| id.strip_prefix("shardId-")?.parse().ok())
        .ok_or_else(|| Refusal::not_found("such shard"))
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as f64 / 1000.0
}

fn describe(index: usize, shard: &ShardStore) -> Value {
    let parents: Vec<String> = shard.parents.iter().copied().map(shard_id).collect();
    json!({
        "ShardId": shard_id(index), "ParentShardId": parents.first(), "AdjacentParentShardId": parents.get(1), "ParentShards": parents,
        "HashKeyRange": { "StartingHashKey": shard.hashes.start().to_string(), "EndingHashKey": shard.hashes.end().to_string() },
    })
}

fn list(stream: &StreamStore, now: Instant, after: Option<usize>, limit: usize) -> Value {
    let mut shards = stream
        .listed(now)
        .filter(|&(index, _)| Some(index) > after)
        .map(|(index, shard)| describe(index, shard));
    let page: Vec<Value> = shards.by_ref().take(limit).collect();
    json!({ "Shards": page, "NextToken": shards.next().map(|_| "more") })
}

fn put(stream: &mut StreamStore, now: Instant, record: &KinesisRequest) -> Result<Value, Refusal> {
    let data = BASE64.decode_to_vec(&record.data).ok().filter(|data| data.len() <= 1 << 20);
    let (shard, number) = stream.put(
        now,
        record.partition_key.clone(),
        data.ok_or_else(|| invalid("A record takes 1 MiB."))?.into(),
    );
    Ok(json!({ "ShardId": shard_id(shard), "SequenceNumber": sequence_number(number) }))
}

fn put_all(
    stream: &mut StreamStore,
    now: Instant,
    records: &[KinesisRequest],
    fault: Option<Fault>,
) -> Result<Value, Refusal> {
    if !(1..=500).contains(&records.len())
        || records.iter().map(|record| record.data.len() / 4 * 3).sum::<usize>() > 5 << 20
    {
        return Err(invalid("A batch takes 500 records and 5 MiB."));
    }
    let failures = usize::from(fault == Some(Fault::FailEntry));
    let failure = json!({ "ErrorCode": "ProvisionedThroughputExceededException", "ErrorMessage": "A simulated fault." });
    let results = std::iter::repeat_n(failure, failures)
        .map(Ok)
        .chain(records[failures..].iter().map(|record| put(stream, now, record)));
    Ok(json!({ "FailedRecordCount": failures, "Records": results.collect::<Result<Vec<_>, _>>()? }))
}

/// Where a new iterator or subscription starts.
fn locate(
    stream: &mut StreamStore,
    shard: usize,
    request: &KinesisRequest,
    clock: SimClock,
) -> Result<Cursor, Refusal> {
    let next_number = stream.next_number;
    let now = Instant::now();
    let shard = &*stream.shard(now, shard)?;
    let arrival = |from| shard.first_from(from).map_or(now, |record| record.arrived_at);
    match &*request.shard_iterator_type {
        "TRIM_HORIZON" => Ok(Cursor { from: 0, reached: Some(arrival(0)) }),
        "LATEST" => Ok(Cursor { from: next_number, reached: Some(now) }),
        kind @ ("AT_SEQUENCE_NUMBER" | "AFTER_SEQUENCE_NUMBER") => {
            let named = request.sequence_number.strip_prefix("49").and_then(|digits| digits.parse().ok());
            let named: u64 = named
                .filter(|&number| number <= next_number)
                .ok_or_else(|| invalid("The StartingSequenceNumber did not come from this stream."))?;
            let has_expired = Some(named) <= shard.expired_through;
            Ok(Cursor {
                from: named + u64::from(kind == "AFTER_SEQUENCE_NUMBER"),
                reached: (!has_expired).then(|| arrival(named)),
            })
        }
        "AT_TIMESTAMP" => {
            let records = &shard.records;
            let first = records
                .partition_point(|record| seconds(clock.time_at(record.arrived_at)) < request.timestamp);
            let from = records.get(first).map_or(next_number, |record| record.number);
            let asked = clock.1 + Duration::from_secs_f64((request.timestamp - seconds(clock.0)).max(0.0));
            // A time before the oldest record is the same as `TRIM_HORIZON`.
            Ok(Cursor { from, reached: Some(if first == 0 { arrival(from) } else { asked }) })
        }
        _ => Err(invalid("There is no such kind of position.")),
    }
}

fn iterator(name: &str, shard: usize, cursor: Cursor, clock: SimClock) -> String {
    let reached_ms = cursor.reached.map_or(u64::MAX, |time| (time - clock.1).as_millis() as u64);
    format!("iterator/{name}/{shard}/{}/{reached_ms}/{}", cursor.from, clock.1.elapsed().as_millis())
}

fn get_records(
    stream: &mut StreamStore,
    name: &str,
    request: &KinesisRequest,
    clock: SimClock,
    fault: Option<Fault>,
) -> Result<SimResponse, Refusal> {
    if let Some(left) = stream.quirks.reads_to_refuse.checked_sub(1) {
        stream.quirks.reads_to_refuse = left;
        return Err(Refusal::new(400, "UnheardOfException", "A simulated fault."));
    }
    let fields: Vec<u64> =
        request.shard_iterator.split('/').skip(2).filter_map(|field| field.parse().ok()).collect();
    let [index, from, reached_ms, issued_ms] =
        fields.try_into().map_err(|_| invalid("That is no iterator."))?;
    let now = Instant::now();
    let instant = |ms| clock.1 + Duration::from_millis(ms);
    if fault == Some(Fault::ExpireIterator) || now >= instant(issued_ms) + ITERATOR_LIFE {
        return Err(Refusal::new(400, "ExpiredIteratorException", "The iterator has expired."));
    }
    let limit = if fault == Some(Fault::EmptyPage) { 0 } else { request.limit.unwrap_or(10_000) };
    let cursor = Cursor { from, reached: (reached_ms != u64::MAX).then(|| instant(reached_ms)) };
    let index = index as usize;
    if !stream.shard(now, index)?.admit_read(now) {
        stream.throttled_reads += 1;
        return Err(Refusal::new(
            400,
            "ProvisionedThroughputExceededException",
            "The shard's rate is exceeded.",
        ));
    }
    let (page, reached) = stream.quirks.page(&stream.shards[index], now, stream.retention, cursor, limit);
    let bytes = page.records.iter().map(|record| record.data.len()).sum();
    let next_shard_iterator = page.next.map(|from| iterator(name, index, Cursor { from, reached }, clock));
    let reply =
        reply::json(&RecordsReply { next_shard_iterator, ..RecordsReply::new(stream, index, &page, clock) });
    stream.shards[index].charge_read(now, bytes);
    reply
}

/// The reply to `GetRecords`, or an event of a subscription.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct RecordsReply<'a> {
    records: Vec<RecordJson<'a>>,
    millis_behind_latest: u128,
    child_shards: Option<Vec<Value>>,
    next_shard_iterator: Option<String>,
    continuation_sequence_number: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct RecordJson<'a> {
    sequence_number: String,
    approximate_arrival_timestamp: f64,
    data: String,
    partition_key: Option<&'a str>,
}

impl<'a> RecordsReply<'a> {
    pub fn new(stream: &StreamStore, shard: usize, page: &StoredPage<'a>, clock: SimClock) -> Self {
        let records = page.records.iter().map(|record| RecordJson {
            sequence_number: sequence_number(record.number),
            approximate_arrival_timestamp: seconds(clock.time_at(record.arrived_at)),
            data: BASE64.encode_to_string(&record.data),
            partition_key: record.key.as_deref(),
        });
        Self {
            records: records.collect(),
            millis_behind_latest: page.behind.as_millis(),
            child_shards: page
                .next
                .is_none()
                .then(|| stream.children(shard).map(|(index, child)| describe(index, child)).collect()),
            next_shard_iterator: None,
            continuation_sequence_number: page.next.map(|next| sequence_number(next.saturating_sub(1))),
        }
    }
}
