//! `send`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::delivery::BulkSend;
use super::dlq::is_exported_letter;
use super::input::{self, InputLocation, InputProblem, InputValue};
use super::output::{shell_word, warn};
use super::targets::{TargetArgs, Targets};
use super::{CommandResult, Output, config_error, not_blank, resources};
use crate::aws::Arn;
use crate::payload::json;
use crate::record::{Error, Outgoing};
use crate::sender::Sender;
use crate::source::Registry;
use crate::source::admin::TargetName;

#[derive(clap::Args)]
pub(super) struct SendArgs {
    /// A queue's name, URL or ARN, a topic's or a stream's ARN, or with --config the name of a broker's queue
    #[arg(value_parser = not_blank)]
    target: String,
    /// Bodies to send as they are. With none, JSON values are read: one a line, or indented
    #[arg(value_parser = not_blank)]
    bodies: Vec<String>,
    /// Send the bodies even if they look like the names of files
    #[arg(long, requires = "bodies")]
    literal: bool,
    /// The target is a stream's name
    #[arg(long)]
    stream: bool,
    /// The target is a DynamoDB table's name, and each body is an item to put
    #[arg(long, conflicts_with = "stream")]
    table: bool,
    /// The target is an SNS topic's name
    #[arg(long, conflicts_with_all = ["stream", "table"])]
    topic: bool,
    #[command(flatten)]
    settings: TargetArgs,
    /// Read the values from this file instead of standard input
    #[arg(long, conflicts_with = "bodies")]
    file: Option<PathBuf>,
    /// Send each element of an array as a message, instead of the array as one
    #[arg(long, conflicts_with = "bodies")]
    split: bool,
    /// The group or partition key of every message
    #[arg(long, visible_alias = "group", value_parser = not_blank)]
    key: Option<String>,
    /// Take each message's key from this field of its JSON
    #[arg(long, value_name = "FIELD", conflicts_with = "key", value_parser = not_blank)]
    key_field: Option<String>,
    /// Delay the messages, as in 30s
    #[arg(long, value_parser = crate::config::parse_duration)]
    delay: Option<Duration>,
    /// The subject of every message, for a topic
    #[arg(long, value_parser = not_blank)]
    subject: Option<String>,
    /// Add an attribute
    #[arg(long, value_name = "NAME=VALUE", value_parser = attribute)]
    attribute: Vec<(String, String)>,
    /// Put bodies over 256 KiB in this bucket, and send a pointer
    #[arg(long, value_name = "BUCKET", value_parser = not_blank)]
    payload_bucket: Option<String>,
}

fn attribute(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    match (not_blank(name), not_blank(value)) {
        (Ok(name), Ok(value)) => Ok((name, value)),
        _ => Err("its name or its value is blank; is a shell variable unset?"),
    }
}

