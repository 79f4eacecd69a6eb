//! A function's events, as `AWS::Lambda::EventSourceMapping` resources.

use serde_json::{Value, json};

use crate::aws::Arn;
use crate::lambda::import::source::ImportedSource;
use crate::lambda::import::template::HINTS;
use crate::source::Registry;
use crate::source::admin::import::ImportResult;
use crate::source::admin::import::fields::{entries, scalar};
use crate::source::admin::import::unknown::{self, Unknowns};

/// The events that make a mapping that no source reads, with their services.
const UNSUPPORTED: [(&str, &str); 2] = [("kafka", "kafka"), ("msk", "kafka")];

/// The one event that serves several services. Its `type` or its ARN says which.
const STREAM: &str = "stream";

/// The framework's other events.
const OTHER_KINDS: &str = "alb alexaSkill alexaSmartHome cloudFront cloudwatchEvent cloudwatchLog cognitoUserPool \
    eventBridge http httpApi iot iotFleetProvisioning s3 schedule sns websocket";

/// The settings that only change their name.
const RENAMED: [(&str, &str); 11] = [
    ("batchSize", "BatchSize"),
    ("batchWindow", "MaximumBatchingWindowInSeconds"),
    ("bisectBatchOnFunctionError", "BisectBatchOnFunctionError"),
    ("enabled", "Enabled"),
    ("maximumBatchingWindow", "MaximumBatchingWindowInSeconds"),
    ("maximumRecordAgeInSeconds", "MaximumRecordAgeInSeconds"),
    ("maximumRetryAttempts", "MaximumRetryAttempts"),
    ("parallelizationFactor", "ParallelizationFactor"),
    ("startingPosition", "StartingPosition"),
    ("startingPositionTimestamp", "StartingPositionTimestamp"),
    ("tumblingWindowInSeconds", "TumblingWindowInSeconds"),
];

pub(super) struct EventReader<'a> {
    /// The function's key under `functions`.
    pub key: &'a str,
    pub target: Value,
    pub consumer_suffix: String,
    pub unknowns: &'a Unknowns,
    pub registry: Registry,
}

impl EventReader<'_> {
    /// `None` for an event that makes no mapping.
    pub fn mapping(&self, event: &Value) -> ImportResult<Option<Value>> {
        let kind_of = |source: &ImportedSource| source.import.template_event().serverless;
        let source = ImportedSource::all(self.registry).find(|source| event.get(kind_of(source)).is_some());
        let supported = source.map(|source| (kind_of(&source), source.import.service()));
        let unsupported = UNSUPPORTED.into_iter().find(|(kind, _)| event.get(kind).is_some());
        let Some((kind, service)) = supported.or(unsupported) else { return Ok(None) };
        if entries(event).count() > 1 {
            return Err(format!(
                "the settings of its `{kind}` event are beside `{kind}`; indent them under it"
            ));
        }
        let settings = &event[kind];
        let arn = settings.get("arn").unwrap_or(settings);
        let mut properties = source.map_or(json!({}), |source| source.import.serverless_defaults());
        properties["FunctionName"] = self.target.clone();
        properties["EventSourceArn"] = source.map_or(Value::Null, |_| arn.clone());
        if kind == STREAM {
            properties["StartingPosition"] = "TRIM_HORIZON".into();
        }
        let given = entries(settings).filter(|(_, value)| !value.is_null() && settings.get("arn").is_some());
        for (key, value) in given {
            if source.is_none_or(|source| source.import.serverless_setting(key, value, &mut properties)) {
                continue;
            }
            let (field, value) = match key.as_str() {
                "arn" | "type" => continue,
                "consumer" if *value == false => continue,
                "consumer" => ("EventSourceArn", self.consumer(arn, value)),
                "maximumConcurrency" => ("ScalingConfig", json!({ "MaximumConcurrency": value })),
                "functionResponseType" => ("FunctionResponseTypes", json!([value])),
                "filterPatterns" => ("FilterCriteria", json!({ "Filters": filters(value) })),
                "destinations" => {
                    let on_failure = value.get("onFailure").unwrap_or(value);
                    let destination = on_failure.get("arn").unwrap_or(on_failure);
                    ("DestinationConfig", json!({ "OnFailure": { "Destination": destination } }))
                }
                key => {
                    (RENAMED.iter().find(|(old, _)| *old == key).map_or(key, |(_, new)| new), value.clone())
                }
            };
            properties[field] = value;
        }
        let stream_type = settings["type"].as_str().filter(|name| !unknown::is_in(name));
        let service = if kind == STREAM { stream_type } else { Some(service) };
        Ok(Some(json!({
            "Type": "AWS::Lambda::EventSourceMapping",
            "Metadata": { HINTS: { "service": service } },
            "Properties": properties,
        })))
    }

    /// The ARN of a fan-out consumer, less the number that ends it.
    fn consumer(&self, stream: &Value, consumer: &Value) -> Value {
        let name = match (consumer, source_label(stream)) {
            (Value::Bool(true), Some(label)) => {
                format!("{}{label}{}Consumer", self.key, self.consumer_suffix)
            }
            (Value::String(arn), _) if arn.contains("/consumer/") => return consumer.clone(),
            _ if consumer.get("Ref").or(consumer.get("Fn::GetAtt")).is_some() => return consumer.clone(),
            _ => self.unknowns.anonymous("the name of the stream's fan-out consumer"),
        };
        json!({ "Fn::Join": ["/consumer/", [stream, name]] })
    }
}

