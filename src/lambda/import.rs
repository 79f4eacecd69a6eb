//! From Lambda's description of its event source mappings to a settings file that behaves alike.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

/// These describe the mapping's state, or ask for what always holds here.
const NOT_NEEDED: [&str; 9] = [
    "UUID",
    "EventSourceMappingArn",
    "LastModified",
    "LastProcessingResult",
    "StateTransitionReason",
    "FunctionResponseTypes",
    "BisectBatchOnFunctionError",
    "ResponseMetadata",
    "Tags",
];

const WHOLE_NUMBERS: [&str; 7] = [
    "/BatchSize",
    "/MaximumBatchingWindowInSeconds",
    "/MaximumRecordAgeInSeconds",
    "/MaximumRetryAttempts",
    "/ParallelizationFactor",
    "/ScalingConfig/MaximumConcurrency",
    "/TumblingWindowInSeconds",
];

const SWITCH_OVER: &str = "to switch this stream over without a gap: disable the Lambda mapping, take the time at which it \
    stopped less its last IteratorAge and a minute, and make that the `starting_position`. The overlap runs twice";

#[derive(Default)]
pub(crate) struct Imported {
    pub toml: String,
    /// What was not carried over, and what to do by hand.
    pub notes: Vec<String>,
    pub skipped: usize,
}

pub(crate) fn import(json: &Value, command: &[String]) -> Result<Imported, String> {
    let mappings = json.get("EventSourceMappings").unwrap_or(json);
    let mappings = mappings.as_array().map_or(std::slice::from_ref(mappings), Vec::as_slice);
    let (mut imported, mut names) = (Imported::default(), BTreeSet::new());
    if json.get("NextToken").or(json.get("NextMarker")).is_some_and(Value::is_string) {
        imported.notes.push("this is one page of a longer list".into());
    }
    for mapping in mappings {
        let mapping = with_whole_numbers(mapping.clone())?;
        let fields = mapping
            .as_object()
            .filter(|fields| fields.contains_key("FunctionArn") || fields.contains_key("EventSourceArn"));
        let mut fields = fields.ok_or("expected the output of `aws lambda get-event-source-mapping` or `list-event-source-mappings`")?.clone();
        fields.retain(|_, value| {
            !(value.is_null() || *value == "" || value.as_array().is_some_and(Vec::is_empty))
        });
        let mut draft = Draft { fields, lines: String::new(), notes: Vec::new() };
        let (arn, function) =
            (draft.text("EventSourceArn").unwrap_or_default(), draft.text("FunctionArn").unwrap_or_default());
        // Each alias reads a stream for itself. No function's name has a dot, so none can clash.
        let parts: Vec<&str> = function.split(':').skip(6).filter(|&part| part != "$LATEST").collect();
        let function = &if parts.is_empty() { "function".into() } else { parts.join(".") };
        let name = (1..)
            .map(|n| if n == 1 { function.to_owned() } else { format!("{function}-{n}") })
            .find(|name| names.insert(name.clone()));
        let name = name.unwrap_or_default();
        draft.set("name", &*name);
        draft.set("command", command.iter().map(|word| literal(word)).collect::<Vec<_>>());
        match arn.split(':').nth(2) {
            Some("sqs") => draft.queue(&arn),
            Some("kinesis") => draft.stream(&arn, function)?,
            _ => {
                imported.notes.push(format!(
                    "{name}: skipped, since only SQS and Kinesis are supported, and its source is {arn:?}"
                ));
                imported.skipped += 1;
                continue;
            }
        }
        draft.shared();
        let comments: String =
            draft.notes.iter().map(|note| format!("# {}\n", note.replace(char::is_control, " "))).collect();
        imported.toml += &format!("{comments}[[mapping]]\n{}\n", draft.lines);
        imported.notes.extend(draft.notes.iter().map(|note| format!("{name}: {note}")));
    }
    Ok(imported)
}

/// Other tools write 2 as `2.0` or `"2"`, which must not pass for a field that is not set.
fn with_whole_numbers(mut mapping: Value) -> Result<Value, String> {
    for path in WHOLE_NUMBERS {
        let Some(value) = mapping.pointer_mut(path).filter(|value| !value.is_null()) else { continue };
        let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        let whole = number.filter(|number| number.fract() == 0.0);
        *value =
            (whole.ok_or_else(|| format!("{} is {value}, not a whole number", &path[1..]))? as i64).into();
    }
    Ok(mapping)
}

/// In a settings file, `${` would read the environment.
fn literal(text: &str) -> String {
    text.replace("${", "$${")
}

/// Each field is taken out as it is carried over, so that what is left can be named.
struct Draft {
    fields: Map<String, Value>,
    lines: String,
    notes: Vec<String>,
}

impl Draft {
    fn take(&mut self, field: &str) -> Value {
        self.fields.remove(field).unwrap_or_default()
    }

    fn text(&mut self, field: &str) -> Option<String> {
        self.take(field).as_str().map(str::to_owned)
    }

