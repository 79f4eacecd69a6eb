//! The keys that describe the queue or the stream, and how it is read.

use std::str::FromStr;

use serde_json::Value;

use super::draft::Draft;
use crate::aws::{Arn, QueueAddress, StreamAddress};
use crate::config::is_plain_name;
use crate::dead_letter::Destination;
use crate::lambda::import::fields::{Fields, Maybe, is_blank};
use crate::lambda::import::join::Pair;
use crate::lambda::import::{Fallible, unknown};
use crate::payload::Filters;
use crate::sources::kinesis::StreamSettings;
use crate::sources::{QUEUE_EVENTS, STREAM_EVENTS};

/// These are carried over, describe the mapping's state, or ask for what always holds here.
const HANDLED: &str = "BatchSize BisectBatchOnFunctionError DestinationConfig Enabled EventSourceArn \
    EventSourceMappingArn FilterCriteria FilterCriteriaError FunctionArn FunctionName FunctionResponseTypes \
    LastModified LastProcessingResult MaximumBatchingWindowInSeconds MaximumRecordAgeInSeconds MaximumRetryAttempts \
    ParallelizationFactor ResponseMetadata ScalingConfig StartingPosition StartingPositionTimestamp State \
    StateTransitionReason Tags TumblingWindowInSeconds UUID";

const SWITCH_OVER: &str = "to switch this stream over without a gap: disable the Lambda mapping, take the time at which it \
    stopped less its last IteratorAge and a minute, and make that the `starting_position`. The overlap runs twice";

const MOST_ATTEMPTS: i64 = 10_000;

/// Returns whether the source is a queue.
pub(super) fn write(draft: &mut Draft, pair: &Pair, consumer: &str) -> Fallible<bool> {
    let fields = &pair.mapping.fields;
    let arn = fields.text("EventSourceArn")?.ok_or("it has no EventSourceArn")?;
    let is_queue = pair.mapping.likely_service() == "sqs";
    if is_queue {
        let queue = address::<QueueAddress>(draft, &arn, "EventSourceArn")?;
        draft.text("queue", &queue);
        draft.text("backoff", "visibility_timeout");
    } else {
        stream(draft, fields, &arn, consumer)?;
        stream_failures(draft, fields)?;
    }
    let size = fields.number("BatchSize", 1..=10_000)?;
    draft.maybe("batch_size", size.unwrap_or(Maybe::Known(if is_queue { 10 } else { 100 })));
    draft.seconds("batching_window", fields.number("MaximumBatchingWindowInSeconds", 0..=900)?);
    filters(draft, fields, is_queue)?;
    responses(draft, fields)?;
    // Lambda counts every failure, and holds no retry back in an outage.
    draft.plain("breaker", false);

    let is_handled = |field: &str| HANDLED.split_whitespace().any(|handled| handled == field);
    for (field, _) in fields.0.iter().filter(|(field, value)| !is_handled(field) && !is_blank(value)) {
        draft.note(format!("{field} is not carried over: it has no counterpart"));
    }
    Ok(is_queue)
}

/// A stack's own queue or stream is in the worker's account and region, where its name is enough.
fn address<T: FromStr>(draft: &mut Draft, arn: &str, field: &str) -> Fallible<String> {
    let address = match Arn::parse(arn) {
        Some(Arn { region, account, resource, .. }) if account == draft.unknowns().account() => {
            let region = if unknown::is_in(region) { "its own region" } else { region };
            draft.note(format!(
                "{field} is written as a name; run the worker in the stack's account, and in {region}"
            ));
            resource.strip_prefix("stream/").unwrap_or(resource)
        }
        _ => arn,
    };
    if !unknown::is_in(address) && address.parse::<T>().is_err() {
        return Err(format!("{field} is not the ARN of a queue or a stream"));
    }
    Ok(address.into())
}

fn stream(draft: &mut Draft, fields: &Fields, arn: &str, consumer: &str) -> Fallible<()> {
    let (stream, fan_out) = match arn.split_once("/consumer/") {
        Some((stream, consumer)) => (stream, consumer.split(':').next()),
        None => (arn, None),
    };
    let stream = address::<StreamAddress>(draft, stream, "EventSourceArn")?;
    draft.text("stream", &stream);
    let consumer = fan_out.unwrap_or(consumer);
    if !unknown::is_in(consumer) && (!is_plain_name(consumer) || consumer.len() > 128) {
        return Err("the consumer's name is not valid".into());
    }
    draft.text("consumer", consumer);
    // The deployment templates set this variable, and let a task use no other table.
    let default = StreamSettings::default().lease_table;
    draft.text("lease_table", &draft.unknowns().exact("LEASE_TABLE", Some(&default), "the lease table"));
    if fan_out.is_some() {
        draft.plain("fan_out", true);
    }
    draft.text("starting_position", &starting_position(fields)?);
    draft.note(SWITCH_OVER);
    let factor = fields.number("ParallelizationFactor", 1..=100)?.filter(|factor| *factor != Maybe::Known(1));
    let window = fields.number("TumblingWindowInSeconds", 0..=900)?;
    if let (Some(Maybe::Known(_)), Some(Maybe::Known(1..))) = (&factor, &window) {
        return Err("a tumbling window needs a ParallelizationFactor of 1".into());
    }
    if let Some(factor) = factor {
        draft.maybe("parallelism", factor);
    }
    draft.seconds("tumbling_window", window);
    Ok(())
}