/// A plugin's event may well make a mapping.
pub(super) fn is_the_frameworks(kind: &str) -> bool {
    OTHER_KINDS.split_whitespace().any(|known| known == kind)
}

/// What follows the function's name in the logical ID that the framework gives an event's mapping.
pub(super) fn id_suffix(event: &Value) -> Option<String> {
    let settings = event.get("sqs").or(event.get("stream"))?;
    let arn = settings.get("arn").unwrap_or(settings);
    let (service, label) = match (event.get("sqs"), arn.as_str()) {
        (Some(_), Some(arn)) => ("SQS", arn.rsplit(':').next()?.into()),
        (Some(_), None) => ("SQS", source_label(arn)?),
        (None, text) => (settings["type"].as_str().or_else(|| Arn::service_of(text?))?, source_label(arn)?),
    };
    let word = |text: &str| capitalized(&text.replace(|c: char| !c.is_ascii_alphanumeric(), ""));
    let is_known = !unknown::is_in(service) && !unknown::is_in(&label);
    is_known.then(|| format!("EventSourceMapping{}{}", word(service), word(&label)))
}

pub(super) fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).collect()
}

fn filters(patterns: &Value) -> Value {
    match patterns {
        Value::Array(patterns) => {
            patterns.iter().map(|pattern| json!({ "Pattern": pattern_text(pattern) })).collect()
        }
        other => other.clone(),
    }
}

/// As text, so that the template's reader leaves its nulls in place.
fn pattern_text(pattern: &Value) -> Value {
    if unknown::is_within(pattern) { pattern.clone() } else { pattern.to_string().into() }
}

/// What the framework calls a source in the names that it makes.
fn source_label(arn: &Value) -> Option<String> {
    let text = match entries(arn).next() {
        None => arn.as_str()?.split('/').nth(1)?.into(),
        Some((name, argument)) => match name.as_str() {
            "Fn::GetAtt" => argument.get(0).unwrap_or(argument).as_str()?.split('.').next()?.into(),
            "Fn::Join" => argument[1].as_array()?.last()?.as_str()?.rsplit('/').next()?.into(),
            "Ref" | "Fn::ImportValue" => scalar(argument)?,
            _ => return None,
        },
    };
    Some(text)
}