pub(super) async fn run(arguments: SendArgs, registry: Registry, out: Output) -> CommandResult {
    let mut names = BTreeSet::new();
    if let Some((name, _)) = arguments.attribute.iter().find(|(name, _)| !names.insert(name)) {
        return Err(config_error(format!("the attribute {name} is given twice")).into());
    }
    if let Some((body, file)) = arguments.bodies.iter().find_map(|body| Some((body, file_meant_by(body)?)))
        && !arguments.literal
    {
        return Err(config_error(format!(
            "nothing was sent, because {body:?} looks like a file; write `--file {}` to send what it holds, or add \
             --literal to send that very text",
            shell_word(file)
        ))
        .into());
    }
    let source_key = arguments.stream.then_some("stream").or(arguments.table.then_some("table"));
    let target = TargetName { address: &arguments.target, source_key };
    let targets = Targets::new(&arguments.settings, registry)?;
    let may_be_stream = source_key.is_none() && !arguments.topic && !arguments.target.contains(':');
    let found = if arguments.topic || Arn::service_of(&arguments.target) == Some("sns") {
        Sender::topic(&resources::environment().await, &arguments.target).await
    } else {
        targets.sender(target).await
    };
    let mut sender = found.map_err(|error| match error {
        Error::Aws(text) if may_be_stream && text.message().contains("does not exist") => Error::aws(
            format!("{text}; if it is a stream, add --stream; if a table, --table; if a topic, --topic"),
        ),
        other => other,
    })?;
    if let Some(bucket) = &arguments.payload_bucket {
        let native = if arguments.topic { None } else { targets.native(&arguments.target)? };
        if native.is_some_and(|queue| queue.mapping.payload_bucket.is_none()) {
            return Err(config_error(
                "this queue's mapping has no `payload_bucket`, so it follows no pointer",
            )
            .into());
        }
        sender = sender.offload_to(bucket)?;
    }
    let text = if arguments.bodies.is_empty() { input::read(arguments.path())? } else { String::new() };
    // Each flaw may cost a reading of all that follows it, and the first is enough to refuse the input.
    if let Some(item) =
        arguments.items(&text).map_while(Result::ok).find(|item| is_exported_letter(item.text))
    {
        return Err(config_error(format!(
            "nothing was sent, because {} is from `dlq export`, which wraps each body; `pollwright dlq import {}` \
             returns the dead letters to their origin, and takes --to for another target",
            item.place,
            shell_word(&arguments.path().to_string_lossy())
        ))
        .into());
    }

    let rules = sender.rules().await;
    let check = |(place, message)| rules.check(&message).map_err(|problem| (place, problem));
    input::refuse_any(arguments.messages(&text).filter_map(|message| message.and_then(check).err()))?;

    // In a task, as the sender's calls are. Otherwise each reply would have to wake the main thread.
    let sending = tokio::spawn(async move {
        let mut sending = BulkSend::new();
        sending.send(&sender, arguments.messages(&text).flatten()).await;
        let is_one_array = text.trim_start().starts_with('[') && input::values(&text).nth(1).is_none();
        if is_one_array && !arguments.split {
            warn("the array is one message; --split makes a message of each element");
        }
        sending
    });
    sending.await?.finish(out)
}

/// The file, if a body is written as curl, the AWS CLI or most commands name one.
fn file_meant_by(body: &str) -> Option<&str> {
    let path = body.strip_prefix('@').unwrap_or(body);
    let is_file = path == "-" || Path::new(path).metadata().is_ok_and(|found| !found.is_dir());
    body.strip_prefix("file://").or(body.strip_prefix("fileb://")).or(is_file.then_some(path))
}

impl SendArgs {
    fn path(&self) -> &Path {
        self.file.as_deref().unwrap_or(Path::new("-"))
    }

    fn messages<'a>(
        &'a self,
        text: &'a str,
    ) -> impl Iterator<Item = Result<(InputLocation, Outgoing), InputProblem>> {
        self.items(text).map(|item| self.message(item?))
    }

    fn items<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Result<InputValue<'a>, InputProblem>> {
        let bodies = (1..)
            .zip(&self.bodies)
            .map(|(number, text)| InputValue { place: InputLocation::Argument(number), text });
        let values = input::values(text).flat_map(|value| match value {
            Ok(item) if self.split => item.split().into_iter().map(Ok).collect(),
            other => vec![other],
        });
        bodies.map(Ok).chain(values)
    }

    fn message(&self, item: InputValue) -> Result<(InputLocation, Outgoing), InputProblem> {
        let key = match &self.key_field {
            Some(field) => Some(key_in(item.text, field).map_err(|problem| (item.place, problem))?),
            None => self.key.clone(),
        };
        let mut message =
            Outgoing { key, subject: self.subject.clone(), ..Outgoing::new(item.text.to_owned()) };
        for (name, value) in &self.attribute {
            message = message.attribute(name, value.as_str());
        }
        Ok((item.place, message.delay(self.delay.unwrap_or_default())))
    }
}

/// A number is taken as it is written, since rounding a long one would merge keys.
fn key_in(text: &str, field: &str) -> Result<String, String> {
    let [value] = json::pick(text, [field]).unwrap_or_default();
    let value = value.unwrap_or_default();
    if value.starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
        return Ok(value.into());
    }
    let hint = if text.starts_with('[') {
        "; it is an array, whose elements --split would send"
    } else if field.contains('.') {
        "; --key-field takes the name of a top-level field, and not a path"
    } else {
        ""
    };
    serde_json::from_str(value).map_err(|_| format!("it has no text or number in the field {field:?}{hint}"))
}
