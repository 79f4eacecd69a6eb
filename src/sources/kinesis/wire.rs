//! `GetRecords`, written and read with serde, which is much cheaper than the SDK's code for it.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::aws::AwsError;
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
pub(super) struct GetRecordsJson<'a> {
    #[serde(borrow)]
    pub records: Vec<KinesisRecordJson<'a>>,
    pub next_shard_iterator: Option<String>,
    pub millis_behind_latest: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct KinesisRecordJson<'a> {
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

impl KinesisRecordJson<'_> {
    pub fn read(self) -> Result<RawRecord, AwsError> {
        let data = base64_simd::STANDARD
            .decode_to_vec(&*self.data)
            .map_err(|_| AwsError::transient("a record is not base64"))?;
        Ok(RawRecord {
            sequence: self.sequence_number.into(),
            key: self.partition_key.filter(|key| !key.0.is_empty()).map(|key| Arc::from(&*key.0)),
            data: data.into(),
            arrived_at: arrival(self.approximate_arrival_timestamp),
            is_encrypted: self.encryption_type == Some(KMS),
        })
    }
}
