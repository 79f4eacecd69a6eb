//! Finds the records in a sample file, or says why it cannot tell what they are.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::Kind;

/// What a record has beside the fields that a filter can see, in Lambda's event or in the API's reply.
const OTHER_QUEUE_FIELDS: &[&str] = &["body", "receiptHandle", "md5OfBody", "md5OfMessageAttributes"];
const OTHER_STREAM_FIELDS: &[&str] = &["data", "kinesis", "invokeIdentityArn"];

const AS_BODY: &str = "pass `--as body` if it is one message's body";

/// What each JSON value in the file is.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Reading {
    /// A message's body, or a stream record's data
    Body,
    /// A record, with its body under "body" or "data"
    Record,
}

pub(super) enum Shape<'a> {
    Body(&'a str),
    Record(Kind, Object<'a>),
}

/// Lambda's events and the API's replies have the same names, in different cases.
#[derive(Default)]
pub(super) struct Object<'a>(pub BTreeMap<String, &'a RawValue>);

impl<'a> Object<'a> {
    pub fn parse(json: &'a RawValue) -> Option<Self> {
        serde_json::from_str(json.get()).ok().map(Self)
    }

    /// Null counts as absent.
    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        let found = self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| *value).filter(|value| value.get() != "null")
    }

    /// A string's content, or any other value as it is written.
    pub fn text(&self, name: &str) -> Option<String> {
        let json = self.get(name)?.get();
        Some(serde_json::from_str(json).unwrap_or_else(|_| json.into()))
    }

    pub fn object(&self, name: &str) -> Option<Self> {
        Self::parse(self.get(name)?)
    }

    fn list(&self, name: &str) -> Option<Vec<&'a RawValue>> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// The kind of record, if it has fields that only AWS would put together.
    fn evident_kind(&self) -> Option<Kind> {
        let source = self.text("eventSource");
        let is_from = |name| source.as_deref() == Some(name);
        let has_receipt = self.has("receiptHandle") || self.has("md5OfBody");
        let has_position = self.has("sequenceNumber") && self.has("partitionKey");
        if is_from("aws:sqs") || (self.has("body") && has_receipt) {
            Some(Kind::Queue)
        } else if is_from("aws:kinesis")
            || self.object("kinesis").is_some_and(|inner| inner.has("data"))
            || (self.has("data") && has_position && self.foreign_key(Kind::Stream).is_none())
        {
            Some(Kind::Stream)
        } else {
            None
        }
    }

    /// A key that no record of this kind has.
    fn foreign_key(&self, kind: Kind) -> Option<&str> {
        let known = match kind {
            Kind::Queue => [kind.format().schema().fields, OTHER_QUEUE_FIELDS].concat(),
            Kind::Stream => [kind.format().schema().fields, OTHER_STREAM_FIELDS].concat(),
        };
        self.0.keys().map(String::as_str).find(|key| !known.iter().any(|name| name.eq_ignore_ascii_case(key)))
    }

    /// The kind of record, if it has nothing but a record's fields, as one that was written by hand does.
    fn plain_kind(&self) -> Option<Kind> {
        let mut kinds = [Kind::Queue, Kind::Stream].into_iter();
        kinds.find(|&kind| !self.0.is_empty() && self.foreign_key(kind).is_none())
    }
}

/// `expected` is the kind of source that the filters are for, if they say.
pub(super) fn find(
    text: &str,
    reading: Option<Reading>,
    expected: Option<Kind>,
) -> Result<Vec<Shape<'_>>, String> {
    let start = text.trim_start();
    if start.is_empty() {
        return Err("it is empty".into());
    }
    let values: Result<Vec<&RawValue>, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    let is_meant_as_json = start.starts_with(['{', '[', '"']);
    let whole = text.trim_end_matches(['\r', '\n']);
    let values = match values {
        Ok(values) if is_meant_as_json => values,
        _ if reading == Some(Reading::Body) => return Ok(vec![Shape::Body(whole)]),
        // A JSON file with something before it would match nothing, for the wrong reason.
        _ if reading.is_none() && !is_meant_as_json && !whole.contains(['\n', '\r', '\t', '\0', '{']) => {
            return Ok(vec![Shape::Body(whole)]);
        }
        Ok(_) => return Err(format!("it holds no JSON object; {AS_BODY}")),
        Err(error) => return Err(format!("it is not JSON: {error}; {AS_BODY}")),
    };
    let mut shapes = Vec::new();
    for value in values {
        let found = match reading {
            Some(Reading::Body) => Ok(vec![Shape::Body(value.get())]),
            _ => shapes_of(value, reading == Some(Reading::Record), expected),
        };
        shapes.extend(found.map_err(|problem| format!("line {}: {problem}", line_of(value, text)))?);
    }
    Ok(shapes)
}

