//! What SAM adds to CloudFormation: `Globals`, and a function's `Events`.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::intrinsics::{Resolver, intrinsic};
use crate::lambda::import::found::{Found, FoundMapping, FunctionId, MappingOrigin};
use crate::lambda::import::source::ImportedSource;
use crate::source::admin::import::fields::{LambdaFields, entries, is_blank, scalar};
use crate::source::admin::import::{ImportResult, unknown};

/// The types of event that make a mapping that no source reads, each with its service and the property that has
/// its ARN.
const UNSUPPORTED: [(&str, &str, &str); 3] =
    [("MSK", "kafka", "Stream"), ("SelfManagedKafka", "kafka", "Stream"), ("DocumentDB", "rds", "Cluster")];

/// Maps are merged and lists are joined. Anything else, an intrinsic function too, is replaced.
pub(super) fn with_globals(global: &Value, own: &Value) -> Value {
    // A macro runs before SAM and adds to its map, so it stays in the merged one.
    let is_map = |value| intrinsic(value).is_none_or(|(name, _)| name == "Fn::Transform");
    match (global, own) {
        (Value::Object(globals), Value::Object(owns)) if is_map(global) && is_map(own) => {
            let mut merged = globals.clone();
            for (key, value) in owns {
                merged.insert(key.clone(), with_globals(&global[key], value));
            }
            merged.into()
        }
        (Value::Array(globals), Value::Array(owns)) => [&globals[..], owns].concat().into(),
        (_, Value::Null) => global.clone(),
        _ => own.clone(),
    }
}

/// Returns notes on the function's other events.
pub(super) fn read_events(
    resolver: &Resolver,
    id: &str,
    function: &LambdaFields,
    target: &FunctionId,
    doubts: &[String],
    found: &mut Found,
) -> ImportResult<Vec<String>> {
    let Some(events) = function.0.get("Events").filter(|events| !events.is_null()) else {
        return Ok(Vec::new());
    };
    if unknown::text_of(events).is_some() {
        found.report.lacks(format!("{id}: skipped, since its events are unknown"));
    } else if !events.is_object() {
        return Err("Events is not a map".into());
    }
    let mut others = BTreeSet::new();
    for (name, event) in entries(events) {
        let logical_id = format!("{id}{name}");
        let Some(kind) = event["Type"].as_str().filter(|kind| !unknown::is_in(kind)) else {
            found
                .report
                .lacks(format!("{logical_id}: skipped, since the event's Type is missing or unknown"));
            continue;
        };
        let properties = &event["Properties"];
        let supported = ImportedSource::all(resolver.context.registry).map(|source| {
            let event = source.import.template_event();
            (event.sam_type, source.import.service(), event.sam_property)
        });
        let source = supported.chain(UNSUPPORTED).find(|(known, ..)| known.eq_ignore_ascii_case(kind.trim()));
        let subscription = &properties["SqsSubscription"];
        let (service, mut fields, source) = match source {
            Some((_, service, source)) => {
                (service, properties.as_object().cloned().unwrap_or_default(), source)
            }
            None if kind == "SNS"
                && !is_blank(subscription)
                && scalar(subscription).is_none_or(|text| text != "false") =>
            {
                ("sqs", subscribed_queue(resolver, &logical_id, subscription), "QueueArn")
            }
            None => {
                others.insert(kind);
                continue;
            }
        };
        let arn = fields.remove(source).or(unknown::text_of(properties).map(Into::into));
        fields.insert("EventSourceArn".into(), arn.unwrap_or_default());
        let mut doubts = doubts.to_vec();
        if unknown::text_of(properties).is_some() {
            doubts.push("the event's properties are unknown; add them".into());
        }
        let origin = MappingOrigin::Template { logical_id, service: Some(service.into()) };
        found.mappings.push(FoundMapping::new(target.clone(), LambdaFields(fields), origin, doubts));
    }
    let others = Vec::from_iter(others).join(", ");
    Ok((!others.is_empty())
        .then(|| format!("its other events stay with Lambda: {others}"))
        .into_iter()
        .collect())
}

/// `SqsSubscription` describes a queue, or is `true` to have SAM make one.
fn subscribed_queue(resolver: &Resolver, logical_id: &str, subscription: &Value) -> Map<String, Value> {
    let kept =
        entries(subscription).filter(|(key, _)| ["QueueArn", "BatchSize", "Enabled"].contains(&key.as_str()));
    let mut fields: Map<String, Value> = kept.map(|(key, value)| (key.clone(), value.clone())).collect();
    if !subscription.is_object() {
        let name = resolver.generated_name(&format!("{logical_id}Queue"));
        fields.insert("QueueArn".into(), resolver.arn("sqs", &name).into());
    }
    fields
}
