//! A message as a line of `dlq export` or of a backup has it. Whatever is not text is base64, under a key that says so.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::record::Outgoing;

/// Serializes as the fields that `dlq import` needs to send the message again. Those that are empty are left out.
pub(crate) struct ExportedContent<'a>(pub &'a Outgoing);

impl Serialize for ExportedContent<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Outgoing { key, attributes, body, trace_header, properties, .. } = self.0;
        let mut fields = serializer.serialize_map(None)?;
        if let Some(key) = key {
            fields.serialize_entry("key", key)?;
        }
        if !attributes.is_empty() {
            let exported = attributes.iter().map(|(name, attribute)| {
                let value = text_or_base64(["value", "value_base64"], attribute.as_bytes());
                (name, BTreeMap::from([("type", Cow::from(&attribute.data_type)), value]))
            });
            fields.serialize_entry("attributes", &BTreeMap::from_iter(exported))?;
        }
        let (name, body) = text_or_base64(["body", "body_base64"], body);
        fields.serialize_entry(name, &body)?;
        if let Some(header) = trace_header {
            fields.serialize_entry("trace_header", header)?;
        }
        if let Some(properties) = properties {
            fields.serialize_entry("properties", properties)?;
        }
        fields.end()
    }
}

fn text_or_base64<'a>([plain, base64]: [&'static str; 2], bytes: &'a [u8]) -> (&'static str, Cow<'a, str>) {
    match str::from_utf8(bytes) {
        Ok(text) => (plain, text.into()),
        Err(_) => (base64, base64_simd::STANDARD.encode_to_string(bytes).into()),
    }
}
