//! One Kinesis stream, and the client that reaches it.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::types::StreamDescriptionSummary;

use crate::aws::DirectCall;

pub(crate) const DEADLINE: Duration = Duration::from_secs(5);

pub(crate) struct KinesisApi {
    pub client: Client,
    pub reads: DirectCall,
    pub arn: Arc<str>,
    /// Tells this stream from an earlier or later one of the same name.
    pub created_at: i64,
    pub retention: Duration,
    #[cfg(feature = "cli")]
    pub kms_key: Option<String>,
    /// Set for enhanced fan-out.
    pub consumer_arn: Option<Arc<str>>,
    /// The handler is a Lambda function, whose event names that consumer as its source.
    pub feeds_function: bool,
    /// The stream as messages for people name it.
    pub label: String,
}

impl KinesisApi {
    pub fn new(client: Client, summary: &StreamDescriptionSummary, label: String) -> Self {
        let arn = summary.stream_arn.as_str().into();
        let created_at = summary.stream_creation_timestamp.secs();
        Self {
            client,
            reads: DirectCall::default(),
            arn,
            created_at,
            retention: retention(summary),
            #[cfg(feature = "cli")]
            kms_key: summary.key_id.clone(),
            consumer_arn: None,
            feeds_function: false,
            label,
        }
    }
}

pub(super) fn retention(summary: &StreamDescriptionSummary) -> Duration {
    Duration::from_secs(u64::from(summary.retention_period_hours.unsigned_abs()) * 60 * 60)
}
