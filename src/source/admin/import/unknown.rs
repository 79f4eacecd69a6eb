//! Values that the files do not hold, such as a generated name or a secret.
//!
//! An unknown travels inside ordinary text as a placeholder: its number between two NULs, which no input
//! may contain. So it survives being joined into an ARN or a URL, and ends as a `${VARIABLE}`.

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde_json::Value;

const MARK: char = '\0';

#[derive(Clone)]
pub(crate) struct Unknown {
    pub name: Name,
    /// What to set it to. It never quotes the input's values.
    pub meaning: String,
    /// Whether it is sure to have no `:` or `/`, so that text around it can be split at those.
    pub is_word: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    /// This very variable of the worker's environment.
    Exact { variable: String, default: Option<String> },
    /// Something that one template names.
    InTemplate { place: usize, name: String },
    /// Something that all the mappings of one source share.
    OfSource { source: String, name: &'static str },
    /// Its variable is named after the setting that needs it.
    Anonymous,
}

#[derive(Default)]
pub(crate) struct Unknowns {
    all: RefCell<Vec<Unknown>>,
    named: RefCell<BTreeMap<Name, usize>>,
}

impl Unknowns {
    /// The same name gives the same placeholder, so that two references to one thing compare equal.
    pub fn add(&self, name: Name, meaning: impl Into<String>, is_word: bool) -> String {
        let mut all = self.all.borrow_mut();
        let number = match name {
            Name::Anonymous => all.len(),
            _ => *self.named.borrow_mut().entry(name.clone()).or_insert(all.len()),
        };
        if number == all.len() {
            all.push(Unknown { name, meaning: meaning.into(), is_word });
        }
        format!("{MARK}{number}{MARK}")
    }

    pub fn anonymous(&self, meaning: impl Into<String>) -> String {
        self.add(Name::Anonymous, meaning, false)
    }

    pub fn account(&self) -> String {
        self.exact("AWS_ACCOUNT_ID", None, "the account's ID")
    }

    pub fn exact(&self, variable: &str, default: Option<&str>, meaning: &str) -> String {
        let is_word = ["AWS_ACCOUNT_ID", "AWS_PARTITION", "AWS_REGION", "AWS_URL_SUFFIX"].contains(&variable);
        self.add(
            Name::Exact { variable: variable.into(), default: default.map(Into::into) },
            meaning,
            is_word,
        )
    }

    pub fn exact_names(&self) -> Vec<String> {
        let variable = |name: &Name| match name {
            Name::Exact { variable, .. } => Some(variable.clone()),
            _ => None,
        };
        self.named.borrow().keys().filter_map(variable).collect()
    }

    pub fn parts<'a>(&self, text: &'a str) -> Vec<TextPart<'a>> {
        let all = self.all.borrow();
        let part = |(place, piece): (usize, &'a str)| match piece.parse::<usize>() {
            Ok(number) if place % 2 == 1 && number < all.len() => {
                TextPart::Unknown(number, all[number].clone())
            }
            _ => TextPart::Text(piece),
        };
        text.split(MARK).enumerate().map(part).collect()
    }

    pub fn within(&self, text: &str) -> Vec<Unknown> {
        let unknown = |part| match part {
            TextPart::Unknown(_, unknown) => Some(unknown),
            TextPart::Text(_) => None,
        };
        self.parts(text).into_iter().filter_map(unknown).collect()
    }

    /// For a message, where the text's first unknown is the reason for something else.
    pub fn meaning(&self, text: &str) -> String {
        self.within(text).into_iter().next().map(|unknown| unknown.meaning).unwrap_or_default()
    }
}

pub(crate) enum TextPart<'a> {
    Text(&'a str),
    Unknown(usize, Unknown),
}

pub(crate) fn is_in(text: &str) -> bool {
    text.contains(MARK)
}

/// The text, if the value is itself unknown in part or whole.
pub(crate) fn text_of(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| is_in(text))
}

pub(crate) fn is_within(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(is_within),
        Value::Object(map) => map.iter().any(|(key, value)| is_in(key) || is_within(value)),
        other => text_of(other).is_some(),
    }
}
