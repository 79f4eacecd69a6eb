//! The ways to name a Lambda function.

use std::str::FromStr;

use crate::aws::Arn;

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
