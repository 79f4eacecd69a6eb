//! The ways to name a dead-letter destination.

use std::str::FromStr;

use crate::aws::QueueAddress;
use crate::config::is_plain_name;

/// Where dead letters go, in AWS.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Destination {
    Queue(QueueAddress),
    /// The prefix is empty, or ends in a slash.
    Bucket {
        name: String,
        prefix: String,
    },
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(path) = text.strip_prefix("s3://") else { return text.parse().map(Self::Queue) };
        let (name, prefix) = path.split_once('/').unwrap_or((path, ""));
        if !is_plain_name(name) || prefix.len() > 512 || prefix.contains(char::is_control) {
            return Err(format!("{text:?} is not a place in S3; write s3://BUCKET/PREFIX"));
        }
        let prefix = prefix.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect();
        Ok(Self::Bucket { name: name.into(), prefix })
    }
}

/// Whether a broker's `dead_letter` names a place in AWS. Any other text is a queue on the broker.
pub(crate) fn is_aws_address(text: &str) -> bool {
    ["arn:", "s3://", "https://", "http://"].iter().any(|start| text.starts_with(start))
}
