//! The SQS extended clients' format: a body that points to an object in S3.

use crate::record::{Failure, Message, Pointer};

/// The current name first, which is the one that is written.
const CLASSES: [&str; 2] =
    ["software.amazon.payloadoffloading.PayloadS3Pointer", "com.amazon.sqs.javamessaging.MessageS3Pointer"];
const MARKERS: [&str; 2] = ["ExtendedPayloadSize", "SQSLargePayloadSize"];

impl Pointer {
    /// `None` if the body is no pointer.
    pub(super) fn read(message: &Message) -> Option<Result<Self, Failure>> {
        let body = super::without_bom(&message.body);
        let class = body.trim_ascii_start().strip_prefix(b"[")?.trim_ascii_start().strip_prefix(b"\"")?;
        CLASSES
            .iter()
            .find(|name| class.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"\"")))?;
        let size = MARKERS
            .iter()
            .find_map(|name| message.attributes.get(*name)?.as_str()?.parse().ok())
            .unwrap_or(0);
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
    pub fn write(&self) -> (String, (String, crate::record::Attribute)) {
        let size = crate::record::Attribute {
            data_type: "Number".into(),
            value: crate::record::AttributeValue::Text(self.size.to_string()),
        };
        (serde_json::to_string(&(CLASSES[0], self)).expect("strings serialise"), (MARKERS[0].into(), size))
    }
}
