//! The settings of a mapping whose handler is a Lambda function.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::{FromToml, TableReader};
use crate::aws::Arn;
use crate::record::Error;

/// Text that only a function's process needs. It may be a secret, so it is never shown. It may come
/// from a variable that an operator's shell lacks, so failing to fill it in matters only once it is used.
#[derive(Clone)]
#[cfg_attr(not(all(feature = "cli", unix)), expect(dead_code))]
pub(crate) struct Private(pub(super) Result<String, String>);

impl Private {
    #[cfg(all(feature = "cli", unix))]
    pub fn reveal(&self) -> Result<&str, &str> {
        self.0.as_deref().map_err(String::as_str)
    }
}

impl fmt::Debug for Private {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Reads the table of a command's environment variables.
pub(super) fn read_env(
    table: &mut TableReader<'_>,
    key: &'static str,
    env: &mut BTreeMap<String, Private>,
) -> Result<(), Error> {
    let Some(inner) = table.inner_table(key, "write `env` as { NAME = \"value\" }")? else { return Ok(()) };
    for (name, value) in inner.entries {
        let line = table.lines.line(name.span().start);
        let name = name.get_ref();
        if name.is_empty() || name.contains(|c: char| c == '=' || c.is_control() || c.is_whitespace()) {
            return Err(table
                .location
                .config_error_at(line, "a name in `env` is empty, or has a space or `=`"));
        }
        let value = Private::read(value.get_ref())
            .map_err(|problem| table.location.config_error_at(line, format!("`env.{name}` {problem}")))?;
        table.location.key_lines.insert(format!("env.{name}"), line);
        env.insert(name.to_string(), value);
    }
    Ok(())
}

/// A function, in any of the forms that Lambda's `FunctionName` takes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(not(any(feature = "lambda", feature = "cli")), allow(dead_code))]
pub(crate) struct FunctionAddress {
    /// The ARN up to and including `:function:`, if an ARN was given.
    pub arn_prefix: Option<String>,
    pub name: String,
    /// An alias or a version.
    pub qualifier: Option<String>,
}

impl FromStr for FunctionAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let arn = Arn::parse(text).filter(|arn| arn.service == "lambda");
        let qualified_name = arn.and_then(|arn| arn.resource.strip_prefix("function:")).unwrap_or(text);
        let prefix = &text[..text.len() - qualified_name.len()];
        let rest: Vec<&str> = qualified_name.split(':').collect();
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.$".contains(c))
        };
        if rest.len() > 2 || text.len() > 256 || !text.split(':').all(is_word) {
            return Err(format!("{text:?} is not a function's name or ARN, with or without an alias"));
        }
        Ok(Self {
            arn_prefix: (!prefix.is_empty()).then(|| prefix.into()),
            name: rest[0].into(),
            qualifier: rest.get(1).map(|&qualifier| qualifier.into()),
        })
    }
}
