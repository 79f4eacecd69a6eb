//! Reading one value of the settings file as the type that its key needs.
//!
//! Numbers and switches may be quoted, since that is the only way to take them from the environment.

use std::time::Duration;

use bytesize::ByteSize;
use jiff::{Span, SpanRelativeTo};
use toml::de::DeValue;

use super::command::Private;
use super::environment::expand;
use super::{OnExhausted, nearest};

/// A type that a setting can have. An error says what is wrong and how to write it, without the key.
pub(crate) trait FromToml: Sized {
    fn parse(text: &str) -> Result<Self, String>;

    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        Self::read_single(value)
    }

    fn read_single(value: &DeValue<'_>) -> Result<Self, String> {
        match value {
            DeValue::Datetime(time) => Self::parse(&time.to_string()),
            DeValue::String(text) => Self::parse(filled_in(text)?.trim()),
            DeValue::Integer(number) => {
                let whole = i128::from_str_radix(number.as_str(), number.radix());
                Self::parse(&whole.map_err(|_| "is too large")?.to_string())
            }
            DeValue::Float(number) => Self::parse(number.as_str()),
            DeValue::Boolean(switch) => Self::parse(&switch.to_string()),
            other => Err(format!("takes a single value, not this {}", other.type_str())),
        }
    }
}

pub(super) fn filled_in(text: &str) -> Result<String, String> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err("has a character that is not UTF-8; save the file as UTF-8".into());
    }
    expand(text, |name| std::env::var(name).ok()).map_err(|problem| format!("cannot be filled in: {problem}"))
}

fn not_a(text: &str, what: &str) -> String {
    format!("is {text:?}, which is not {what}")
}

impl FromToml for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl FromToml for Private {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(Ok(text.into())))
    }

    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        match value {
            DeValue::String(text) if text.contains('\0') => Err("has a NUL character; remove it".into()),
            DeValue::String(text) => Ok(Self(filled_in(text))),
            other => Self::read_single(other),
        }
    }
}

impl FromToml for bool {
    fn parse(text: &str) -> Result<Self, String> {
        text.to_lowercase().parse().map_err(|_| not_a(text, "a switch; write true or false"))
    }
}

impl FromToml for u32 {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| not_a(text, "a count; write a whole number such as 10"))
    }
}

impl FromToml for usize {
    fn parse(text: &str) -> Result<Self, String> {
        u32::parse(text).map(|count| count as usize)
    }
}

impl FromToml for f64 {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| not_a(text, "a number; write one such as 50 or 0.5"))
    }
}

impl FromToml for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        if text == "0" {
            return Ok(Self::ZERO);
        }
        if text.parse::<u64>().is_ok() {
            return Err(format!("needs a unit; write \"{text}s\" for seconds, or use ms, m or h"));
        }
        let signed =
            text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        signed
            .and_then(Self::try_from)
            .map_err(|_| not_a(text, "a duration; write one such as \"30s\" or \"15m\""))
    }
}

impl FromToml for ByteSize {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| not_a(text, "a size; write one such as \"6MiB\""))
    }
}

impl FromToml for OnExhausted {
    fn parse(text: &str) -> Result<Self, String> {
        match text {
            "dead_letter" => Ok(Self::DeadLetter),
            "hold" => Ok(Self::Hold),
            _ => Err(format!("cannot be {text:?}; {}", nearest(text, ["dead_letter", "hold"]))),
        }
    }
}

impl<T: FromToml> FromToml for Vec<T> {
    fn parse(_: &str) -> Result<Self, String> {
        Err("takes a list of strings; write ['one', 'two']".into())
    }

    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        match value.as_array().filter(|items| items.iter().all(|item| item.get_ref().is_str())) {
            Some(items) => items.iter().map(|item| T::read(item.get_ref())).collect(),
            None => Self::parse(""),
        }
    }
}

impl<T: FromToml> FromToml for Option<T> {
    fn read(value: &DeValue<'_>) -> Result<Self, String> {
        T::read(value).map(Some)
    }

    fn parse(text: &str) -> Result<Self, String> {
        T::parse(text).map(Some)
    }
}

impl FromToml for std::net::SocketAddr {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| not_a(text, "an address; write one such as \"0.0.0.0:8080\""))
    }
}

#[cfg(feature = "cli")]
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    Duration::parse(text).map_err(|problem| format!("it {problem}"))
}
