//! Amazon Data Firehose's protocol for HTTP endpoints, version 1.0.

use std::collections::BTreeMap;
use std::fmt::Write;

use bytes::Bytes;
use reqwest::StatusCode;
use reqwest::header::HeaderValue;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json_array::json_request;
use crate::config::check::refuse;
use crate::config::{Checked, KeyError, Private};
use crate::payload::Binary;
use crate::record::{Failure, Record};
use crate::sender::FieldHasher;
use crate::sinks::endpoint::{
    EncodedRecord, EndpointAnswer, EndpointProtocol, EndpointReply, RequestContent, reveal,
};
use crate::sinks::identity::RecordDigest;

const MAX_ACCESS_KEY_BYTES: usize = 4096;
const MAX_COMMON_ATTRIBUTES: usize = 50;

#[derive(Debug, Clone, Default)]
pub(super) struct FirehoseSettings {
    pub access_key: Option<Private>,
    pub common_attributes: Vec<(String, Private)>,
    pub source_arn: Option<String>,
}

impl FirehoseSettings {
    pub fn check(&self, is_firehose: bool) -> Checked {
        let keys = [
            ("access_key", self.access_key.is_some()),
            ("common_attributes", !self.common_attributes.is_empty()),
            ("source_arn", self.source_arn.is_some()),
        ];
        if let Some((key, _)) = keys.into_iter().find(|(_, is_set)| *is_set && !is_firehose) {
            return refuse(
                key,
                format!("`{key}` is only for Firehose's protocol; set `format` to \"firehose\""),
            );
        }
        let access_key = self.access_key.as_ref().and_then(|key| key.reveal().ok());
        for (key, value) in [("access_key", access_key), ("source_arn", self.source_arn.as_deref())] {
            let value = value.unwrap_or_default().trim_ascii();
            if value.len() > MAX_ACCESS_KEY_BYTES || value.contains(char::is_control) {
                return refuse(
                    key,
                    format!("`{key}` must be one line of at most {MAX_ACCESS_KEY_BYTES} bytes"),
                );
            }
        }
        if self.common_attributes.len() > MAX_COMMON_ATTRIBUTES {
            return refuse(
                "common_attributes",
                format!("there can be {MAX_COMMON_ATTRIBUTES} `common_attributes`"),
            );
        }
        Ok(())
    }

    pub fn headers(&self) -> Result<Vec<(String, Private)>, KeyError> {
        let mut headers = Vec::new();
        let mut add = |name: &str, value: &str| headers.push((name.to_owned(), value.to_owned().into()));
        if let Some(key) = &self.access_key {
            add("x-amz-firehose-access-key", reveal("access_key", key)?);
        }
        if let Some(arn) = &self.source_arn {
            add("x-amz-firehose-source-arn", arn);
        }
        let mut attributes = BTreeMap::new();
        for (name, value) in &self.common_attributes {
            attributes.insert(name, reveal("common_attributes", value)?);
        }
        if !attributes.is_empty() {
            let json = serde_json::json!({ "commonAttributes": attributes }).to_string();
            add("x-amz-firehose-common-attributes", &ascii_json(&json));
        }
        Ok(headers)
    }
}

/// Servers disagree on the encoding of other bytes in a header.
fn ascii_json(json: &str) -> String {
    json.encode_utf16().fold(String::new(), |mut ascii, unit| {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => ascii.push(byte.into()),
            _ => _ = write!(ascii, "\\u{unit:04x}"),
        }
        ascii
    })
}

pub(super) struct FirehoseProtocol;

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase")]
struct FirehoseAcknowledgement {
    request_id: Option<String>,
    timestamp: Option<IgnoredAny>,
    error_message: Option<String>,
}

impl EndpointProtocol for FirehoseProtocol {
    fn encode(&self, record: &Record<Binary>, _: RecordDigest) -> Result<Bytes, Failure> {
        let mut json = String::from(r#"{"data":""#);
        base64_simd::STANDARD.encode_append(&record.body.0, &mut json);
        Ok((json + r#""}"#).into())
    }

    fn request(&self, records: &[EncodedRecord]) -> RequestContent {
        let id = request_id(records);
        let timestamp = jiff::Timestamp::now().as_millisecond();
        let before = format!(r#"{{"requestId":"{id}","timestamp":{timestamp},"records":["#);
        let mut request = json_request(&before, records, "]}");
        request.headers.insert("x-amz-firehose-protocol-version", HeaderValue::from_static("1.0"));
        request.headers.insert("x-amz-firehose-request-id", id.try_into().expect("hex is fit for a header"));
        request
    }

    fn read(&self, records: &[EncodedRecord], reply: &EndpointReply<'_>) -> EndpointAnswer {
        let answer: FirehoseAcknowledgement = reply.json().unwrap_or_default();
        if !reply.status.is_success() {
            let words = answer.error_message.unwrap_or_default();
            return reply.failure(&words, &words);
        }
        let is_ours = answer.request_id == Some(request_id(records));
        if reply.status == StatusCode::OK && is_ours && answer.timestamp.is_some() {
            return EndpointAnswer::Each(vec![Ok(()); records.len()]);
        }
        let advice = "Firehose's protocol needs 200, and JSON with the same `requestId` and a `timestamp`";
        EndpointAnswer::Down(reply.outage(&format!("{}, but {advice}", reply.summary()), ""))
    }
}

/// The same records get the same id, by which an endpoint can drop a repeat. It has the form of a UUID.
fn request_id(records: &[EncodedRecord]) -> String {
    let mut fields = FieldHasher::default();
    records.iter().for_each(|record| fields.add(record.digest.0));
    let hex = RecordDigest::of(fields).to_hex();
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}
