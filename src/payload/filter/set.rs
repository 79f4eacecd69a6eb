//! A mapping's filters, which see each record in the shape of Lambda's event.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use serde_json::{Map, Value, json};
use tracing::warn;

use super::fit::Fit;
use super::node::{Node, Reader};
use super::paths::Paths;
use super::pattern::Pattern;
use super::trial::Trial;
use super::{Effort, Filter, envelope};
use crate::handler::Message;
use crate::lambda::event;
use crate::payload::sns;
use crate::settings::{MappingSettings, SourceSettings, nearest};

const MAX_FILTERS: usize = 20;
/// What it costs to put an attribute in Lambda's shape. An SNS envelope can bring thousands.
const STEPS_AN_ATTRIBUTE: usize = 100;

pub(crate) struct Filters {
    /// Each pattern, and whether it has matched or been warned of.
    patterns: Vec<(Pattern, AtomicBool)>,
    paths: Paths,
    /// Where the body stands in the event.
    body_key: &'static str,
    names_envelope: bool,
    seen: AtomicU64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Verdict {
    Match,
    /// A filter would match but for what looks like a slip. The reason quotes no value of the record's.
    NearMiss(String),
    Mismatch,
}

/// Gives a field of the event other than the body, such as `messageAttributes`.
pub(crate) type Metadata<'a> = &'a dyn Fn(&Message, &str) -> Option<Value>;

impl Filters {
    pub fn compile(settings: &MappingSettings) -> Result<Self, String> {
        Self::new(&settings.filters, matches!(settings.source, SourceSettings::Stream(_)))
    }

    pub fn new(texts: &[String], is_stream: bool) -> Result<Self, String> {
        let (body_key, known) =
            if is_stream { ("data", event::STREAM_FIELDS) } else { ("body", event::QUEUE_FIELDS) };
        if texts.len() > MAX_FILTERS {
            return Err(format!("`filters` takes at most {MAX_FILTERS} patterns"));
        }
        let mut patterns = Vec::new();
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
            if is_stream && paths.find(body_key).is_some_and(|data| data.inner.0.is_empty()) {
                return Err(invalid("on a stream, \"data\" takes an object".into()));
            }
            patterns.push((pattern, AtomicBool::new(false)));
        }
        let paths = Paths::of(patterns.iter().map(|(pattern, _)| pattern));
        let names_envelope = paths.find(body_key).is_some_and(|body| envelope::is_named_in(&body.inner));
        Ok(Self { patterns, paths, body_key, names_envelope, seen: AtomicU64::new(0) })
    }

    /// With no filter, everything matches. `None` if the effort ran out first.
    pub fn judge(&self, message: &Message, metadata: Metadata<'_>, effort: &Effort) -> Option<Verdict> {
        if self.patterns.is_empty() {
            return Some(Verdict::Match);
        }
        let mut verdict = self.try_patterns(message, metadata, effort, true);
        if verdict == Verdict::Mismatch
            && message.envelope.is_none()
            && let Some((other, reason)) = self.delivered_otherwise(message, metadata)
            && self.try_patterns(&other, metadata, effort, false) == Verdict::Match
        {
            verdict = Verdict::NearMiss(reason.into());
        }
        if effort.is_spent() {
            return None;
        }
        self.seen.fetch_add(1, Relaxed);
        Some(verdict)
    }

    /// `counts` is false for a message that is only supposed.
    fn try_patterns(
        &self,
        message: &Message,
        metadata: Metadata<'_>,
        effort: &Effort,
        counts: bool,
    ) -> Verdict {
        let (reader, mut fields, mut envelope) = (Reader(effort), Vec::new(), None);
        for branch in &self.paths.0 {
            let (key, paths) = (branch.spellings[0].as_str(), &branch.inner);
            if key == self.body_key {
                fields.push((key.into(), reader.body(&message.body, paths)));
                let wrapped = message.envelope.as_ref().filter(|_| self.names_envelope);
                envelope = wrapped.map(|wrapped| reader.body(wrapped, paths));
            } else if effort.spend(STEPS_AN_ATTRIBUTE * message.attributes.len())
                && let Some(value) = metadata(message, key)
            {
                fields.push((
                    key.into(),
                    reader.json(&value.to_string(), paths, 0).unwrap_or(Node::Unreadable),
                ));
            }
        }
        let event = Node::Object(fields);
        let trial = Trial::new(&event, envelope.as_ref(), effort);

        let (mut is_wanted, mut near_miss) = (false, None);
        for (number, (pattern, is_known_to_match)) in (1..).zip(&self.patterns) {
            if is_wanted && is_known_to_match.load(Relaxed) {
                continue;
            }
            match trial.fit(pattern) {
                Fit::Yes => {
                    is_wanted = true;
                    is_known_to_match.fetch_or(counts && !effort.is_spent(), Relaxed);
                }
                Fit::Nearly(slip, path) => near_miss = near_miss.or(Some((number, slip, path))),
                Fit::No => {}
            }
        }
        match near_miss {
            _ if is_wanted => Verdict::Match,
            Some((number, slip, path)) => {
                Verdict::NearMiss(format!("filter {number} is a near miss at {:?}: {slip}", path.join(".")))
            }
            None => Verdict::Mismatch,
        }
    }

    /// The message as a filter would see it under the other setting of `unwrap`, or of raw delivery.
    fn delivered_otherwise(
        &self,
        message: &Message,
        metadata: Metadata<'_>,
    ) -> Option<(Message, &'static str)> {
        if let Some(opened) = sns::unwrap(message) {
            let reason = "a filter is a near miss: it matches the message inside an SNS envelope, which this mapping does not open";
            return Some((opened.ok()?, reason));
        }
        self.paths.find(self.body_key).filter(|body| body.inner.names("MessageAttributes"))?;
        let Value::Object(attributes) = metadata(message, "messageAttributes")? else { return None };
        let as_sns_writes = |(name, attribute): (String, Value)| {
            let value = attribute.get("stringValue").or(attribute.get("binaryValue"));
            (name, json!({ "Type": attribute["dataType"], "Value": value }))
        };
        let attributes: Map<_, _> = attributes.into_iter().map(as_sns_writes).collect();
        let envelope = json!({ "MessageAttributes": attributes }).to_string();
        let reason = "a filter is a near miss: it looks for attributes in an SNS envelope, and the record has them under \"messageAttributes\"";
        Some((Message { envelope: Some(envelope.into()), ..message.clone() }, reason))
    }

    /// Warns once of each filter that has matched none of the records so far.
    pub fn warn_of_unmatched(&self, mapping: &str) {
        let seen = self.seen.load(Relaxed);
        for (filter, (_, is_known)) in (1..).zip(&self.patterns) {
            if seen > 0 && !is_known.swap(true, Relaxed) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{QueueDetails, SourceDetails};

    fn judge_briefly(pattern: Value, body: String) -> Option<Verdict> {
        let filters = Filters::new(&[json!({ "body": pattern }).to_string()], false).unwrap();
        let message =
            Message::new("".into(), body.into(), None, SourceDetails::Queue(QueueDetails::default()));
        filters.judge(&message, &event::field, &Effort::brief(message.size()))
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
            assert_eq!(judge_briefly(json!({ "lines": pattern }), lines()), Some(Verdict::Mismatch));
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
