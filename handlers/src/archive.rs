//! Archives a queue or a stream to S3, as Firehose does: gzip JSON Lines under hourly prefixes.
//!
//! Each batch is one object, so the mapping sets the size and the time: `batch_size = 10000`,
//! `batch_bytes = "32MiB"` and `batching_window = "5m"`, say. A record is settled only once its
//! object is stored.

use std::io::Write;
use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_config::timeout::TimeoutConfig;
use flate2::write::GzEncoder;
use pollwright::{BatchHandler, Failure, Outcomes, Record, ResultExt, SourceDetails, Text, async_trait};
use sha2::{Digest, Sha256};

/// Writes each batch to `s3://BUCKET/PREFIX/YYYY/MM/DD/HH/HASH.jsonl.gz`, by its first record's time in UTC.
#[derive(Debug)]
pub struct Archive {
    client: aws_sdk_s3::Client,
    bucket: String,
    prefix: String,
}

impl Archive {
    /// `place` is `s3://BUCKET/PREFIX`, or just a bucket's name.
    pub fn new(config: &SdkConfig, place: &str) -> Self {
        let place = place.trim_start_matches("s3://");
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let prefix = prefix.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect();
        let timeouts = TimeoutConfig::builder().operation_attempt_timeout(Duration::from_secs(60)).build();
        let config = aws_sdk_s3::config::Builder::from(config)
            .force_path_style(config.endpoint_url().is_some())
            .timeout_config(timeouts);
        Self { client: aws_sdk_s3::Client::from_conf(config.build()), bucket: bucket.into(), prefix }
    }

    /// The same batch gets the same key, so a retry replaces its object instead of adding one.
    fn key(&self, records: &[Record<Text>]) -> Result<String, Failure> {
        let time = match records[0].source() {
            SourceDetails::Queue(queue) => queue.sent_at,
            SourceDetails::Stream(stream) => Some(stream.arrived_at),
            SourceDetails::Table(table) => Some(table.changed_at),
            _ => None,
        };
        let hour = jiff::Timestamp::try_from(time.unwrap_or_else(SystemTime::now))?.strftime("%Y/%m/%d/%H");
        let hash = records
            .iter()
            .fold(Sha256::new(), |hash, record| hash.chain_update(record.id()).chain_update(&record.body.0));
        let name: String = hash.finalize()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(format!("{}{hour}/{name}.jsonl.gz", self.prefix))
    }
}

#[async_trait]
impl BatchHandler<Text> for Archive {
    async fn handle_batch(&self, records: Vec<Record<Text>>) -> Result<Outcomes, Failure> {
        let key = self.key(&records)?;
        let object = tokio::task::spawn_blocking(move || compress(&records)).await??;
        let put = self.client.put_object().bucket(&self.bucket).key(key).content_type("application/gzip");
        put.body(object.into()).send().await.or_unavailable()?;
        Ok(Outcomes::all_ok())
    }
}

/// JSON is kept as it was written, but on one line. Other text becomes a JSON string.
fn compress(records: &[Record<Text>]) -> std::io::Result<Vec<u8>> {
    let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::default());
    for Text(body) in records.iter().map(|record| &record.body) {
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(body).is_ok();
        let line =
            if is_json { body.trim().replace(['\r', '\n'], " ") } else { serde_json::to_string(body)? };
        writeln!(gzip, "{line}")?;
    }
    gzip.finish()
}
