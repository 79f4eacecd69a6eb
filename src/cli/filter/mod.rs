//! `filter test`

mod judge;
mod kind;
mod patterns;
mod report;
mod sample;
mod shapes;

use std::fmt;
use std::path::{Path, PathBuf};

use judge::Judge;
use kind::RecordKind;
use report::SampleResult;
use sample::Sample;
use shapes::{Reading, Shape};

use super::output::warn;
use super::resources::{self, ConfigArgs};
use super::{CommandResult, Output, config_error, read_text};
use crate::payload::Filters;
use crate::record::Error;
use crate::source::{MappingSettings, Registry};

/// A reply of Kinesis has at most 10 MiB of data, and Lambda's event 6 MiB.
const MAX_FILE_SIZE: u64 = 64 << 20;

#[derive(clap::Subcommand)]
pub(super) enum FilterCommand {
    /// Say what a worker would do with each record. Exit 0 if all match, 1 if not, and 2 if a file is invalid
    Test(FilterTestArgs),
}

#[derive(clap::Args)]
pub(super) struct FilterTestArgs {
    /// A pattern or Lambda's FilterCriteria, or a file with one. It takes the place of the mapping's filters
    #[arg(long, value_name = "FILE")]
    pattern: Option<PathBuf>,
    /// The worker's settings file. Without --pattern, or with --mapping, the default is POLLWRIGHT_CONFIG
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The mapping, if the settings file has several
    #[arg(long, value_name = "NAME")]
    mapping: Option<String>,
    /// A file with Lambda's event, the output of `receive-message` or `get-records`, records, or bodies
    #[arg(long, value_name = "FILE")]
    event: PathBuf,
    /// What the event file holds, if that is not evident
    #[arg(long = "as", value_name = "WHAT")]
    reading: Option<Reading>,
    /// Leave an SNS envelope unopened, as for a Lambda function or with `unwrap = false`
    #[arg(long)]
    no_unwrap: bool,
}

pub(super) fn run(
    FilterCommand::Test(arguments): FilterCommand,
    registry: Registry,
    out: Output,
) -> CommandResult {
    let mapping = arguments.mapping(registry)?;
    let mapping = mapping.as_ref();
    let patterns = arguments.patterns(mapping)?;
    let compile = |kind: RecordKind| Filters::new(&patterns, kind.schema());
    let expected = match mapping {
        Some(mapping) => Some(RecordKind::of(registry, mapping).ok_or_else(|| {
            config_error(format!(
                "`filter test` reads only the records of {}",
                RecordKind::service_names(registry)
            ))
        })?),
        None => {
            let mut fitting = RecordKind::all(registry).filter(|&kind| compile(kind).is_ok());
            fitting.next().filter(|first| fitting.all(|other| other.body_key() == first.body_key()))
        }
    };

    let text = read(&arguments.event)?;
    let shapes = shapes::find(registry, &text, arguments.reading, expected);
    let shapes = shapes.map_err(|problem| invalid(&arguments.event, problem))?;
    let kind = match (expected, &shapes[0]) {
        // Several sources have their bodies under one key, so a pattern alone may suit any of them.
        (_, &Shape::Record(kind, _)) if mapping.is_none() && compile(kind).is_ok() => kind,
        (Some(kind), _) | (None, &Shape::Record(kind, _)) => kind,
        (None, Shape::Body(_)) => RecordKind::usual(registry),
    };
    let judge = |unwraps| {
        // A mapping's own filters were checked with its file.
        let bad_pattern = |problem| invalid(arguments.pattern.as_deref().unwrap_or(Path::new("")), problem);
        Ok::<_, Error>(Judge {
            filters: compile(kind).map_err(bad_pattern)?,
            schema: kind.schema(),
            unwraps,
            mapping,
        })
    };
    let opens_envelopes = mapping.is_none_or(|mapping| mapping.unwrap && !mapping.command_is_handler());
    let worker = judge(opens_envelopes && !arguments.no_unwrap)?;
    // A pattern alone does not say whether a function or a Rust handler is behind it.
    let function = (mapping.is_none() && worker.unwraps).then(|| judge(false)).transpose()?;

    let arn = mapping.and_then(source_arn);
    let mut lines = Vec::new();
    let mut has_attributes = false;
    for (number, shape) in (1..).zip(shapes) {
        let bad_record = |problem| invalid(&arguments.event, format!("record {number}: {problem}"));
        for sample in Sample::read(shape, kind, arn).map_err(bad_record)? {
            let verdict = worker.verdict(&sample).map_err(bad_record)?;
            let as_function = function.as_ref().and_then(|function| function.verdict(&sample).ok());
            has_attributes |= !sample.message.attributes.is_empty();
            lines.push(SampleResult::new(number, &sample, verdict, as_function));
        }
    }
    let all_match = report::print(&lines, out)?;
    if !all_match && !has_attributes && worker.filters.reads("messageAttributes") {
        warn(
            "note: a filter tests message attributes, and the file has none outside an SNS envelope; \
             `receive-message` shows them only with `--message-attribute-names All`",
        );
    }
    Ok(all_match)
}

/// A record's `eventSourceARN`, if the settings tell it.
fn source_arn(mapping: &MappingSettings) -> Option<&str> {
    let has_source_arn = mapping.source.admin()?.samples()?.has_source_arn();
    Some(&*mapping.address).filter(|address| has_source_arn && address.starts_with("arn:"))
}

impl FilterTestArgs {
    fn mapping(&self, registry: Registry) -> Result<Option<MappingSettings>, Error> {
        let needs_config = self.pattern.is_none() || self.mapping.is_some();
        let default = std::env::var_os("POLLWRIGHT_CONFIG").filter(|_| needs_config);
        let Some(config) = self.config.clone().or(default.map(PathBuf::from)) else {
            return match (&self.mapping, needs_config) {
                (Some(_), _) => Err(config_error("--mapping needs --config")),
                (None, true) => Err(config_error("give the filters with --config or --pattern")),
                (None, false) => Ok(None),
            };
        };
        let mappings =
            resources::named(ConfigArgs { config }.read_all(registry)?.1, self.mapping.as_deref())?;
        resources::only(mappings).map(Some)
    }

    fn patterns(&self, mapping: Option<&MappingSettings>) -> Result<Vec<String>, Error> {
        if let Some(path) = &self.pattern {
            return patterns::read(&read(path)?).map_err(|problem| invalid(path, problem));
        }
        let filters = mapping.map(|mapping| mapping.filters.clone()).unwrap_or_default();
        if filters.is_empty() {
            warn("note: the mapping has no filters, so every record matches");
        }
        Ok(filters)
    }
}

/// The file's text, or the argument itself if that is JSON, as `dlq --filter` takes it.
fn read(path: &Path) -> Result<String, Error> {
    if let Some(json) =
        path.to_str().filter(|text| text.trim_start().starts_with(['{', '[']) && !path.exists())
    {
        return Ok(json.into());
    }
    if path.metadata().is_ok_and(|file| file.len() > MAX_FILE_SIZE) {
        return Err(invalid(path, "it is over 64 MiB, the limit for a sample"));
    }
    read_text(path)
}

fn invalid(path: &Path, problem: impl fmt::Display) -> Error {
    config_error(format!("{}: {problem}", path.display()))
}
