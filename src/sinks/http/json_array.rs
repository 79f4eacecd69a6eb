//! A request as a JSON array of bodies, which any 2xx accepts.

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::de::IgnoredAny;

use super::REPLY_LIMIT;
use crate::payload::{Binary, json};
use crate::record::{Failure, Record};
use crate::sinks::endpoint::{
    EncodedRecord, EndpointAnswer, EndpointProtocol, EndpointReply, RequestContent, read_json,
};
use crate::sinks::identity::RecordDigest;

pub(super) struct JsonArrayProtocol;

impl EndpointProtocol for JsonArrayProtocol {
    fn encode(&self, record: &Record<Binary>, _: RecordDigest) -> Result<Bytes, Failure> {
        match read_json(&record.body.0)? {
            (_, Ok(json)) => Ok(record.body.0.slice_ref(json.as_bytes())),
            (text, Err(_)) => match json_lines(text) {
                Some(lines) => Ok(lines.join(",").into()),
                None => Ok(serde_json::to_vec(text)?.into()),
            },
        }
    }

    fn request(&self, records: &[EncodedRecord]) -> RequestContent {
        json_request("[", records, "]")
    }

    fn read(&self, records: &[EncodedRecord], reply: &EndpointReply<'_>) -> EndpointAnswer {
        if reply.status.is_success() {
            return EndpointAnswer::Each(vec![Ok(()); records.len()]);
        }
        // An error page may echo the records, or the login in a form that is not recognised.
        reply.failure(&reply.text(), "")
    }
}

/// The objects of a body that has one on each line, which is how a Firehose transform makes several of one record.
fn json_lines(text: &str) -> Option<Vec<&str>> {
    let lines: Vec<_> = text.lines().map(json::trim).filter(|line| !line.is_empty()).collect();
    let is_object = |line: &&str| line.starts_with('{') && serde_json::from_str::<IgnoredAny>(line).is_ok();
    (!lines.is_empty() && lines.iter().all(is_object)).then_some(lines)
}

/// The records with commas between them, inside an envelope.
pub(super) fn json_request(before: &str, records: &[EncodedRecord], after: &str) -> RequestContent {
    let size: usize = records.iter().map(|record| record.bytes.len() + 1).sum();
    let mut body = Vec::with_capacity(before.len() + size + after.len());
    body.extend(before.as_bytes());
    for (place, record) in records.iter().enumerate() {
        body.extend((place > 0).then_some(b','));
        body.extend_from_slice(&record.bytes);
    }
    body.extend(after.as_bytes());
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    RequestContent { headers, body, reply_limit: REPLY_LIMIT }
}
