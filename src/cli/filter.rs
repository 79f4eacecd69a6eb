//! `filter test`

use std::path::PathBuf;

use serde_json::{Map, Value, json};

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

/// A record copied from Lambda has a JSON body as a string, and a stream's in base64 under `kinesis`.
/// A worker's filters see inside both.
fn with_body_opened(event: &str) -> Option<String> {
    let mut event: Map<String, Value> = serde_json::from_str(event).ok()?;
    let (key, body) = match event.get("kinesis").and_then(Value::as_object).cloned() {
        Some(fields) => {
            let data = base64_simd::STANDARD.decode_to_vec(fields.get("data")?.as_str()?).ok()?;
            event.extend(fields);
            ("data", String::from_utf8_lossy(&data).into_owned())
        }
        None => ("body", event.get("body")?.as_str()?.to_owned()),
    };
    let json = serde_json::from_str(&body).ok().filter(|json: &Value| json.is_object() || json.is_array());
    event.insert(key.into(), json.unwrap_or(body.into()));
    Some(Value::from(event).to_string())
}
