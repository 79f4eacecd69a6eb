//! Records as the lines of a bulk request: an action, and then its document.

use std::sync::Arc;

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::Serialize;

use super::{IndexRotation, bulk_reply, index};
use crate::config::Checked;
use crate::config::check::refuse;
use crate::payload::{Binary, FieldPath};
use crate::record::{Failure, Record};
use crate::sinks::endpoint::{
    EncodedRecord, EndpointAnswer, EndpointProtocol, EndpointReply, RequestContent, read_json,
};
use crate::sinks::identity::RecordDigest;

/// OpenSearch refuses the whole request for an id that is empty or longer.
const MAX_ID_BYTES: usize = 512;
const REPLY_BYTES: usize = 64 << 10;
const REPLY_BYTES_PER_ITEM: usize = 4 << 10;
/// An item's error may quote a value once for each of its causes.
const MOST_QUOTES: usize = 4;

#[derive(Debug, Clone)]
pub(super) struct BulkProtocol {
    pub index: String,
    pub rotation: IndexRotation,
    pub id_field: Option<FieldPath>,
    pub document_ids: bool,
    pub data_stream: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum BulkAction {
    Create(BulkTarget),
    Index(BulkTarget),
}

#[derive(Serialize)]
struct BulkTarget {
    #[serde(rename = "_index")]
    index: String,
    #[serde(rename = "_id", skip_serializing_if = "Option::is_none")]
    id: Option<String>,
}

impl BulkProtocol {
    pub fn new(index: String) -> Self {
        Self { index, rotation: IndexRotation::None, id_field: None, document_ids: true, data_stream: false }
    }

    pub fn check(&self) -> Checked {
        index::check_name(&self.index)?;
        if self.id_field.is_some() && !self.document_ids {
            return refuse(
                "id_field",
                "`id_field` has no effect with `document_ids` off; remove one of them",
            );
        }
        if self.data_stream && self.rotation != IndexRotation::None {
            return refuse("rotation", "a data stream rolls over by itself; remove `rotation`");
        }
        self.id_field.as_ref().map_or(Ok(()), |field| field.check("id_field"))
    }

    fn id(&self, document: &str, digest: RecordDigest) -> Result<Option<String>, Failure> {
        let Some(field) = &self.id_field else { return Ok(self.document_ids.then(|| digest.to_hex())) };
        let id = field
            .with_value(document.as_bytes(), str::to_owned)
            .ok_or_else(|| Failure::reject(field.absence()))?;
        if !(1..=MAX_ID_BYTES).contains(&id.len()) {
            return Err(Failure::reject(format!(
                "an id has 1 to {MAX_ID_BYTES} bytes, and the {field} has {}",
                id.len()
            )));
        }
        Ok(Some(id))
    }
}

impl EndpointProtocol for BulkProtocol {
    fn target(&self, record: &Record<Binary>) -> Arc<str> {
        self.rotation.name(&self.index, record.sent_at()).into()
    }

    fn encode(&self, record: &Record<Binary>, digest: RecordDigest) -> Result<Bytes, Failure> {
        let (_, json) = read_json(&record.body.0)?;
        let document = json.map_err(|error| Failure::reject(format!("the body is not JSON: {error}")))?;
        if !document.starts_with('{') {
            return Err(Failure::reject("the body is not a JSON object, as a document must be"));
        }
        let index = self.rotation.name(&self.index, record.sent_at());
        let target = BulkTarget { index, id: self.id(document, digest)? };
        let action = if self.data_stream { BulkAction::Create(target) } else { BulkAction::Index(target) };
        let mut lines = Vec::with_capacity(document.len() + self.index.len() + 96);
        serde_json::to_writer(&mut lines, &action)?;
        lines.push(b'\n');
        // In valid JSON, a raw line break can only be white space.
        lines.extend(document.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
        lines.push(b'\n');
        Ok(lines.into())
    }

    fn request(&self, records: &[EncodedRecord]) -> RequestContent {
        let body = records.iter().map(|record| &record.bytes[..]).collect::<Vec<_>>().concat();
        let reply_limit = REPLY_BYTES + REPLY_BYTES_PER_ITEM * records.len() + MOST_QUOTES * body.len();
        RequestContent { headers: bulk_headers(), body, reply_limit }
    }

    fn read(&self, records: &[EncodedRecord], reply: &EndpointReply<'_>) -> EndpointAnswer {
        bulk_reply::read(records.len(), reply)
    }
}

pub(super) fn bulk_headers() -> HeaderMap {
    HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/x-ndjson"))])
}
