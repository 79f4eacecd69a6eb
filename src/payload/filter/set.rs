//! A mapping's filters, which see each record in the shape of Lambda's event.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use serde::de::{DeserializeSeed, IgnoredAny};
use serde_json::{Map, Value};
use tracing::warn;

use super::paths::Paths;
use super::pattern::Pattern;
use super::{Filter, suits_body};
use crate::Failure;
use crate::handler::Message;
use crate::lambda::event;
use crate::settings::{MappingSettings, SourceSettings, nearest};

const MAX_FILTERS: usize = 20;

pub(crate) struct Filters {
    /// Each pattern, and whether it has matched or been warned of.
    patterns: Vec<(Pattern, AtomicBool)>,
    paths: Paths,
    /// Where the body stands in the event.
    body_key: &'static str,
    seen: AtomicU64,
}

impl Filters {
    pub fn compile(settings: &MappingSettings) -> Result<Self, String> {
        let is_stream = matches!(settings.source, SourceSettings::Stream(_));
        let (body_key, known) =
            if is_stream { ("data", event::STREAM_FIELDS) } else { ("body", event::QUEUE_FIELDS) };
        if settings.filters.len() > MAX_FILTERS {
            return Err(format!("`filters` takes at most {MAX_FILTERS} patterns"));
        }
        let mut patterns = Vec::new();
        for (number, text) in (1..).zip(&settings.filters) {
            let invalid = |problem| format!("filter {number} is invalid: {problem}");
            let Filter(pattern) = Filter::new(text).map_err(|error| invalid(error.0))?;
            // Such a filter could match nothing, and so would delete everything.
            for (key, inner) in Paths::of([&pattern]).0 {
                if key != body_key && !known.contains(&&*key) {
                    let advice = nearest(&key, known.iter().copied().chain([body_key]));
                    return Err(invalid(format!(
                        "a record has no {key:?}. Its own fields go under \"{body_key}\"; otherwise, {advice}"
                    )));
                }
                if is_stream && key == body_key && inner.0.is_empty() {
                    return Err(invalid("on a stream, \"data\" takes an object".into()));
                }
            }
            patterns.push((pattern, AtomicBool::new(false)));
        }
        Ok(Self {
            paths: Paths::of(patterns.iter().map(|(pattern, _)| pattern)),
            patterns,
            body_key,
            seen: AtomicU64::new(0),
        })
    }

    /// Whether the message matches any filter, or there is none.
    pub fn admit(&self, message: &Message) -> Result<bool, Failure> {
        if self.patterns.is_empty() {
            return Ok(true);
        }
        let mut event = Map::new();
        for (key, paths) in &self.paths.0 {
            let value = match key == self.body_key {
                true => Some(read_body(&message.body, paths)?),
                false => event::field(message, key).and_then(|value| paths.deserialize(value).ok()),
            };
            event.extend(value.map(|value| (key.clone(), value)));
        }
        let event = event.into();
        let gate = |key: &str, is_leaf| suits_body(&event, key, is_leaf);

        self.seen.fetch_add(1, Relaxed);
        let mut is_wanted = false;
        for (pattern, is_known_to_match) in &self.patterns {
            if !(is_wanted && is_known_to_match.load(Relaxed)) && pattern.matches(&event, &gate) {
                is_known_to_match.store(true, Relaxed);
                is_wanted = true;
            }
        }
        Ok(is_wanted)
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

fn read_body(body: &[u8], paths: &Paths) -> Result<Value, Failure> {
    let looks_like_json = matches!(body.trim_ascii_start().first(), Some(b'{' | b'['));
    match looks_like_json.then(|| paths.read(body)) {
        Some(Ok(json)) => Ok(json),
        // It is JSON, but past a limit such as 128 levels of nesting. Calling that a mismatch would delete it.
        Some(Err(error)) if serde_json::from_slice::<IgnoredAny>(body).is_ok() => {
            Err(Failure::reject(format!("the filters cannot read the body: {error}")))
        }
        _ => Ok(String::from_utf8_lossy(body).into()),
    }
}
