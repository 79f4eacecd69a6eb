//! `filter test`

use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Outcome, Output, mistake, read_text};
use crate::Filter;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Exit 0 if the event matches the pattern, 1 if not, and 2 if either is invalid
    Test {
        /// A file with the pattern
        #[arg(long, value_name = "FILE")]
        pattern: PathBuf,
        /// A file with one record, such as {"body": {"status": "paid"}}
        #[arg(long, value_name = "FILE")]
        event: PathBuf,
    },
}

pub(super) fn run(Command::Test { pattern, event }: Command, out: Output) -> Outcome {
    let filter = Filter::new(&read_text(&pattern)?)
        .map_err(|error| mistake(format!("the pattern in {} is invalid: {error}", pattern.display())))?;
    let text = read_text(&event)?;
    let matches = filter
        .matches(&with_body_opened(&text).unwrap_or(text))
        .map_err(|error| mistake(format!("{}: {error}", event.display())))?;
    out.say(&json!({ "matches": matches }), if matches { "it matches" } else { "it does not match" })?;
    Ok(matches)
}

/// In a record copied from Lambda, a JSON body is a string. A worker's filters see inside it.
fn with_body_opened(event: &str) -> Option<String> {
    let mut event: Value = serde_json::from_str(event).ok()?;
    event["body"] = serde_json::from_str(event.get("body")?.as_str()?)
        .ok()
        .filter(|body: &Value| body.is_object() || body.is_array())?;
    Some(event.to_string())
}
