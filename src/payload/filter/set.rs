//! A mapping's filters, which see each record in the shape of Lambda's event.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use serde_json::{Map, Value, json};
use tracing::warn;

use super::body_format::BodyFormat;
use super::evaluation::Evaluation;
use super::fit::Fit;
use super::node::{Node, NodeReader};
use super::paths::Paths;
use super::pattern::{FilterPattern, Leaf};
use super::{Effort, Filter};
use crate::config::nearest;
use crate::payload::sns;
use crate::record::Message;
use crate::source::MappingSettings;
use crate::source::event::EventSchema;

const MAX_FILTERS: usize = 20;
/// What it costs to put an attribute in Lambda's shape. An SNS envelope can bring thousands.
const STEPS_AN_ATTRIBUTE: usize = 100;

pub(crate) struct Filters {
    entries: Vec<CompiledFilter>,
    paths: Paths,
    /// Where the body stands in the event.
    body_key: &'static str,
    body_is_record: bool,
    ignores_other_formats: bool,
    seen: AtomicU64,
}

struct CompiledFilter {
    pattern: FilterPattern,
    has_matched: AtomicBool,
    is_warned_of: AtomicBool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum FilterVerdict {
    Match,
    /// A filter would match but for what looks like a slip. The reason quotes no value of the record's.
    NearMiss {
        reason: String,
        /// The slip is in the pattern of a filter that has never matched, which is thus probably wrong.
        blames_filter: bool,
    },
    Mismatch,
}

/// Gives a field of the event other than the body, such as `messageAttributes`.
pub(crate) type Metadata<'a> = &'a dyn Fn(&Message, &str) -> Option<Value>;

impl Filters {
    pub fn compile(settings: &MappingSettings) -> Result<Self, String> {
        Self::new(&settings.filters, settings.source.event_format().schema())
    }

    pub fn new(texts: &[String], schema: &EventSchema) -> Result<Self, String> {
        let &EventSchema { body_key, body_is_record, fields: known, ignores_other_formats, .. } = schema;
        if texts.len() > MAX_FILTERS {
            return Err(format!("`filters` takes at most {MAX_FILTERS} patterns"));
        }
        let mut entries = Vec::new();
        for (number, text) in (1..).zip(texts) {
            let invalid = |problem| format!("filter {number} is invalid: {problem}");
            let Filter { pattern, paths } = Filter::new(text).map_err(|error| invalid(error.0))?;
            // Such a filter could match nothing, and so would delete everything.
            for key in paths.0.iter().flat_map(|branch| &branch.spellings) {
                if key != body_key && !known.contains(&key.as_str()) {
                    let advice = nearest(key, known.iter().copied().chain([body_key]));
                    return Err(invalid(format!(
                        "a record has no {key:?}. Its own fields go under \"{body_key}\"; otherwise, {advice}"
                    )));
                }
            }
            if !schema.filters_text_bodies && paths.find(body_key).is_some_and(|body| body.inner.0.is_empty())
            {
                return Err(invalid(format!("on {}, {body_key:?} takes an object", schema.source_noun)));
            }
            if let Some(leaf) = pattern.find_leaf(&|leaf| misreads_attribute(leaf, schema)) {
                return Err(invalid(format!(
                    r#"a record has no value at {:?}. Test an attribute as in {{"messageAttributes": {{"NAME": {{"stringValue": ["a"]}}}}}}, or by its "binaryValue" or "dataType""#,
                    leaf.path.join(".")
                )));
            }
            entries.push(CompiledFilter { pattern, has_matched: false.into(), is_warned_of: false.into() });
        }
        let paths = Paths::of(entries.iter().map(|entry| &entry.pattern));
        Ok(Self { entries, paths, body_key, body_is_record, ignores_other_formats, seen: AtomicU64::new(0) })
    }

    /// Whether a pattern tests this field of the record.
    #[cfg(feature = "cli")]
    pub fn reads(&self, field: &str) -> bool {
        self.paths.names(field)
    }

    /// With no filter, everything matches. `None` if the effort ran out first.
    pub fn judge(&self, message: &Message, metadata: Metadata<'_>, effort: &Effort) -> Option<FilterVerdict> {
        if self.entries.is_empty() {
            return Some(FilterVerdict::Match);
        }
        let mut verdict = self.try_patterns(message, metadata, effort, None);
        if verdict == FilterVerdict::Mismatch
            && message.envelope.is_none()
            && let Some((other, reason)) = self.delivered_otherwise(message, metadata)
        {
            verdict = self.try_patterns(&other, metadata, effort, Some(reason));
        }
        if effort.is_spent() {
            return None;
        }
        self.seen.fetch_add(1, Relaxed);
        Some(verdict)
    }

