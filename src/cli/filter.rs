//! `filter test`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Outcome, Output, mistake, read_text};
use crate::handler::Message;
use crate::lambda::event::{self, QUEUE_FIELDS, STREAM_FIELDS};
use crate::payload::{Effort, Filters, Opened, Verdict, open};
use crate::{Error, Filter, QueueDetails, SourceDetails};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Exit 0 if the event matches the pattern, 1 if not or only nearly, and 2 if either is invalid
    Test {
        /// A file with the pattern
        #[arg(long, value_name = "FILE")]
        pattern: PathBuf,
        /// A file with one record, such as {"body": {"status": "paid"}}
        #[arg(long, value_name = "FILE")]
        event: PathBuf,
        /// Leave an SNS envelope unopened, as for a Lambda function or with `unwrap = false`
        #[arg(long)]
        no_unwrap: bool,
    },
}

pub(super) fn run(Command::Test { pattern, event, no_unwrap }: Command, out: Output) -> Outcome {
    let (pattern_text, event_text) = (read_text(&pattern)?, read_text(&event)?);
    let bad_pattern =
        |problem: String| mistake(format!("the pattern in {} is invalid: {problem}", pattern.display()));
    let filter = Filter::new(&pattern_text).map_err(|error| bad_pattern(error.to_string()))?;
    let record = Record::read(&event_text).map_err(|problem| bad_event(&event, problem))?;
    let verdict = match Filters::new(&[pattern_text], record.is_stream) {
        Ok(filters) => record.judge(&filters, !no_unwrap).map_err(|problem| bad_event(&event, problem))?,
        Err(problem) if record.body.is_some() => {
            return Err(bad_pattern(problem.replace("filter 1 is invalid: ", "")).into());
        }
        Err(_) => {
            eprintln!(
                "note: the event is no record, and a mapping would refuse this pattern; a body's fields go under \"body\" or \"data\""
            );
            let matches = filter.matches(&event_text).map_err(|error| bad_event(&event, error))?;
            Ok(if matches { Verdict::Match } else { Verdict::Mismatch })
        }
    };
    match &verdict {
        Ok(Verdict::Match) => out.say(&json!({ "matches": true }), "it matches"),
        Ok(Verdict::Mismatch) => out.say(&json!({ "matches": false }), "it does not match"),
        Ok(Verdict::NearMiss { reason, .. }) | Err(reason) => out.say(
            &json!({ "matches": false, "kept": reason }),
            format!("it does not match, but a worker would keep it, because {reason}"),
        ),
    }?;
    Ok(verdict == Ok(Verdict::Match))
}

fn bad_event(path: &Path, problem: impl std::fmt::Display) -> Error {
    mistake(format!("{}: {problem}", path.display()))
}

/// What the filters say, or else why a worker would reject the record before they saw it.
type Judged = Result<Verdict, String>;

/// A record as in Lambda's event, where a JSON body is a string, and a stream's is base64 under `kinesis`.
/// A body may also be written as plain JSON.
struct Record {
    fields: BTreeMap<String, Box<RawValue>>,
    body: Option<Vec<u8>>,
    is_stream: bool,
}

impl Record {
    fn read(event: &str) -> Result<Self, String> {
        let object = |json: &str| {
            serde_json::from_str::<BTreeMap<String, Box<RawValue>>>(json)
                .map_err(|error| format!("the event cannot be read: {error}"))
        };
        let mut fields = object(event)?;
        if fields.contains_key("Records") {
            return Err("the event is a whole batch; give one of its Records".into());
        }
        let nested = fields.remove("kinesis").map(|kinesis| object(kinesis.get())).transpose()?;
        let is_base64 = nested.is_some();
        fields.extend(nested.into_iter().flatten());
        let only_on_streams =
            |key: &str| key == "data" || (STREAM_FIELDS.contains(&key) && !QUEUE_FIELDS.contains(&key));
        let is_stream = !fields.contains_key("body") && fields.keys().any(|key| only_on_streams(key));
        let decode = |body: Box<RawValue>| match serde_json::from_str::<String>(body.get()) {
            Ok(text) if is_base64 => {
                base64_simd::STANDARD.decode_to_vec(text).map_err(|_| "its data is not base64")
            }
            Ok(text) => Ok(text.into_bytes()),
            Err(_) => Ok(body.get().into()),
        };
        let body = fields.remove(if is_stream { "data" } else { "body" }).map(decode).transpose()?;
        Ok(Self { fields, body, is_stream })
    }

    fn judge(&self, filters: &Filters, unwraps: bool) -> Result<Judged, &'static str> {
        let (body, source) =
            (self.body.clone().unwrap_or_default(), SourceDetails::Queue(QueueDetails::default()));
        let mut message = Arc::new(Message::new("".into(), body.into(), None, source));
        match open(&mut message, unwraps, false) {
            Ok(Opened::Body) => {}
            Ok(Opened::Pointer(_)) => {
                return Err("the body points to S3, and filters see the payload; give that as the body");
            }
            Err(failure) => return Ok(Err(failure.to_string())),
        }
        let verdict =
            filters.judge(&message, &|message, key| self.metadata(message, key), &Effort::unlimited());
        Ok(Ok(verdict.expect("the effort has no limit")))
    }

    /// The event's own field. The message adds the attributes that came out of an envelope.
    fn metadata(&self, message: &Message, key: &str) -> Option<Value> {
        let written = self.fields.get(key).and_then(|value| serde_json::from_str(value.get()).ok());
        if key != "messageAttributes" {
            return written;
        }
        let objects = [written, event::field(message, key)].into_iter().flatten();
        Some(objects.filter_map(|value| value.as_object().cloned()).flatten().collect())
    }
}
