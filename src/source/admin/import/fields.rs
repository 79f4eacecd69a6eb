//! Reading the fields of a function or a mapping, any of which may be unknown.

use std::ops::RangeInclusive;

use serde_json::{Map, Value};

use super::{ImportResult, unknown};

#[derive(Clone, PartialEq)]
pub(crate) enum Maybe<T> {
    Known(T),
    /// Text with a placeholder.
    Unknown(String),
}

/// A single value as text, as CloudFormation would pass it on.
pub(crate) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub(crate) fn is_blank(value: &Value) -> bool {
    match value {
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.values().all(is_blank),
        other => other.is_null(),
    }
}

/// A path has dots between its keys. A field of the wrong type is an error, and never passes for unset.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct LambdaFields(pub Map<String, Value>);

impl LambdaFields {
    /// What is under an unknown is unknown too.
    pub fn get(&self, path: &str) -> ImportResult<Option<&Value>> {
        let mut keys = path.split('.');
        let mut value = keys.next().and_then(|key| self.0.get(key));
        for key in keys {
            value = match value {
                Some(Value::Object(map)) => map.get(key),
                Some(other) if unknown::text_of(other).is_some() => value,
                Some(other) if !is_blank(other) => return Err(format!("{path} is not inside a map")),
                _ => None,
            };
        }
        Ok(value.filter(|value| !is_blank(value)))
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| !is_blank(value))
    }

    pub fn text(&self, path: &str) -> ImportResult<Option<String>> {
        let Some(value) = self.get(path)? else { return Ok(None) };
        Ok(Some(scalar(value).ok_or(format!("{path} is not text"))?.trim().into()))
    }

    /// Other tools write 2 as `2.0` or `"2"`.
    pub fn number(&self, path: &str, range: RangeInclusive<i64>) -> ImportResult<Option<Maybe<i64>>> {
        self.parsed(path, &format!("a whole number from {} to {}", range.start(), range.end()), |text| {
            let whole = text.parse::<f64>().ok().filter(|number| number.fract() == 0.0)?;
            Some(whole as i64).filter(|number| range.contains(number))
        })
    }

    pub fn switch(&self, path: &str) -> ImportResult<Option<Maybe<bool>>> {
        self.parsed(path, "true or false", |text| text.to_lowercase().parse().ok())
    }

    pub fn list(&self, path: &str) -> ImportResult<Maybe<&[Value]>> {
        match self.get(path)? {
            None => Ok(Maybe::Known(&[])),
            Some(Value::Array(items)) => Ok(Maybe::Known(items)),
            Some(other) => match unknown::text_of(other) {
                Some(text) => Ok(Maybe::Unknown(text.into())),
                None => Err(format!("{path} is not a list")),
            },
        }
    }

    fn parsed<T>(
        &self,
        path: &str,
        what: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> ImportResult<Option<Maybe<T>>> {
        let Some(value) = self.get(path)? else { return Ok(None) };
        if let Some(text) = unknown::text_of(value) {
            return Ok(Some(Maybe::Unknown(text.into())));
        }
        let known = scalar(value).and_then(|text| parse(text.trim()));
        Ok(Some(Maybe::Known(known.ok_or(format!("{path} is not {what}"))?)))
    }
}