    /// As much of the event, and of any SNS envelope, as the patterns name.
    fn read(
        &self,
        message: &Message,
        metadata: Metadata<'_>,
        effort: &Effort,
    ) -> (Node<'_>, Option<Node<'_>>) {
        let reader = NodeReader(effort);
        if self.body_is_record {
            return (reader.body(&message.body, &self.paths), None);
        }
        let mut fields = Vec::new();
        let mut envelope = None;
        for branch in &self.paths.0 {
            let key = branch.spellings[0].as_str();
            let paths = &branch.inner;
            if key == self.body_key {
                fields.push((key.into(), reader.body(&message.body, paths)));
                envelope = reader.envelope(message, paths);
            } else if effort.spend(STEPS_AN_ATTRIBUTE * message.attributes.len())
                && let Some(value) = metadata(message, key)
            {
                fields.push((
                    key.into(),
                    reader.json(&value.to_string(), paths, 0).unwrap_or(Node::Unreadable),
                ));
            }
        }
        (Node::Object(fields), envelope)
    }

    /// A message that is only `supposed` is at best a near miss, for that reason.
    fn try_patterns(
        &self,
        message: &Message,
        metadata: Metadata<'_>,
        effort: &Effort,
        supposed: Option<&str>,
    ) -> FilterVerdict {
        let (event, envelope) = self.read(message, metadata, effort);
        let mut evaluation = Evaluation::new(&event, envelope.as_ref(), effort);
        evaluation.is_supposed = supposed.is_some();
        if self.ignores_other_formats {
            evaluation.lenient_body =
                event.get(self.body_key).map(|body| BodyFormat::of(&message.body, body));
        }

        let mut verdict = FilterVerdict::Mismatch;
        for (number, entry) in (1..).zip(&self.entries) {
            let has_matched = entry.has_matched.load(Relaxed);
            if verdict == FilterVerdict::Match && has_matched {
                continue;
            }
            let (reason, is_in_pattern) = match (evaluation.fit(&entry.pattern), supposed) {
                (Fit::Yes, None) => {
                    entry.has_matched.fetch_or(!effort.is_spent(), Relaxed);
                    verdict = FilterVerdict::Match;
                    continue;
                }
                (Fit::Nearly(slip, path), None) => (
                    format!("filter {number} is a near miss at {:?}: {slip}", path.join(".")),
                    slip.is_in_pattern(),
                ),
                (Fit::Nearly(slip, _), Some(_)) if !slip.is_in_pattern() => continue,
                (Fit::No, _) => continue,
                (_, Some(reason)) => (format!("filter {number} is a near miss: {reason}"), true),
            };
            let blames_filter = is_in_pattern && !has_matched;
            let outweighs = match verdict {
                FilterVerdict::Match => false,
                FilterVerdict::NearMiss { blames_filter: blamed_one, .. } => blames_filter && !blamed_one,
                FilterVerdict::Mismatch => true,
            };
            if outweighs {
                verdict = FilterVerdict::NearMiss { reason, blames_filter };
            }
        }
        verdict
    }

    /// The message as a filter would see it under the other setting of `unwrap`, or of raw delivery.
    fn delivered_otherwise(
        &self,
        message: &Message,
        metadata: Metadata<'_>,
    ) -> Option<(Message, &'static str)> {
        if let Some(opened) = sns::unwrap(message) {
            let reason = "it matches the message inside an SNS envelope, which this mapping does not open";
            return Some((opened.ok()?, reason));
        }
        self.paths.find(self.body_key).filter(|body| body.inner.find("MessageAttributes").is_some())?;
        let Value::Object(attributes) = metadata(message, "messageAttributes")? else { return None };
        let as_sns_writes = |(name, attribute): (String, Value)| {
            let value = attribute.get("stringValue").or(attribute.get("binaryValue"));
            (name, json!({ "Type": attribute["dataType"], "Value": value }))
        };
        let attributes: Map<_, _> = attributes.into_iter().map(as_sns_writes).collect();
        let envelope = json!({ "MessageAttributes": attributes }).to_string();
        let reason =
            "it looks for attributes in an SNS envelope, and the record has them under \"messageAttributes\"";
        Some((Message { envelope: Some(envelope.into()), ..message.clone() }, reason))
    }