fn line_of(value: &RawValue, text: &str) -> usize {
    let offset = value.get().as_ptr().addr() - text.as_ptr().addr();
    1 + text[..offset].matches('\n').count()
}

fn shapes_of(value: &RawValue, is_record: bool, expected: Option<Kind>) -> Result<Vec<Shape<'_>>, String> {
    let body = || Ok(vec![Shape::Body(value.get())]);
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(value.get()) {
        return match batch(&items, is_record)? {
            Some(records) => Ok(records),
            // A pointer to a payload in S3 is such a list.
            None if items.iter().any(|item| !item.get().starts_with('{')) => body(),
            None => Err(format!("this list may be one body or several; {AS_BODY}, or else write JSON Lines")),
        };
    }
    let Some(object) = Object::parse(value) else {
        return Err(format!("this is no JSON object; {AS_BODY} as it stands, quotes and all"));
    };
    if let Some(items) = object.list("Records").or_else(|| object.list("Messages")) {
        return batch(&items, is_record)?.map_or_else(body, Ok);
    }
    if let Some(kind) = object.evident_kind() {
        return Ok(vec![Shape::Record(kind, object)]);
    }
    let kind = expected.or(object.plain_kind()).unwrap_or(Kind::Queue);
    let (key, foreign_key) = (kind.body_key(), object.foreign_key(kind));
    // Alone, "Body" or "Data" is as likely to be a body's own field.
    let is_plain = foreign_key.is_none() && (object.0.len() > 1 || object.0.contains_key(key));
    if is_record || is_plain {
        return Ok(vec![Shape::Record(kind, object)]);
    }
    let doubt = match (foreign_key, object.plain_kind()) {
        (Some(foreign), _) if object.has(key) => format!("{key:?} as a record does, but also {foreign:?}"),
        (Some(_), Some(other)) if object.has(other.body_key()) => {
            format!("only the fields of {other}'s record, but the filter is for {kind}")
        }
        (None, Some(_)) if object.has(key) => "only a field that a record has too".into(),
        (None, Some(_))
            if object.has("messageAttributes") || object.has("attributes") || kind == Kind::Stream =>
        {
            return Ok(vec![Shape::Record(kind, object)]);
        }
        _ => return body(),
    };
    Err(format!("this has {doubt}; pass `--as record` or `--as body`"))
}

/// `None` if the list is part of a body, as the `Records` of an S3 notification are.
fn batch<'a>(items: &[&'a RawValue], is_record: bool) -> Result<Option<Vec<Shape<'a>>>, String> {
    if items.is_empty() {
        return Err(format!("the list of records is empty; {AS_BODY}"));
    }
    let (mut records, mut other) = (Vec::new(), None);
    for (number, item) in (1..).zip(items) {
        let object = Object::parse(item).unwrap_or_default();
        let by_body = [Kind::Queue, Kind::Stream].into_iter().find(|kind| object.has(kind.body_key()));
        let written = if is_record { by_body } else { by_body.and(object.plain_kind()) };
        match (object.evident_kind().or(written), object.text("eventSource")) {
            (Some(kind), _) => records.push(Shape::Record(kind, object)),
            (None, Some(source)) if source == "aws:sns" => {
                return Err("this is the event of a function that SNS calls, which a queue never gets; \
                    give the object under \"Sns\", or its \"Message\" for raw delivery"
                    .into());
            }
            (None, Some(source)) if source.starts_with("aws:") && source != "aws:s3" => {
                return Err(format!("this is an event of {source:?}, not of SQS or Kinesis; {AS_BODY}"));
            }
            (None, None) if by_body.is_some() => {
                let doubt = "has a body as a record does, but also fields that no record has";
                return Err(format!("item {number} {doubt}; pass `--as record` or `--as body`"));
            }
            (None, _) => other = other.or(Some(number)),
        }
    }
    match other {
        None => Ok(Some(records)),
        Some(_) if records.is_empty() && !is_record => Ok(None),
        Some(number) => Err(format!("item {number} of the list is no record of SQS or Kinesis")),
    }
}
