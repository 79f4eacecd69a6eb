//! `send`

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use super::output::{inert, progress};
use super::{Outcome, Output, mistake, resources};
use crate::{Error, Outgoing, Sender};

const MAX_LINE: usize = 16 << 20;
/// Lines are read and sent this many, or this many bytes, at a time.
const CHUNK: (usize, usize) = (1000, 8 << 20);
/// The summary lists this many unsent lines. Standard error has them all.
const MAX_LISTED: usize = 1000;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A queue's name, URL or ARN, or a stream's ARN
    target: String,
    /// Bodies to send as they are. With none, JSON Lines are read
    bodies: Vec<String>,
    /// The target is a stream's name
    #[arg(long)]
    stream: bool,
    /// Read JSON Lines from this file instead of standard input
    #[arg(long, conflicts_with = "bodies")]
    file: Option<PathBuf>,
    /// The group or partition key of every message
    #[arg(long, visible_alias = "group")]
    key: Option<String>,
    /// Take each message's key from this field of its JSON
    #[arg(long, value_name = "FIELD", conflicts_with = "key")]
    key_field: Option<String>,
    /// Keep the messages hidden at first, as in 30s
    #[arg(long, value_parser = crate::settings::parse_duration)]
    delay: Option<Duration>,
    /// Add an attribute
    #[arg(long, value_name = "NAME=VALUE", value_parser = attribute)]
    attribute: Vec<(String, String)>,
    /// Put bodies over 256 KiB in this bucket, and send a pointer
    #[arg(long, value_name = "BUCKET")]
    payload_bucket: Option<String>,
}

fn attribute(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

pub(super) async fn sender(target: &str, is_stream: bool) -> Result<Sender, Error> {
    let config = resources::environment().await;
    if is_stream || target.contains(":kinesis:") {
        Sender::stream(&config, target).await
    } else {
        Sender::queue(&config, target).await
    }
}

type Line = std::io::Result<Result<String, String>>;

pub(super) async fn run(arguments: Arguments, out: Output) -> Outcome {
    let (lines, unit): (Box<dyn Iterator<Item = Line>>, _) = match &arguments.file {
        _ if !arguments.bodies.is_empty() => {
            (Box::new(arguments.bodies.iter().map(|body| Ok(Ok(body.clone())))), "argument")
        }
        Some(path) => {
            let file = std::fs::File::open(path)
                .map_err(|error| mistake(format!("cannot read {}: {error}", path.display())))?;
            (Box::new(json_lines(file)), "line")
        }
        None => (Box::new(json_lines(std::io::stdin())), "line"),
    };
    let mut sender = sender(&arguments.target, arguments.stream).await?;
    if let Some(bucket) = &arguments.payload_bucket {
        sender = sender.offload_to(bucket)?;
    }

    let (bar, mut lines) = (progress(None), (1..).zip(lines).peekable());
    let (mut unsent, mut listed, mut failed_keys, mut has_given_up) = (0, Vec::new(), HashSet::new(), false);
    while lines.peek().is_some() {
        let (mut chunk, mut failures, mut bytes) = (Vec::new(), Vec::new(), 0);
        while let Some((number, line)) =
            lines.next_if(|_| chunk.len() + failures.len() < CHUNK.0 && bytes < CHUNK.1)
        {
            match line?.and_then(|body| arguments.message(body)) {
                Ok(None) => {}
                Ok(Some(_)) if has_given_up => {
                    failures.push((number, "sending had stopped, as nothing got through".into()))
                }
                Ok(Some(message)) if message.key.as_ref().is_some_and(|key| failed_keys.contains(key)) => {
                    failures.push((number, "an earlier message of its key was not sent".into()));
                }
                Ok(Some(message)) => {
                    bytes += message.body.len();
                    chunk.push((number, message));
                }
                Err(problem) => failures.push((number, problem)),
            }
        }
        let refused = sender
            .send_all(chunk.iter().map(|(_, message)| message.clone()))
            .await
            .err()
            .map(|error| error.unsent)
            .unwrap_or_default();
        bar.inc((chunk.len() - refused.len()) as u64);
        has_given_up |= chunk.len() > 100 && refused.len() == chunk.len();
        failed_keys.extend(
            refused
                .iter()
                .filter(|_| sender.is_ordered())
                .filter_map(|&(index, _)| chunk[index].1.key.clone()),
        );
        failures.extend(refused.into_iter().map(|(index, reason)| (chunk[index].0, reason)));
        failures.sort();
        for (number, reason) in failures {
            bar.suspend(|| eprintln!("{unit} {number} was not sent: {}", inert(&reason)));
            listed.extend((unsent < MAX_LISTED).then(|| json!({ unit: number, "reason": reason })));
            unsent += 1;
        }
    }
    bar.finish_and_clear();
    let sent = bar.position();
    out.say(
        &json!({ "sent": sent, "not_sent": unsent, "failures": listed }),
        format!("{sent} sent, {unsent} not sent"),
    )?;
    Ok(unsent == 0)
}

fn json_lines(input: impl Read) -> impl Iterator<Item = Line> {
    let mut input = BufReader::new(
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input),
    );
    let mut next = move || {
        let mut line = Vec::new();
        if (&mut input).take(MAX_LINE as u64).read_until(b'\n', &mut line)? == MAX_LINE
            && !line.ends_with(b"\n")
        {
            return input.skip_until(b'\n').map(|_| Some(Err("it is over the limit of 16 MiB".into())));
        }
        Ok((!line.is_empty()).then(|| {
            let text = std::str::from_utf8(&line).map_err(|_| "it is not UTF-8")?.trim();
            match serde_json::from_str::<serde::de::IgnoredAny>(text) {
                Err(error) if !text.is_empty() => {
                    Err(format!("it is not JSON, at column {}", error.column()))
                }
                _ => Ok(text.to_owned()),
            }
        }))
    };
    std::iter::from_fn(move || next().transpose())
}

impl Arguments {
    /// `None` for a blank line.
    fn message(&self, body: String) -> Result<Option<Outgoing>, String> {
        if body.is_empty() && self.bodies.is_empty() {
            return Ok(None);
        }
        let key_in = |field: &String| match serde_json::from_str::<Value>(&body)
            .ok()
            .and_then(|json| json.get(field).cloned())
        {
            Some(Value::String(key)) => Ok(key),
            Some(Value::Number(key)) => Ok(key.to_string()),
            _ => Err(format!("it has no text or number in the field {field:?}")),
        };
        let key = self.key_field.as_ref().map(key_in).transpose()?.or(self.key.clone());
        let message = Outgoing { key, ..Outgoing::new(body).delay(self.delay.unwrap_or_default()) };
        Ok(Some(
            self.attribute
                .iter()
                .fold(message, |message, (name, value)| message.attribute(name, value.as_str())),
        ))
    }
}
