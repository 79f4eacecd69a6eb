//! `--filter`: a pattern over a letter as it is exported.
//!
//! A key that no letter has would match every letter under `exists: false`, so it is refused.

use serde_json::Value;

use super::{DlqMessage, exported};
use crate::config::nearest;
use crate::payload::Filter;
use crate::record::Pointer;

const FAILURE_KEYS: [&str; 5] = ["version", "reason", "attempts", "origin", "message_id"];
const POSITION_KEYS: [&str; 3] = ["consumer", "record", "arrived_at"];
const ATTRIBUTE_KEYS: [&str; 3] = ["type", "value", "value_base64"];

#[derive(Clone)]
pub(super) struct DlqFilter {
    filter: Filter,
    /// It can match a body for lacking a field.
    tests_absence: bool,
}

impl DlqFilter {
    pub fn new(text: &str) -> Result<Self, String> {
        let filter = Filter::new(&crate::cli::not_blank(text)?).map_err(|error| error.to_string())?;
        let json: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let mut tests_absence = false;
        for (path, matchers) in leaves(&json, &[]) {
            check_path(&path, matchers)?;
            if matchers.iter().any(|matcher| matcher.is_object() && has_blank_operand(matcher)) {
                return Err(format!(
                    "at {:?}, an operator has blank text, and so would match nearly anything; is a shell variable unset?",
                    path.join(".")
                ));
            }
            if matches!(path[..], ["origin"] | ["failure", "origin"]) && matchers.iter().any(fits_no_origin) {
                return Err(format!(
                    r#"{:?} is an ARN, or a broker's address; give it whole, or test its end as in {{"suffix": ":orders"}}, or "/clicks" for a stream"#,
                    path.join(".")
                ));
            }
            tests_absence |= path[0] == "body" && matchers.iter().any(|matcher| matcher["exists"] == false);
        }
        Ok(Self { filter, tests_absence })
    }

    pub fn matches(&self, letter: &DlqMessage) -> bool {
        let opened = letter.opened();
        let is_offloaded =
            letter.original.iter().flat_map(|it| it.attributes.keys()).any(|it| Pointer::is_marker(it));
        // A body that cannot be seen may well have the field.
        if self.tests_absence && (opened.is_none() || is_offloaded) {
            return false;
        }
        self.filter.matches_with_body(&exported::write(letter).to_string(), opened.as_deref()) == Ok(true)
    }
}

/// Each list of matchers, and the keys that lead to it.
fn leaves<'a>(pattern: &'a Value, parent: &[&'a str]) -> Vec<(Vec<&'a str>, &'a [Value])> {
    let mut found = Vec::new();
    for (key, value) in pattern.as_object().into_iter().flatten() {
        let path: Vec<&str> = parent.iter().copied().chain(key.split('.')).collect();
        match value {
            Value::Array(options) if key == "$or" => {
                found.extend(options.iter().flat_map(|option| leaves(option, parent)));
            }
            Value::Array(matchers) => found.push((path, &matchers[..])),
            nested => found.extend(leaves(nested, &path)),
        }
    }
    found
}

