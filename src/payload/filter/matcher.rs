//! The operators, each a test of one value.

use std::cmp::Ordering;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Number, Value};

use super::node::Node;
use crate::config::nearest;

const OPERATORS: [&str; 8] =
    ["prefix", "suffix", "equals-ignore-case", "wildcard", "anything-but", "numeric", "cidr", "exists"];
/// EventBridge refuses a wildcard that is too complex, which six stars were found to be.
const MAX_STARS: usize = 5;

#[derive(Debug, Clone)]
pub(super) enum Matcher {
    Equal(Value),
    /// The literal parts between stars, which covers prefixes and suffixes too.
    Text {
        parts: Vec<String>,
        ignores_case: bool,
    },
    /// Each bound, and the orderings against it that pass.
    Numeric(Vec<(Number, &'static [Ordering])>),
    Cidr(IpNet),
    Exists(bool),
    AnythingBut(Vec<Matcher>),
}

impl Matcher {
    pub fn compile(json: &Value) -> Result<Self, String> {
        if !json.is_object() && !json.is_array() {
            return Ok(Self::Equal(json.clone()));
        }
        match operation(json)? {
            (affix @ ("prefix" | "suffix"), inner @ Value::Object(_)) => match operation(inner)? {
                ("equals-ignore-case", text) => Self::text(affix, text, true),
                _ => Err(format!("`{affix}` takes text, or {{\"equals-ignore-case\": text}}")),
            },
            (name @ ("prefix" | "suffix" | "wildcard" | "equals-ignore-case"), text) => {
                Self::text(name, text, false)
            }
            ("anything-but", excluded) => anything_but(excluded).map(Self::AnythingBut),
            ("numeric", bounds) => numeric(bounds)
                .map(Self::Numeric)
                .ok_or_else(|| "`numeric` takes a list such as [\"=\", 5] or [\">\", 0, \"<=\", 9]".into()),
            ("cidr", block) => block
                .as_str()
                .and_then(|block| block.parse().ok())
                .map(Self::Cidr)
                .ok_or_else(|| "`cidr` takes a block such as \"10.0.0.0/24\"".into()),
            ("exists", exists) => {
                exists.as_bool().map(Self::Exists).ok_or_else(|| "`exists` takes true or false".into())
            }
            (unknown, _) => Err(format!("unknown operator {unknown:?}; {}", nearest(unknown, OPERATORS))),
        }
    }

    fn text(operator: &str, json: &Value, ignores_case: bool) -> Result<Self, String> {
        let ignores_case = ignores_case || operator == "equals-ignore-case";
        let text = json.as_str().ok_or_else(|| format!("`{operator}` takes text"))?;
        let text = if ignores_case { fold(text) } else { text.to_owned() };
        let parts = match operator {
            "prefix" => vec![text, String::new()],
            "suffix" => vec![String::new(), text],
            "wildcard" => split_at_stars(&text)?,
            _ => vec![text],
        };
        Ok(Self::Text { parts, ignores_case })
    }

    pub fn matches(&self, value: &Node<'_>) -> bool {
        match (self, value) {
            (Self::Exists(exists), _) => *exists,
            (Self::AnythingBut(excluded), _) => !excluded.iter().any(|matcher| matcher.matches(value)),
            (Self::Equal(expected), Node::Null) => expected.is_null(),
            (Self::Equal(expected), Node::Bool(flag)) => expected == flag,
            (_, Node::Number(number)) => self.matches_number(number),
            _ => value.text().is_some_and(|text| self.matches_text(text)),
        }
    }

    fn matches_number(&self, number: &Number) -> bool {
        match self {
            Self::Equal(Value::Number(expected)) => compare(number, expected) == Some(Ordering::Equal),
            Self::Numeric(bounds) => bounds
                .iter()
                .all(|(bound, passing)| compare(number, bound).is_some_and(|order| passing.contains(&order))),
            _ => false,
        }
    }

    fn matches_text(&self, text: &str) -> bool {
        match self {
            Self::Equal(expected) => expected == text,
            Self::Text { parts, ignores_case: true } => fits(parts, &fold(text)),
            Self::Text { parts, .. } => fits(parts, text),
            Self::Cidr(block) => text.parse::<IpAddr>().is_ok_and(|address| block.contains(&address)),
            _ => false,
        }
    }

    /// Whether it says what the value is. The others match nearly any field that they were not meant for.
    pub fn is_positive(&self) -> bool {
        !matches!(self, Self::Exists(_) | Self::AnythingBut(_))
    }

    pub fn matches_but_for_quotes(&self, value: &Node<'_>) -> bool {
        let spells = |text: &str, flag: bool| text.eq_ignore_ascii_case(if flag { "true" } else { "false" });
        match (self, value, value.text()) {
            (Self::Equal(Value::String(expected)), Node::Bool(flag), _) => spells(expected, *flag),
            (Self::Equal(Value::String(expected)), Node::Number(number), _) => {
                expected.parse().is_ok_and(|expected| compare(number, &expected) == Some(Ordering::Equal))
            }
            (Self::Equal(Value::Bool(expected)), _, Some(text)) => spells(text, *expected),
            (Self::Equal(Value::Number(_)) | Self::Numeric(_), _, Some(text)) => {
                text.parse().is_ok_and(|number| self.matches_number(&number))
            }
            _ => false,
        }
    }

    /// About how many steps it takes to try this value.
    pub fn cost(&self, value: &Node<'_>) -> usize {
        let length = value.text().map_or(0, str::len);
        match self {
            Self::AnythingBut(excluded) => excluded.len() * excluded[0].cost(value),
            Self::Text { ignores_case: true, .. } => 2 + length,
            Self::Text { parts, .. } if parts.len() <= 2 => 1,
            Self::Equal(Value::String(_)) | Self::Exists(_) => 1,
            _ => 1 + length / 4,
        }
    }
}

fn operation(json: &Value) -> Result<(&str, &Value), String> {
    let only = json.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.iter().next());
    only.map(|(name, argument)| (name.as_str(), argument))
        .ok_or_else(|| "expected a value, or an object with one operator".into())
}

fn anything_but(json: &Value) -> Result<Vec<Matcher>, String> {
    let (operator, argument) = if json.is_object() { operation(json)? } else { ("", json) };
    let values = argument.as_array().map_or(std::slice::from_ref(argument), Vec::as_slice);
    let is_uniform = values.iter().all(Value::is_string) || values.iter().all(Value::is_number);
    match operator {
        _ if values.is_empty() => Err("`anything-but` cannot take an empty list".into()),
        "" if is_uniform => Ok(values.iter().cloned().map(Matcher::Equal).collect()),
        "prefix" | "suffix" if values.iter().any(|value| value == "") => {
            Err(format!("`anything-but` cannot take an empty `{operator}`"))
        }
        "prefix" | "suffix" | "wildcard" | "equals-ignore-case" => {
            values.iter().map(|value| Matcher::text(operator, value, false)).collect()
        }
        _ => Err(
            "`anything-but` takes text or numbers, or `prefix`, `suffix`, `wildcard` or `equals-ignore-case`"
                .into(),
        ),
    }
}

fn numeric(json: &Value) -> Option<Vec<(Number, &'static [Ordering])>> {
    use Ordering::{Equal, Greater, Less};
    let bound = |pair: &[Value]| {
        let passing: &[Ordering] = match pair[0].as_str()? {
            "=" => &[Equal],
            ">" => &[Greater],
            ">=" => &[Greater, Equal],
            "<" => &[Less],
            "<=" => &[Less, Equal],
            _ => return None,
        };
        Some((pair.get(1)?.as_number()?.clone(), passing))
    };
    let bounds: Vec<_> = json.as_array()?.chunks(2).map(bound).collect::<Option<_>>()?;
    match &bounds[..] {
        [_] => Some(bounds),
        [(low, [Greater, ..]), (high, [Less, ..])] if compare(low, high) == Some(Less) => Some(bounds),
        _ => None,
    }
}

/// Whole numbers are compared whole, since ids outgrow a float's precision.
fn compare(a: &Number, b: &Number) -> Option<Ordering> {
    match (a.as_i128(), b.as_i128()) {
        (Some(a), Some(b)) => Some(a.cmp(&b)),
        _ => a.as_f64()?.partial_cmp(&b.as_f64()?),
    }
}

/// Letter by letter, so that a letter folds alike wherever it stands in a word.
fn fold(text: &str) -> String {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

fn split_at_stars(wildcard: &str) -> Result<Vec<String>, String> {
    let mut parts = Vec::new();
    let mut part = String::new();
    let mut chars = wildcard.chars();
    while let Some(c) = chars.next() {
        match c {
            '*' if part.is_empty() && !parts.is_empty() => {
                return Err("a wildcard cannot have two stars in a row".into());
            }
            '*' if parts.len() == MAX_STARS => {
                return Err(format!("a wildcard can have at most {MAX_STARS} stars"));
            }
            '*' => parts.push(std::mem::take(&mut part)),
            '\\' => part.push(
                chars
                    .next()
                    .filter(|next| matches!(next, '*' | '\\'))
                    .ok_or("in a wildcard, only `*` and `\\` can follow a `\\`")?,
            ),
            _ => part.push(c),
        }
    }
    parts.push(part);
    Ok(parts)
}

/// Taking each middle part at its first place is never wrong, so this needs no backtracking.
fn fits(parts: &[String], text: &str) -> bool {
    let [first, middle @ .., last] = parts else { return parts[0] == text };
    let inner = text.strip_prefix(first.as_str()).and_then(|rest| rest.strip_suffix(last.as_str()));
    inner
        .and_then(|inner| middle.iter().try_fold(inner, |rest, part| Some(rest.split_once(part.as_str())?.1)))
        .is_some()
}