fn starting_position(fields: &Fields) -> Fallible<String> {
    let position = fields.text("StartingPosition")?.unwrap_or_default().to_lowercase();
    if ["latest", "trim_horizon"].contains(&&*position) || unknown::is_in(&position) {
        return Ok(position);
    }
    let time = fields.text("StartingPositionTimestamp")?.unwrap_or_default();
    if unknown::is_in(&time) {
        return Ok(time);
    }
    let time = match time.parse::<f64>() {
        Ok(seconds) if seconds.is_finite() => jiff::Timestamp::from_second(seconds as i64),
        _ => time.parse(),
    };
    time.map(|time| time.to_string()).map_err(|_| {
        "a stream's StartingPosition must be LATEST, TRIM_HORIZON, or AT_TIMESTAMP with a StartingPositionTimestamp \
         in epoch seconds or with its UTC offset"
            .into()
    })
}

fn stream_failures(draft: &mut Draft, fields: &Fields) -> Fallible<()> {
    let limit = |field, most| {
        Ok::<_, String>(fields.number(field, -1..=most)?.filter(|limit| *limit != Maybe::Known(-1)))
    };
    let retries = limit("MaximumRetryAttempts", MOST_ATTEMPTS)?;
    let age = limit("MaximumRecordAgeInSeconds", 365 * 24 * 60 * 60)?;
    let Some(destination) = dead_letter(draft, fields)? else {
        for (field, limit) in [("MaximumRetryAttempts", retries), ("MaximumRecordAgeInSeconds", age)] {
            if limit.is_some() {
                draft.note(format!(
                    "{field} is not carried over: no record is discarded here, so it needs a `dead_letter`"
                ));
            }
        }
        return Ok(());
    };
    draft.text("dead_letter", &destination);
    draft.note(
        "dead letters carry the record itself, in another format than Lambda's; update whatever reads them",
    );
    // With no limit on retries, Lambda repeated a failing batch for ever, and halving it repeats less.
    match fields.switch("BisectBatchOnFunctionError")?.unwrap_or(Maybe::Known(false)) {
        Maybe::Known(true) => {}
        _ if retries.is_none() => {}
        bisect => draft.maybe("bisect", bisect),
    }
    match retries {
        None if age.is_none() => draft.text("on_exhausted", "hold"),
        None => draft.plain("max_attempts", MOST_ATTEMPTS),
        Some(Maybe::Known(retries)) => draft.plain("max_attempts", (retries + 1).min(MOST_ATTEMPTS)),
        Some(Maybe::Unknown(text)) => {
            let unknown = draft.unknown(format!("one more than {}", draft.unknowns().meaning(&text)));
            draft.text("max_attempts", &unknown);
        }
    }
    draft.seconds("max_record_age", age);
    Ok(())
}

fn dead_letter(draft: &mut Draft, fields: &Fields) -> Fallible<Option<String>> {
    let Some(arn) = fields.text("DestinationConfig.OnFailure.Destination")? else { return Ok(None) };
    let destination = match Arn::parse(&arn) {
        Some(Arn { service: "s3", resource: bucket, .. }) if !bucket.contains(':') => {
            format!("s3://{bucket}")
        }
        _ if Arn::service_of(&arn).is_some_and(|service| service != "sqs") => {
            draft.note("DestinationConfig is not carried over: its destination is no queue or bucket");
            return Ok(None);
        }
        _ => arn,
    };
    address::<Destination>(draft, &destination, "the failure destination").map(Some)
}

fn filters(draft: &mut Draft, fields: &Fields, is_queue: bool) -> Fallible<()> {
    let filters = match fields.list("FilterCriteria.Filters")? {
        Maybe::Known(filters) => filters,
        Maybe::Unknown(text) => {
            draft
                .doubts
                .push(format!("its filters are {}; add them as `filters`", draft.unknowns().meaning(&text)));
            return Ok(());
        }
    };
    let mut patterns = Vec::new();
    for filter in filters {
        patterns.push(match filter.get("Pattern").unwrap_or(filter) {
            // An unknown could be a number or a list, so no place in the JSON can be kept for it.
            pattern @ Value::Object(_) if unknown::is_within(pattern) => {
                draft.unknown("the whole pattern as JSON, since part of it is unknown")
            }
            Value::String(pattern) => pattern.trim().into(),
            pattern if filter.get("Pattern").is_some() => pattern.to_string(),
            _ => return Err("a filter has no Pattern".into()),
        });
    }
    if patterns.is_empty() {
        return Ok(());
    }
    let known: Vec<_> = patterns.iter().filter(|pattern| !unknown::is_in(pattern)).cloned().collect();
    let format = if is_queue { QUEUE_EVENTS } else { STREAM_EVENTS };
    if let Err(problem) = Filters::new(&known, format.schema()) {
        draft.lacks(format!("the worker will refuse its filters: {problem}"));
    }
    draft.list("filters", &patterns);
    draft.filters = patterns;
    Ok(())
}

fn responses(draft: &mut Draft, fields: &Fields) -> Fallible<()> {
    let is_report = |kind: &Value| {
        kind.as_str().is_some_and(|kind| kind.trim().eq_ignore_ascii_case("ReportBatchItemFailures"))
    };
    let reports = match fields.list("FunctionResponseTypes")? {
        Maybe::Known(kinds) if kinds.iter().any(is_report) => Maybe::Known(true),
        Maybe::Known(kinds) if kinds.iter().all(is_blank) => Maybe::Known(false),
        Maybe::Known(kinds) if !kinds.iter().any(unknown::is_within) => {
            return Err("FunctionResponseTypes takes only ReportBatchItemFailures".into());
        }
        _ => Maybe::Unknown(draft.unknown("true if the mapping has ReportBatchItemFailures, or else false")),
    };
    draft.maybe("report_batch_item_failures", reports);
    Ok(())
}
