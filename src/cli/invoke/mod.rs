//! `invoke`

mod transform;

use std::path::PathBuf;

use serde_json::{Value, json};

use super::output::warn;
use super::resources::{self, ConfigArgs};
use super::{CommandResult, Output, config_error, read_text};
use crate::lambda::LambdaFunction;
use crate::lambda::process::{Host, Purpose, SampleInvocation};
use crate::sinks::transform::{MAX_EVENT_BYTES, TransformRules, transformed};
use crate::source::Registry;
use transform::TrialSink;

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("input").required(true))]
pub(super) struct InvokeArgs {
    #[command(flatten)]
    config: ConfigArgs,
    /// The mapping, if the file has several
    #[arg(long, value_name = "NAME")]
    mapping: Option<String>,
    /// A file with a whole event of the mapping's source (of Firehose, for a transform), or - for standard input
    #[arg(group = "input")]
    event: Option<PathBuf>,
    /// Make an event with a record of this body. Repeat it for a batch
    #[arg(long, value_name = "TEXT", group = "input", allow_hyphen_values = true)]
    body: Vec<String>,
}

pub(super) async fn run(arguments: InvokeArgs, registry: Registry, out: Output) -> CommandResult {
    let mappings = resources::named(arguments.config.read_all(registry)?.1, arguments.mapping.as_deref())?;
    let mapping = resources::only(mappings)?;
    let is_transform = mapping.sink.is_some();
    if is_transform && !mapping.has_command() {
        let message =
            "`invoke` tries a function, and this mapping has a `sink` with no `command` in front of it";
        return Err(mapping.config_error("sink", message).into());
    }
    super::functions::need_command(&mapping)?;
    let host = Host::new(Purpose::Invoke, std::slice::from_ref(&mapping)).await?;
    let invocation = match &arguments.event {
        None => SampleInvocation::of_bodies(mapping, arguments.body),
        Some(file) => {
            let text = read_text(if file == "-" { "/dev/stdin".as_ref() } else { file })?;
            let read =
                if is_transform { SampleInvocation::of_firehose_event } else { SampleInvocation::of_event };
            read(mapping, text).map_err(|problem| {
                config_error(format!("{}: {problem}; for a record's body, use --body", file.display()))
            })?
        }
    };
    let sink = TrialSink::default();
    let findings = match is_transform {
        true => {
            let rules = TransformRules { most_event_bytes: MAX_EVENT_BYTES, ..TransformRules::USUAL };
            invocation.run(&host, |function| transformed(function, rules, sink.clone())).await?
        }
        false => invocation.run(&host, LambdaFunction).await?,
    };
    host.processes_ended().await;
    let text = findings.response.as_deref().map(String::from_utf8_lossy);
    if out.json {
        let response = text.map(|text| serde_json::from_str(&text).unwrap_or(Value::from(text)));
        let failures: Value =
            findings.failures.iter().map(|(id, reason)| json!({ "id": id, "reason": reason })).collect();
        let mut report = json!({ "response": response, "failures": failures });
        if is_transform {
            report["records"] = sink.to_json();
        }
        out.say(&report, "")?;
    } else {
        // A transform's response is base64, so what it means for the sink is shown instead.
        let shown = if is_transform { sink.bodies() } else { text.into_iter().map(String::from).collect() };
        shown.iter().flat_map(|text| text.lines()).try_for_each(|line| out.say(&Value::Null, line))?;
        findings.failures.iter().for_each(|(id, reason)| warn(format!("failed: {id}: {reason}")));
    }
    Ok(findings.failures.is_empty())
}
