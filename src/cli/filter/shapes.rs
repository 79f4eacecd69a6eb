//! Finds the records in a sample file, or says why it cannot tell what they are.

use serde_json::value::RawValue;

use super::RecordKind;
use crate::source::Registry;
use crate::source::admin::SampleObject;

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
    Record(RecordKind, SampleObject<'a>),
}

/// `expected` is the kind of source that the filters are for, if they say.
pub(super) fn find(
    registry: Registry,
    text: &str,
    reading: Option<Reading>,
    expected: Option<RecordKind>,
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
            _ => shapes_of(registry, value, reading == Some(Reading::Record), expected),
        };
        shapes.extend(found.map_err(|problem| format!("line {}: {problem}", line_of(value, text)))?);
    }
    Ok(shapes)
}

fn line_of(value: &RawValue, text: &str) -> usize {
    let offset = value.get().as_ptr().addr() - text.as_ptr().addr();
    1 + text[..offset].matches('\n').count()
}

fn shapes_of(
    registry: Registry,
    value: &RawValue,
    is_record: bool,
    expected: Option<RecordKind>,
) -> Result<Vec<Shape<'_>>, String> {
    let body = || Ok(vec![Shape::Body(value.get())]);
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(value.get()) {
        return match batch(registry, &items, is_record)? {
            Some(records) => Ok(records),
            // A pointer to a payload in S3 is such a list.
            None if items.iter().any(|item| !item.get().starts_with('{')) => body(),
            None => Err(format!("this list may be one body or several; {AS_BODY}, or else write JSON Lines")),
        };
    }
    let Some(object) = SampleObject::parse(value) else {
        return Err(format!("this is no JSON object; {AS_BODY} as it stands, quotes and all"));
    };
    if let Some((kind, items)) = RecordKind::of_event(registry, &object) {
        let record = |item| Some(Shape::Record(kind, SampleObject::parse(item)?));
        let records: Option<Vec<_>> = items.into_iter().map(record).collect();
        return records.filter(|all| !all.is_empty()).ok_or("the event has no list of records".into());
    }
    if let Some(items) = object.list("Records").or_else(|| object.list("Messages")) {
        return batch(registry, &items, is_record)?.map_or_else(body, Ok);
    }
    if let Some(kind) = RecordKind::evident_in(registry, &object) {
        return Ok(vec![Shape::Record(kind, object)]);
    }
    let kind =
        expected.or(RecordKind::fitting(registry, &object)).unwrap_or_else(|| RecordKind::usual(registry));
    let key = kind.body_key();
    let foreign_key = kind.foreign_key(&object);
    // Alone, "Body" or "Data" is as likely to be a body's own field.
    let is_plain = foreign_key.is_none() && (object.0.len() > 1 || object.0.contains_key(key));
    if is_record || is_plain {
        return Ok(vec![Shape::Record(kind, object)]);
    }
    let doubt = match (foreign_key, RecordKind::fitting(registry, &object)) {
        (Some(foreign), _) if object.has(key) => format!("{key:?} as a record does, but also {foreign:?}"),
        (Some(_), Some(other)) if object.has(other.body_key()) => {
            format!("only the fields of {other}'s record, but the filter is for {kind}")
        }
        (None, Some(_)) if object.has(key) => "only a field that a record has too".into(),
        (None, Some(_)) if kind.samples.is_record_by_itself(&object) => {
            return Ok(vec![Shape::Record(kind, object)]);
        }
        _ => return body(),
    };
    Err(format!("this has {doubt}; pass `--as record` or `--as body`"))
}

/// `None` if the list is part of a body, as the `Records` of an S3 notification are.
fn batch<'a>(
    registry: Registry,
    items: &[&'a RawValue],
    is_record: bool,
) -> Result<Option<Vec<Shape<'a>>>, String> {
    if items.is_empty() {
        return Err(format!("the list of records is empty; {AS_BODY}"));
    }
    let mut records = Vec::new();
    let mut other = None;
    for (number, item) in (1..).zip(items) {
        let object = SampleObject::parse(item).unwrap_or_default();
        let by_body = RecordKind::all(registry).find(|kind| object.has(kind.body_key()));
        let written = if is_record { by_body } else { by_body.and(RecordKind::fitting(registry, &object)) };
        match (RecordKind::evident_in(registry, &object).or(written), object.text("eventSource")) {
            (Some(kind), _) => records.push(Shape::Record(kind, object)),
            (None, Some(source)) if source == "aws:sns" => {
                return Err("this is the event of a function that SNS calls, which a queue never gets; \
                    give the object under \"Sns\", or its \"Message\" for raw delivery"
                    .into());
            }
            (None, Some(source)) if source.starts_with("aws:") && source != "aws:s3" => {
                let services = RecordKind::service_names(registry);
                return Err(format!("this is an event of {source:?}, not of {services}; {AS_BODY}"));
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
        Some(number) => {
            Err(format!("item {number} of the list is no record of {}", RecordKind::service_names(registry)))
        }
    }
}
