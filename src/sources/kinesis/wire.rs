//! `GetRecords`, written and read with serde, which is much cheaper than the SDK's code for it.

use std::borrow::Cow;
use std::sync::Arc;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::sources::sharded::stream::{RawRecord, arrival};

/// The `EncryptionType` of a record that is encrypted.
pub(super) const KMS: &str = "KMS";

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct GetRecordsRequest<'a> {
    pub shard_iterator: Option<&'a str>,
    pub limit: usize,
    #[serde(rename = "StreamARN")]
    pub stream_arn: &'a str,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct GetRecordsJson {
    pub records: Vec<DecodedRecord>,
    pub next_shard_iterator: Option<String>,
    pub millis_behind_latest: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct KinesisRecordJson<'a> {
    sequence_number: &'a str,
    /// As bytes, which serde finds the end of much faster.
    #[serde(borrow)]
    data: Cow<'a, [u8]>,
    #[serde(borrow)]
    partition_key: Option<PartitionKeyJson<'a>>,
    approximate_arrival_timestamp: Option<f64>,
    encryption_type: Option<&'a str>,
}

/// serde does not borrow a `Cow` that is inside an `Option`.
#[derive(Deserialize)]
struct PartitionKeyJson<'a>(#[serde(borrow)] Cow<'a, str>);

/// It is decoded as soon as it is parsed, while its text is in the CPU's cache.
pub(super) struct DecodedRecord(pub RawRecord);

impl<'de> Deserialize<'de> for DecodedRecord {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = KinesisRecordJson::deserialize(deserializer)?;
        let data = base64_simd::STANDARD.decode_to_vec(&*json.data).map_err(D::Error::custom)?;
        Ok(Self(RawRecord {
            sequence: json.sequence_number.into(),
            key: json.partition_key.filter(|key| !key.0.is_empty()).map(|key| Arc::from(&*key.0)),
            data: data.into(),
            arrived_at: arrival(json.approximate_arrival_timestamp),
            is_encrypted: json.encryption_type == Some(KMS),
        }))
    }
}
