//! The checks that a key's declaration can name. Each accepts an optional key that is not set.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use jiff::SignedDuration;

pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const FIFTEEN_MINUTES: Duration = Duration::from_mins(15);
pub(crate) const TWELVE_HOURS: Duration = Duration::from_hours(12);

pub(crate) type Checked = Result<(), KeyError>;

/// A mistake in one key of the settings, before its file and line are added.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct KeyError {
    pub(crate) key: String,
    pub(crate) message: String,
}

impl KeyError {
    /// `key` is the one whose line to point at. `message` says what is wrong, and what to do about it.
    pub fn new(key: impl Into<String>, message: impl Into<String>) -> Self {
        Self { key: key.into(), message: message.into() }
    }

    /// The same mistake, for a key of the table under `outer`.
    pub(crate) fn inside(self, outer: &str) -> Self {
        Self { key: format!("{outer}.{}", self.key), ..self }
    }
}

pub(crate) fn refuse(key: &'static str, message: impl Into<String>) -> Checked {
    Err(KeyError::new(key, message))
}

pub(crate) fn within<'a, T: Quantity + 'a>(
    key: &'static str,
    value: impl Into<Option<&'a T>>,
    range: RangeInclusive<T>,
) -> Checked {
    let Some(value) = value.into().filter(|&value| !range.contains(value)) else { return Ok(()) };
    let least = range.start().to_toml();
    let most = range.end().to_toml();
    refuse(key, format!("`{key}` is {}; use a value from {least} to {most}", value.to_toml()))
}

pub(crate) fn size_within(key: &'static str, bytes: &usize, range: RangeInclusive<u64>) -> Checked {
    within(key, &ByteSize(*bytes as u64), ByteSize(*range.start())..=ByteSize(*range.end()))
}

pub(crate) fn whole_seconds(key: &'static str, duration: &Option<Duration>) -> Checked {
    if duration.is_some_and(|duration| duration.subsec_nanos() != 0) {
        return refuse(key, format!("`{key}` must be a whole number of seconds"));
    }
    Ok(())
}

pub(crate) fn parses<'a, T: FromStr<Err = String>>(
    key: &'static str,
    text: impl Into<Option<&'a String>>,
) -> Checked {
    match text.into().map(|text| text.parse::<T>()) {
        Some(Err(problem)) => refuse(key, format!("`{key}`: {problem}")),
        _ => Ok(()),
    }
}

pub(crate) fn plain_name<'a>(
    key: &'static str,
    name: impl Into<Option<&'a String>>,
    lengths: RangeInclusive<usize>,
) -> Checked {
    let Some(name) = name.into() else { return Ok(()) };
    if is_plain_name(name) && lengths.contains(&name.len()) {
        return Ok(());
    }
    let (least, most) = lengths.into_inner();
    refuse(key, format!("`{key}` names {name:?}; use {least} to {most} letters, digits, `-`, `_` and `.`"))
}

/// Whether a name has only the characters that streams, consumers, tables and buckets allow.
pub(crate) fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// A value that can have a range.
pub(crate) trait Quantity: PartialOrd {
    /// The value as the settings file would write it.
    fn to_toml(&self) -> String;
}

impl Quantity for u32 {
    fn to_toml(&self) -> String {
        self.to_string()
    }
}

impl Quantity for usize {
    fn to_toml(&self) -> String {
        self.to_string()
    }
}

impl Quantity for f64 {
    fn to_toml(&self) -> String {
        self.to_string()
    }
}

impl Quantity for Duration {
    fn to_toml(&self) -> String {
        format!("\"{:#}\"", SignedDuration::try_from(*self).unwrap_or(SignedDuration::MAX))
    }
}

impl Quantity for ByteSize {
    fn to_toml(&self) -> String {
        format!("\"{}\"", self.display().iec())
    }
}
