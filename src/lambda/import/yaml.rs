//! YAML as JSON values, with CloudFormation's short tags spelled out.

use std::collections::BTreeMap;

use granit_parser::{Event, Parser, ScalarStyle, Tag};
use serde_json::{Map, Value, json};

use super::budget::weight;
use crate::source::admin::import::ImportResult;

const MAX_DEPTH: usize = 64;
/// For all that anchors and aliases copy, in bytes of memory.
const MAX_COPIED: usize = 16 << 20;

/// The tools disagree on what some unquoted values mean.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// As JavaScript reads YAML 1.2: `yes` is text, and `1.0` is `1`.
    Core,
    /// As Python reads YAML 1.1: `yes` is `true`, and `1.0` stays.
    CloudFormation,
}

/// Returns each document that is not empty.
pub(super) fn parse(text: &str, dialect: Dialect) -> ImportResult<Vec<Value>> {
    let mut builder =
        Builder { dialect, open: Vec::new(), anchors: BTreeMap::new(), copied: 0, documents: Vec::new() };
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            format!("not valid YAML: {}, at line {}", error.info(), error.marker().line())
        })?;
        builder.take(event).map_err(|problem| format!("{problem}, at line {}", span.start.line()))?;
    }
    builder.documents.retain(|document| !document.is_null());
    Ok(builder.documents)
}

struct Builder {
    dialect: Dialect,
    open: Vec<Collection>,
    anchors: BTreeMap<usize, Value>,
    copied: usize,
    documents: Vec<Value>,
}

/// A list or a map that has not ended yet.
struct Collection {
    value: Value,
    /// The key that waits for its value.
    key: Option<String>,
    anchor: usize,
    tag: Option<Tag>,
}

impl Builder {
    fn take(&mut self, event: Event<'_>) -> ImportResult<()> {
        match event {
            Event::SequenceStart { anchor_id, tag, .. } => self.begin(json!([]), anchor_id, tag.as_deref()),
            Event::MappingStart { anchor_id, tag, .. } => self.begin(json!({}), anchor_id, tag.as_deref()),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Collection { value, anchor, tag, .. }) = self.open.pop() else { return Ok(()) };
                self.add(tagged(with_merged_keys(value)?, tag.as_ref()), anchor)
            }
            Event::Scalar { value: text, style, anchor_id: anchor, tag, .. } => {
                let is_key = self.open.last().is_some_and(|map| map.value.is_object() && map.key.is_none());
                let has_type =
                    tag.as_ref().is_none_or(|tag| tag.is_yaml_core_schema() && tag.suffix() != "str");
                let is_plain = matches!(style, ScalarStyle::Plain { .. }) && has_type && !is_key;
                let value = if is_plain { plain(&text, self.dialect) } else { text.into() };
                self.add(tagged(value, tag.as_deref()), anchor)
            }
            Event::Alias { anchor_id: anchor, .. } => {
                let value = self.anchors.get(&anchor).ok_or("an alias is inside its own anchor")?.clone();
                self.count_copy(&value)?;
                self.check_depth(depth(&value))?;
                self.add(value, 0)
            }
            _ => Ok(()),
        }
    }

    fn begin(&mut self, value: Value, anchor: usize, tag: Option<&Tag>) -> ImportResult<()> {
        self.check_depth(1)?;
        self.open.push(Collection { value, key: None, anchor, tag: tag.cloned() });
        Ok(())
    }

    fn check_depth(&self, more: usize) -> ImportResult<()> {
        if self.open.len() + more > MAX_DEPTH {
            return Err(format!("it is nested over {MAX_DEPTH} deep"));
        }
        Ok(())
    }

    fn count_copy(&mut self, value: &Value) -> ImportResult<()> {
        self.copied += weight(value);
        if self.copied > MAX_COPIED {
            return Err("its aliases expand to over 16 MiB".into());
        }
        Ok(())
    }

    fn add(&mut self, value: Value, anchor: usize) -> ImportResult<()> {
        if anchor != 0 {
            self.count_copy(&value)?;
            self.anchors.insert(anchor, value.clone());
        }
        match self.open.last_mut() {
            None => self.documents.push(value),
            Some(Collection { value: Value::Object(map), key, .. }) => match (key.take(), value) {
                (Some(key), value) => drop(map.insert(key, value)),
                (None, Value::String(name)) if map.contains_key(&name) => {
                    return Err("a key is repeated".into());
                }
                (None, Value::String(name)) => *key = Some(name),
                (None, _) => return Err("a key is not text".into()),
            },
            Some(Collection { value: Value::Array(items), .. }) => items.push(value),
            Some(_) => {}
        }
        Ok(())
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// `<<` brings in other maps' keys. The map's own win, and then those of the earlier map.
fn with_merged_keys(mut value: Value) -> ImportResult<Value> {
    let Some(map) = value.as_object_mut() else { return Ok(value) };
    let others = match map.remove("<<") {
        None => Vec::new(),
        Some(Value::Array(others)) => others,
        Some(other) => vec![other],
    };
    for other in others {
        let Value::Object(other) = other else { return Err("`<<` takes a map, or a list of maps".into()) };
        for (key, value) in other {
            map.entry(key).or_insert(value);
        }
    }
    Ok(value)
}

fn tagged(value: Value, tag: Option<&Tag>) -> Value {
    let Some(tag) = tag.filter(|tag| tag.handle() == "!" && !tag.suffix().is_empty()) else { return value };
    let name = match tag.suffix() {
        name @ ("Ref" | "Condition") => name.into(),
        name => format!("Fn::{name}"),
    };
    Map::from_iter([(name, value)]).into()
}

fn plain(text: &str, dialect: Dialect) -> Value {
    let has_old_switches = dialect == Dialect::CloudFormation;
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        "yes" | "Yes" | "YES" | "on" | "On" | "ON" if has_old_switches => true.into(),
        "no" | "No" | "NO" | "off" | "Off" | "OFF" if has_old_switches => false.into(),
        _ => number(text, dialect).unwrap_or_else(|| text.into()),
    }
}

/// Only JSON's decimals count, so an account ID keeps its leading zero, and a long ID its digits.
fn number(text: &str, dialect: Dialect) -> Option<Value> {
    let number: serde_json::Number = text.parse().ok().filter(|_| !text.contains(['e', 'E']))?;
    if !number.is_f64() {
        return Some(number.into());
    }
    let float = number.as_f64().filter(|_| text.contains('.'))?;
    let is_whole = dialect == Dialect::Core && float.fract() == 0.0 && float.abs() < 1e15;
    Some(if is_whole { (float as i64).into() } else { number.into() })
}
