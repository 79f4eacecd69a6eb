//! The SQS extended clients' format: a body that points to an object in S3.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::{Attribute, Failure};

/// The current name first, which is the one that is written.
const CLASSES: [&str; 2] =
    ["software.amazon.payloadoffloading.PayloadS3Pointer", "com.amazon.sqs.javamessaging.MessageS3Pointer"];
const MARKERS: [&str; 2] = ["ExtendedPayloadSize", "SQSLargePayloadSize"];

/// Where a large payload is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Pointer {
    #[serde(rename = "s3BucketName")]
    pub bucket: String,
    #[serde(rename = "s3Key")]
    pub key: String,
    /// What the sender said, which may be nothing or wrong.
    #[serde(skip)]
    pub size: usize,
    /// What the store said, once a call has asked.
    #[serde(skip)]
    pub measured: OnceLock<usize>,
}

impl Pointer {
    /// `None` if the body is no pointer.
    pub fn read(body: &[u8], attributes: &BTreeMap<String, Attribute>) -> Option<Result<Self, Failure>> {
        let class = body.trim_ascii_start().strip_prefix(b"[")?.trim_ascii_start().strip_prefix(b"\"")?;
        CLASSES
            .iter()
            .find(|name| class.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"\"")))?;
        let size = MARKERS.iter().find_map(|name| attributes.get(*name)?.as_str()?.parse().ok()).unwrap_or(0);
        let pointer = serde_json::from_slice::<(String, Self)>(body)
            .ok()
            .filter(|(_, pointer)| !pointer.key.is_empty());
        Some(
            pointer
                .map(|(_, pointer)| Self { size, ..pointer })
                .ok_or_else(|| Failure::reject("the pointer to the payload is damaged")),
        )
    }

    pub fn is_marker(attribute: &str) -> bool {
        MARKERS.contains(&attribute)
    }

    /// The body, and the attribute that marks it.
    #[cfg(feature = "s3")]
    pub fn write(&self) -> (String, (String, Attribute)) {
        let size = Attribute {
            data_type: "Number".into(),
            value: super::AttributeValue::Text(self.size.to_string()),
        };
        (serde_json::to_string(&(CLASSES[0], self)).expect("strings serialise"), (MARKERS[0].into(), size))
    }
}