    /// Warns once of each filter that has matched none of the records so far.
    pub fn warn_of_unmatched(&self, mapping: &str) {
        let seen = self.seen.load(Relaxed);
        for (filter, entry) in (1..).zip(&self.entries) {
            if seen > 0 && !entry.has_matched.load(Relaxed) && !entry.is_warned_of.swap(true, Relaxed) {
                warn!(
                    mapping,
                    filter,
                    seen,
                    "a filter has matched nothing so far, and records that match no filter are discarded"
                );
            }
        }
    }
}

/// An attribute's name may have dots in it, so only the end of the path is fixed.
fn misreads_attribute(leaf: &Leaf, schema: &EventSchema) -> bool {
    let ends_at_field = leaf.path.len() >= 3 && schema.attribute_fields.contains(&leaf.key.as_str());
    leaf.path[0] == "messageAttributes" && !ends_at_field
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{QueueDetails, SourceDetails};

    const SCHEMA: EventSchema = EventSchema {
        service_noun: "a test",
        source_noun: "a test",
        body_key: "body",
        body_is_record: false,
        filters_text_bodies: true,
        ignores_other_formats: false,
        fields: &[],
        attribute_fields: &[],
        identifier_path: "",
        has_envelopes: false,
        has_pointers: false,
        keeps_filtered_records: false,
    };

    fn judge_briefly(pattern: Value, body: String) -> Option<FilterVerdict> {
        let filters = Filters::new(&[json!({ "body": pattern }).to_string()], &SCHEMA).unwrap();
        let message =
            Message::new("".into(), body.into(), None, SourceDetails::Queue(QueueDetails::default()));
        filters.judge(&message, &|_, _| None, &Effort::brief(message.size()))
    }

    #[test]
    fn a_brokers_pattern_is_ignored_for_a_body_of_another_format() {
        let matches = |pattern: &str, body: &'static [u8], ignores_other_formats| {
            let schema = EventSchema { ignores_other_formats, ..SCHEMA };
            let filters = Filters::new(&[format!(r#"{{"body": {pattern}}}"#)], &schema).unwrap();
            let source = SourceDetails::Queue(QueueDetails::default());
            let message = Message::new("".into(), body.into(), None, source);
            filters.judge(&message, &|_, _| None, &Effort::unlimited()) == Some(FilterVerdict::Match)
        };
        let (json, text) = (r#"{"a": [1]}"#, r#"["a"]"#);
        for (pattern, body) in [
            (json, &b"b"[..]),
            (json, br#"{"a": "#),
            (json, b"\xff"),
            (text, br#"{"a": 1}"#),
            (text, b"\xff"),
        ] {
            assert!(matches(pattern, body, true) && !matches(pattern, body, false), "{pattern} {body:?}");
        }
        assert!(matches(json, br#"{"a": 1}"#, true) && !matches(json, br#"{"a": 2}"#, true));
        assert!(matches(text, b"a", true) && !matches(text, b"b", true));
    }

    /// Only the last line has a `gift`.
    fn lines() -> String {
        format!(
            r#"{{"lines":[{}{{"gift":1}}]}}"#,
            r#"{"sku":"0123456789abcdef0123456789","count":1},"#.repeat(5000)
        )
    }

    #[test]
    fn absence_in_a_long_list_takes_steps_in_proportion_to_its_length() {
        let absent = json!({ "gift": [{ "exists": false }] });
        for pattern in [absent.clone(), json!({ "$or": [absent, { "count": [2] }] })] {
            assert_eq!(judge_briefly(json!({ "lines": pattern }), lines()), Some(FilterVerdict::Mismatch));
        }
    }

    #[test]
    fn a_brief_effort_gives_up_on_a_large_pattern_with_a_large_record() {
        let many = |matcher: Value| vec![matcher; 100];
        let long_text = json!({ "text": "a".repeat(100_000) }).to_string();
        let nested = format!(r#"{{"text":{}{long_text}{}}}"#, "[".repeat(100), "]".repeat(100));
        for (pattern, body) in [
            (json!({ "lines": { "$or": many(json!({ "count": [2] })) } }), lines()),
            (json!({ "text": many(json!({ "wildcard": "*ab*" })) }), long_text.clone()),
            (json!({ "text": many(json!({ "equals-ignore-case": "b" })) }), long_text),
            (json!({ "text": [1] }), nested),
        ] {
            assert_eq!(judge_briefly(pattern, body), None);
        }
    }
}
