//! A letter as `export` writes it and `import` reads it. Whatever is not text is base64, under a key that says so.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::DlqMessage;
use crate::cli::input::without_position;
use crate::dead_letter::ExportedContent;
use crate::record::{Attribute, AttributeValue, Outgoing};

pub(super) const KEYS: [&str; 12] = [
    "id",
    "held_in",
    "arrived_at",
    "origin",
    "failure",
    "position",
    "body",
    "body_base64",
    "key",
    "attributes",
    "trace_header",
    "properties",
];

pub(super) fn write(letter: &DlqMessage) -> Value {
    let arrived_at = letter.arrived_at.and_then(|time| jiff::Timestamp::try_from(time).ok());
    let mut json = json!({
        "id": letter.id,
        "arrived_at": arrived_at.map(|time| time.to_string()),
        "origin": letter.origin,
        "failure": letter.note,
        "position": letter.position,
    });
    if let Some(queue) = &letter.held_in {
        json["held_in"] = queue.as_str().into();
    }
    let Ok(original) = &letter.original else { return json };
    (json["key"], json["attributes"]) = (Value::Null, json!({}));
    let Value::Object(content) = json!(ExportedContent(original)) else { unreachable!("it is a map") };
    content.into_iter().for_each(|(name, value)| json[name] = value);
    json
}

/// Whether this is an exported letter, or an array with one. Editing may have removed a few of its keys.
pub(in crate::cli) fn is_exported_letter(json: &str) -> bool {
    let is_letter = |json: &str| {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json).unwrap_or_default();
        let known = fields.keys().filter(|key| KEYS.contains(&key.as_str())).count();
        let has = |key| fields.contains_key(key);
        let has_note = fields.get("failure").is_some_and(|note| note.get().contains("\"message_id\""));
        let has_body = has("body") || has("body_base64");
        let is_bare_letter = known == fields.len() && has_body && has("key") && has("attributes");
        (has("origin") && (is_bare_letter || (has("failure") && known >= 5))) || (has_note && has_body)
    };
    if !json.contains("\"origin\"") {
        return false;
    }
    match serde_json::from_str::<Vec<&RawValue>>(json) {
        Ok(elements) => elements.iter().any(|element| is_letter(element.get())),
        Err(_) => is_letter(json),
    }
}

/// A letter read back from an export.
pub(in crate::cli) struct ExportedLetter {
    /// What tells it from every other dead letter, unless editing has removed that.
    pub identity: Option<String>,
    pub arrived_at: Option<SystemTime>,
    pub origin: Option<String>,
    pub held_in: Option<String>,
    pub failure: Value,
    pub position: Option<ExportedPosition>,
    /// `None` if `export` could not read the letter, and so left it where it was.
    pub message: Option<Outgoing>,
}

/// An unknown key is refused, since it is most likely an edit that missed the body.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExportedFields<'a> {
    id: Option<String>,
    arrived_at: Option<String>,
    origin: Option<String>,
    held_in: Option<String>,
    #[serde(default)]
    failure: Value,
    position: Option<ExportedPosition>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
    body_base64: Option<String>,
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    #[serde(borrow)]
    attributes: Option<BTreeMap<String, AttributeFields<'a>>>,
    trace_header: Option<String>,
    properties: Option<Box<Value>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a position as `dlq export` writes it")]
pub(in crate::cli) struct ExportedPosition {
    /// Where a stream's record was, as `SHARD:SEQUENCE[:SUB]`.
    pub record: Option<String>,
    pub consumer: Option<String>,
    pub arrived_at: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"an attribute such as {"type": "String", "value": "a"}"#)]
struct AttributeFields<'a> {
    #[serde(rename = "type")]
    data_type: String,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
}

pub(in crate::cli) fn read(json: &str) -> Result<ExportedLetter, String> {
    const NO_LETTER: &str = "it is not a dead letter as `dlq export` writes them";
    if !json.starts_with('{') {
        return Err(format!("{NO_LETTER}, which is an object"));
    }
    let fields: ExportedFields =
        serde_json::from_str(json).map_err(|error| format!("{NO_LETTER}: {}", without_position(&error)))?;
    let arrived_at = fields.arrived_at.as_ref().and_then(|time| time.parse::<jiff::Timestamp>().ok());
    let arrived_at = arrived_at.map(SystemTime::from);
    let identity = fields.id.map(|id| format!("{id} {}", fields.arrived_at.unwrap_or_default()));
    let ExportedFields { origin, held_in, failure, position, .. } = fields;
    let mut letter =
        ExportedLetter { identity, arrived_at, origin, held_in, failure, position, message: None };
    let has_content = fields.body.is_some() || fields.body_base64.is_some() || fields.attributes.is_some();
    if !has_content && letter.identity.is_some() {
        return Ok(letter);
    }
    let mut message = Outgoing {
        key: fields.key.map(|key| text("key", key)).transpose()?,
        trace_header: fields.trace_header,
        properties: fields.properties,
        ..Outgoing::new(bytes("body", fields.body, fields.body_base64)?)
    };
    for (name, attribute) in fields.attributes.into_iter().flatten() {
        let attribute =
            attribute.read().map_err(|problem| format!("in the attribute {name:?}, {problem}"))?;
        message.attributes.insert(name, attribute);
    }
    letter.message = Some(message);
    Ok(letter)
}

impl AttributeFields<'_> {
    /// The type decides, since a binary value that happens to be UTF-8 is exported as text.
    fn read(self) -> Result<Attribute, String> {
        let bytes = bytes("value", self.value, self.value_base64)?;
        let value = if self.data_type.starts_with("Binary") {
            AttributeValue::Binary(bytes)
        } else {
            AttributeValue::Text(String::from_utf8(bytes).map_err(|_| "the value is not text")?)
        };
        Ok(Attribute { data_type: self.data_type, value })
    }
}

fn bytes(name: &str, plain: Option<&RawValue>, base64: Option<String>) -> Result<Vec<u8>, String> {
    match (plain, base64) {
        (Some(plain), None) => text(name, plain).map(String::into_bytes),
        (None, Some(base64)) => {
            base64_simd::STANDARD.decode_to_vec(base64).map_err(|_| format!("`{name}_base64` is not base64"))
        }
        (Some(_), Some(_)) => Err(format!("it has both `{name}` and `{name}_base64`; keep one")),
        (None, None) => Err(format!("it has no `{name}`")),
    }
}

/// Any other value than a string, as jq's `fromjson` leaves a body, stands for its own JSON text.
fn text(name: &str, value: &RawValue) -> Result<String, String> {
    if !value.get().starts_with('"') {
        return Ok(value.get().into());
    }
    serde_json::from_str(value.get())
        .map_err(|error| format!("`{name}` is not text: {}", without_position(&error)))
}