    fn set(&mut self, key: &str, value: impl Into<toml::Value>) {
        self.lines += &format!("{key} = {}\n", value.into());
    }

    fn seconds(&mut self, field: &str, key: &str) {
        if let Some(seconds @ 1..) = self.take(field).as_i64() {
            self.set(key, format!("{seconds}s"));
        }
    }

    fn queue(&mut self, arn: &str) {
        self.set("queue", literal(arn));
        match self.take("ScalingConfig")["MaximumConcurrency"].as_i64() {
            Some(most) => self.set("concurrency", most),
            None => self.notes.push("Lambda scaled this queue by itself; set `concurrency`, which is per worker, and 10 by default".into()),
        }
    }

    fn stream(&mut self, arn: &str, function: &str) -> Result<(), String> {
        let (stream, fan_out) = arn
            .split_once("/consumer/")
            .map_or((arn, None), |(stream, consumer)| (stream, consumer.split(':').next()));
        self.set("stream", literal(stream));
        self.set("consumer", literal(fan_out.unwrap_or(function)));
        if fan_out.is_some() {
            self.set("fan_out", true);
        }
        let time = match self.take("StartingPositionTimestamp") {
            Value::Number(seconds) => seconds
                .as_f64()
                .and_then(|seconds| jiff::Timestamp::from_second(seconds as i64).ok())
                .map(|time| time.to_string()),
            other => other.as_str().map(literal),
        };
        let position = self.text("StartingPosition").unwrap_or_default().trim().to_lowercase();
        let is_named = ["latest", "trim_horizon"].contains(&&*position);
        let position = time.or(is_named.then_some(position)).ok_or(
            "a stream's StartingPosition must be LATEST, TRIM_HORIZON, or AT_TIMESTAMP with a StartingPositionTimestamp",
        )?;
        self.set("starting_position", position);
        self.notes.push(SWITCH_OVER.into());
        if let Some(factor @ 2..) = self.take("ParallelizationFactor").as_i64() {
            self.set("parallelism", factor);
        }
        self.seconds("TumblingWindowInSeconds", "tumbling_window");
        self.stream_failures();
        Ok(())
    }

    fn stream_failures(&mut self) {
        let destination = self.take("DestinationConfig")["OnFailure"]["Destination"]
            .as_str()
            .map(literal)
            .unwrap_or_default();
        let is_limited =
            |field| self.fields.get(field).and_then(Value::as_i64).is_some_and(|limit| limit >= 0);
        let (limits_retries, limits_age) =
            (is_limited("MaximumRetryAttempts"), is_limited("MaximumRecordAgeInSeconds"));
        let retries = self.take("MaximumRetryAttempts").as_i64().filter(|_| limits_retries);
        match destination.split(':').collect::<Vec<_>>()[..] {
            [_, _, "sqs", ..] => self.set("dead_letter", &*destination),
            [_, _, "s3", _, _, bucket] => self.set("dead_letter", format!("s3://{bucket}")),
            ref other => {
                if other.len() > 1 {
                    self.notes.push(format!(
                        "DestinationConfig is not carried over: {destination} is no queue or bucket"
                    ));
                }
                for (field, _) in
                    [("MaximumRetryAttempts", limits_retries), ("MaximumRecordAgeInSeconds", limits_age)]
                        .iter()
                        .filter(|(_, is_set)| *is_set)
                {
                    self.notes.push(format!("{field} is not carried over: no record is discarded here, so it needs a `dead_letter`"));
                }
                return drop(self.take("MaximumRecordAgeInSeconds"));
            }
        }
        self.notes.push("dead letters carry the record itself, in another format than Lambda's; update whatever reads them".into());
        self.seconds("MaximumRecordAgeInSeconds", "max_record_age");
        match retries {
            None if !limits_age => self.set("on_exhausted", "hold"),
            _ => self.set("max_attempts", retries.map_or(10_000, |retries| retries.min(9_999) + 1)),
        }
    }

    fn shared(&mut self) {
        if self.text("State").is_some_and(|state| state.starts_with("Disabl")) {
            self.set("enabled", false);
            self.notes
                .push("it is disabled in Lambda, and so here; remove `enabled = false` to run it".into());
        }
        if let Some(size) = self.take("BatchSize").as_i64() {
            self.set("batch_size", size);
        }
        self.seconds("MaximumBatchingWindowInSeconds", "batching_window");
        let criteria = self.take("FilterCriteria");
        let filters: Vec<_> = criteria["Filters"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|filter| filter["Pattern"].as_str().map(literal))
            .collect();
        if !filters.is_empty() {
            self.set("filters", filters);
        } else if self.fields.contains_key("KMSKeyArn") {
            self.notes.push("its filters are encrypted, and a list leaves them out; import it from `get-event-source-mapping`".into());
        }
        let left = self.fields.iter().filter(|(field, value)| {
            !NOT_NEEDED.contains(&field.as_str()) && value.as_object().is_none_or(|fields| !fields.is_empty())
        });
        self.notes
            .extend(left.map(|(field, _)| format!("{field} is not carried over: it has no counterpart")));
    }
}
