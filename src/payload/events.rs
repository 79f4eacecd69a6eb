//! The bodies that AWS's own services send.

use std::io::Read;

use aws_lambda_events::cloudwatch_logs::LogData;
use aws_lambda_events::s3::{S3Event, S3EventRecord};
use bytes::Bytes;
use serde::Deserialize;

use crate::payload::Body;
use crate::record::Failure;

/// CloudWatch Logs sends at most 1 MiB of events in a record.
const MAX_UNZIPPED: usize = 32 << 20;

/// An S3 event notification, sent to the queue directly or through SNS.
///
/// Keys are decoded, so they can go straight to `GetObject`. S3's test event never reaches the handler.
///
/// ```
/// use pollwright::{Failure, Record, S3Notification};
///
/// async fn index(notification: Record<S3Notification>) -> Result<(), Failure> {
///     for change in notification.body.records {
///         println!("{:?} {:?}", change.event_name, change.s3.object.key);
///     }
///     Ok(())
/// }
/// ```
#[derive(Debug, Clone)]
pub struct S3Notification {
    /// The changes, usually one.
    pub records: Vec<S3EventRecord>,
}

impl Body for S3Notification {
    fn decode(bytes: &Bytes) -> Result<Self, Failure> {
        let is_test = || serde_json::Value::decode(bytes).is_ok_and(|json| json["Event"] == "s3:TestEvent");
        let mut records = match S3Event::decode(bytes) {
            Err(_) if is_test() => Vec::new(),
            event => event?.records,
        };
        for object in records.iter_mut().map(|record| &mut record.s3.object) {
            // Keys are form-encoded: `+` is a space, and a real plus comes as `%2B`.
            let decode = |key: &str| {
                percent_encoding::percent_decode_str(&key.replace('+', " ")).decode_utf8().map(String::from)
            };
            object.key = object
                .key
                .as_deref()
                .map(decode)
                .transpose()
                .map_err(|_| Failure::reject("an object's key is not UTF-8"))?;
            object.url_decoded_key.clone_from(&object.key);
        }
        Ok(Self { records })
    }

    fn is_probe(&self) -> bool {
        self.records.is_empty()
    }
}

/// An EventBridge event, with its `detail` read as `T`.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct EventBridge<T> {
    /// The event's id, which is the same for every target.
    pub id: String,
    /// What kind of event it is, such as `Object Created`.
    pub detail_type: String,
    /// Who sent it, such as `aws.s3`.
    pub source: String,
    /// The sender's account.
    pub account: String,
    /// The sender's region.
    pub region: String,
    /// When it happened, in RFC 3339.
    pub time: String,
    /// The ARNs that it concerns.
    #[serde(default)]
    pub resources: Vec<String>,
    /// The event's own fields.
    pub detail: T,
}

/// A record from a CloudWatch Logs subscription, unzipped. Control messages never reach the handler.
#[derive(Debug, Clone)]
pub struct LogEvents(pub LogData);

impl Body for LogEvents {
    fn decode(bytes: &Bytes) -> Result<Self, Failure> {
        // The size that gzip states may be a lie, so a first pass measures it and keeps nothing.
        let unzipped = || flate2::read::MultiGzDecoder::new(&bytes[..]).take(MAX_UNZIPPED as u64 + 1);
        let bad_gzip = |error| Failure::reject(format!("the body is not sound gzip: {error}"));
        let size = std::io::copy(&mut unzipped(), &mut std::io::sink()).map_err(bad_gzip)? as usize;
        if size > MAX_UNZIPPED {
            return Err(Failure::reject("the body unzips to more than the limit of 32 MiB"));
        }
        let mut json = Vec::with_capacity(size);
        unzipped().read_to_end(&mut json).map_err(bad_gzip)?;
        LogData::decode(&json.into()).map(Self)
    }

    fn is_probe(&self) -> bool {
        self.0.message_type == "CONTROL_MESSAGE"
    }
}
