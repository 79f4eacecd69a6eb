//! The keys that describe the queue or the stream, and how it is read.

use serde_json::Value;

use crate::lambda::import::join::Pair;
use crate::lambda::import::source::ImportedSource;
use crate::payload::Filters;
use crate::source::admin::import::draft::Draft;
use crate::source::admin::import::fields::{LambdaFields, Maybe, is_blank};
use crate::source::admin::import::{ImportResult, unknown};
use crate::source::event::EventSchema;

/// These are carried over, describe the mapping's state, or ask for what always holds here.
const HANDLED: &str = "BatchSize BisectBatchOnFunctionError DestinationConfig Enabled EventSourceArn \
    EventSourceMappingArn FilterCriteria FilterCriteriaError FunctionArn FunctionName FunctionResponseTypes \
    LastModified LastProcessingResult MaximumBatchingWindowInSeconds MaximumRecordAgeInSeconds MaximumRetryAttempts \
    ParallelizationFactor ResponseMetadata ScalingConfig StartingPosition StartingPositionTimestamp State \
    StateTransitionReason Tags TumblingWindowInSeconds UUID";

pub(super) fn write(
    draft: &mut Draft,
    source: ImportedSource,
    pair: &Pair,
    consumer: &str,
) -> ImportResult<()> {
    let fields = &pair.mapping.fields;
    let arn = fields.text("EventSourceArn")?.ok_or("it has no EventSourceArn")?;
    source.import.write(draft, fields, &arn, consumer)?;
    let size = fields.number("BatchSize", 1..=10_000)?;
    draft.maybe("batch_size", size.unwrap_or(Maybe::Known(source.import.default_batch_size())));
    match (fields.number("MaximumBatchingWindowInSeconds", 0..=900)?, source.import.default_batching_window())
    {
        (None, Some(window)) => draft.text("batching_window", window),
        (seconds, _) => draft.seconds("batching_window", seconds),
    }
    filters(draft, fields, source.schema)?;
    responses(draft, fields)?;
    // Lambda counts every failure, and holds no retry back in an outage.
    draft.plain("breaker", false);

    let is_handled = |field: &str| {
        HANDLED
            .split_whitespace()
            .chain(source.import.own_fields().iter().copied())
            .any(|handled| handled == field)
    };
    for (field, _) in fields.0.iter().filter(|(field, value)| !is_handled(field) && !is_blank(value)) {
        draft.note(format!("{field} is not carried over: it has no counterpart"));
    }
    Ok(())
}

fn filters(draft: &mut Draft, fields: &LambdaFields, schema: &EventSchema) -> ImportResult<()> {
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
    if let Err(problem) = Filters::new(&known, schema) {
        draft.lacks(format!("the worker will refuse its filters: {problem}"));
    }
    draft.list("filters", &patterns);
    draft.filters = patterns;
    Ok(())
}

fn responses(draft: &mut Draft, fields: &LambdaFields) -> ImportResult<()> {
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
