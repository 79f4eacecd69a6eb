//! `GetRecords`. One pass over its reply finds each record's parts, which are copied unread into Lambda's shape.

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::key::item_key;
use crate::aws::AwsError;
use crate::sources::sharded::stream::{RawRecord, arrival};

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct TableReadRequest<'a> {
    pub shard_iterator: &'a str,
    pub limit: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ChangePageJson<'a> {
    #[serde(borrow, default)]
    records: Vec<TableRecordJson<'a>>,
    next_shard_iterator: Option<String>,
}

/// What tells most comes first, since `dlq peek` shows only the start.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct TableRecordJson<'a> {
    #[serde(borrow)]
    event_name: Option<&'a RawValue>,
    dynamodb: StreamRecordJson<'a>,
    #[serde(rename = "eventID")]
    event_id: Option<&'a RawValue>,
    event_version: Option<&'a RawValue>,
    event_source: Option<&'a RawValue>,
    aws_region: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user_identity: Option<IdentityJson<'a>>,
    #[serde(skip_deserializing, rename = "eventSourceARN")]
    event_source_arn: &'a str,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct StreamRecordJson<'a> {
    #[serde(borrow)]
    keys: &'a RawValue,
    #[serde(skip_serializing_if = "Option::is_none")]
    new_image: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    old_image: Option<&'a RawValue>,
    approximate_creation_date_time: Option<f64>,
    #[serde(borrow)]
    sequence_number: Cow<'a, str>,
    #[serde(default)]
    size_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_view_type: Option<&'a RawValue>,
}

/// The API starts these names with capitals, and Lambda does not.
#[derive(Deserialize, Serialize)]
pub(super) struct IdentityJson<'a> {
    #[serde(borrow, rename = "type", alias = "Type")]
    kind: Option<&'a RawValue>,
    #[serde(rename = "principalId", alias = "PrincipalId")]
    principal_id: Option<&'a RawValue>,
}

/// The records, and the iterator that follows them unless the shard has ended.
pub(super) fn read_page(
    reply: &[u8],
    stream_arn: &str,
) -> Result<(Vec<RawRecord>, Option<String>), AwsError> {
    let text = str::from_utf8(reply).map_err(|_| AwsError::transient("the reply is not UTF-8"))?;
    let page: ChangePageJson<'_> = serde_json::from_str(text).map_err(AwsError::unreadable)?;
    let mut json = Vec::new();
    let read = |record: TableRecordJson<'_>| {
        let record = TableRecordJson { event_source_arn: stream_arn, ..record };
        json.clear();
        serde_json::to_writer(&mut json, &record).expect("JSON that was read serialises");
        RawRecord {
            sequence: (*record.dynamodb.sequence_number).into(),
            key: Some(item_key(record.dynamodb.keys.get())),
            data: Bytes::copy_from_slice(&json),
            arrived_at: arrival(record.dynamodb.approximate_creation_date_time),
            is_encrypted: false,
        }
    };
    Ok((page.records.into_iter().map(read).collect(), page.next_shard_iterator))
}