fn check_path(path: &[&str], matchers: &[Value]) -> Result<(), String> {
    let written = path.join(".");
    let advice = match path {
        _ if path.iter().any(|key| key.trim().is_empty()) => {
            "a key is blank; is a shell variable unset?".into()
        }
        ["body" | "properties", ..] => return Ok(()),
        ["failure" | "position"] if matchers.iter().all(Value::is_null) => return Ok(()),
        [parent @ ("failure" | "position"), rest @ ..] => {
            let keys = if *parent == "failure" { &FAILURE_KEYS[..] } else { &POSITION_KEYS[..] };
            match rest {
                [] => {
                    format!("it is an object, so test one of `{}` in it, or write [null]", keys.join("`, `"))
                }
                [key] if keys.contains(key) => return Ok(()),
                [key, ..] if keys.contains(key) => format!("`{parent}.{key}` has no fields"),
                [key, ..] => nearest(key, keys.iter().copied()),
            }
        }
        ["attributes", "pollwright", "failure", ..] => "did you mean `failure`?".into(),
        ["attributes", _, .., last] if ATTRIBUTE_KEYS.contains(last) => return Ok(()),
        ["attributes", name, "Value" | "stringValue" | "StringValue"] | ["attributes", name] => {
            format!("did you mean `attributes.{name}.value`?")
        }
        ["attributes", ..] => {
            "write `attributes.NAME.value`, or `type` or `value_base64` in its place".into()
        }
        [key] if exported::KEYS.contains(key) => return Ok(()),
        [key, ..] if exported::KEYS.contains(key) => format!("`{key}` has no fields"),
        [key] if FAILURE_KEYS.contains(key) => format!("did you mean `failure.{key}`?"),
        [key] if POSITION_KEYS.contains(key) => format!("did you mean `position.{key}`?"),
        ["data", ..] => "did you mean `body`?".into(),
        ["messageAttributes", ..] => "did you mean `attributes`?".into(),
        ["group" | "partitionKey" | "partition_key"] => "did you mean `key`?".into(),
        _ => format!(
            "for a field of the message, write `body.{written}`; otherwise, {}",
            nearest(path[0], exported::KEYS)
        ),
    };
    Err(format!("no dead letter has a value at {written:?}: {advice}"))
}

/// Such as a queue's bare name. Under `anything-but`, it would choose every letter.
fn fits_no_origin(operand: &Value) -> bool {
    match operand {
        Value::String(text) => {
            let start = text.split('*').next().unwrap_or_default().to_ascii_lowercase();
            !start.starts_with("arn:") && !"arn:".starts_with(&start) && !start.contains("://")
        }
        Value::Array(operands) => operands.iter().any(fits_no_origin),
        Value::Object(operators) => operators.iter().any(|(name, operand)| {
            matches!(name.as_str(), "anything-but" | "equals-ignore-case" | "prefix" | "wildcard")
                && fits_no_origin(operand)
        }),
        _ => false,
    }
}

fn has_blank_operand(operand: &Value) -> bool {
    match operand {
        Value::String(text) => text.trim().is_empty(),
        Value::Array(operands) => operands.iter().any(has_blank_operand),
        Value::Object(operators) => operators
            .iter()
            .any(|(name, operand)| has_blank_operand(operand) || (name == "wildcard" && operand == "*")),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_that_could_match_only_by_a_slip_is_refused_with_advice() {
        for (pattern, advice) in [
            (r#"{"bdy": {"n": [{"exists": false}]}}"#, "did you mean `body`"),
            (r#"{"tenant": [{"anything-but": "a"}]}"#, "`body.tenant`"),
            (r#"{"reason": ["x"]}"#, "`failure.reason`"),
            (r#"{"failure.reasn": [{"exists": false}]}"#, "did you mean `reason`"),
            (r#"{"failure": [{"exists": false}]}"#, "it is an object"),
            (r#"{"$or": [{"key": ["a"]}, {"key": {"x": [{"exists": false}]}}]}"#, "`key` has no fields"),
            (r#"{"attributes": {"tenant": [{"exists": false}]}}"#, "`attributes.tenant.value`"),
            (r#"{"body": {"": [{"exists": false}]}}"#, "a key is blank"),
            (r#"{"key": [{"prefix": ""}]}"#, "blank text"),
            (r#"{"key": [{"anything-but": ["a", ""]}]}"#, "blank text"),
            (r#"{"key": [{"wildcard": "*"}]}"#, "blank text"),
        ] {
            let problem = DlqFilter::new(pattern).err().unwrap_or_else(|| panic!("{pattern} was taken"));
            assert!(problem.contains(advice), "{problem}");
        }
    }

    #[test]
    fn every_value_of_a_letter_can_be_tested() {
        let pattern = r#"{"body": {"any": {"thing": [""]}}, "failure.attempts": [3], "position": [null],
            "attributes": {"a.b": {"value": ["c"]}}, "origin": [{"suffix": ":jobs"}], "key": [{"exists": true}]}"#;
        assert_eq!(DlqFilter::new(pattern).err(), None);
    }
}
