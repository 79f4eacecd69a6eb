//! A function's response, read as Lambda reads it.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::Value;

use crate::{Binary, Failure, Outcomes, Record, SourceDetails};

pub(super) struct Response(Value);

impl Response {
    pub fn read(json: &[u8]) -> Result<Self, Failure> {
        let json = crate::payload::without_bom(json);
        let json = if json.trim_ascii().is_empty() { b"null" } else { json };
        serde_json::from_slice(json).map(Self).map_err(|_| malformed("is not JSON"))
    }

    /// Whatever has no list of failures is a success, since most functions return something of their own.
    fn failures(&self) -> Result<HashSet<&str>, Failure> {
        let entries = match (&self.0, &self.0["batchItemFailures"]) {
            (Value::Array(entries), _)
                if entries.iter().any(|entry| entry.get("itemIdentifier").is_some()) =>
            {
                return Err(malformed("lists failures outside `batchItemFailures`"));
            }
            (_, Value::Null) => &[][..],
            (_, list) => {
                list.as_array().ok_or_else(|| malformed("has a `batchItemFailures` that is no list"))?
            }
        };
        entries
            .iter()
            .map(|entry| {
                entry["itemIdentifier"]
                    .as_str()
                    .ok_or_else(|| malformed("lists a failure with no `itemIdentifier`"))
            })
            .collect()
    }

    pub fn outcomes(&self, records: &[Record<Binary>]) -> Result<Outcomes, Failure> {
        let (failures, mut outcomes) = (self.failures()?, Outcomes::all_ok());
        if failures.is_empty() {
            return Ok(outcomes);
        }
        if !failures.is_subset(&records.iter().map(identifier).collect()) {
            return Err(malformed("lists a failure that is not in its batch"));
        }
        let is_listed = |record: &&Record<Binary>| failures.contains(identifier(record));
        let failed = || Err(Failure::retry("the function listed this record as failed"));
        // A function that stops at its first failure lists the rest, or on a stream just leaves them.
        // They may never have run, so they go again and spend nothing.
        let untried = || Err(Failure::postponed(Duration::ZERO, "a record before it failed"));
        let rest = &records[records.iter().position(|record| is_listed(&record)).unwrap_or(0)..];
        match rest[0].source() {
            SourceDetails::Queue(_) if rest[0].ordering_key().is_none() => {
                rest.iter().filter(is_listed).for_each(|record| outcomes.set(record, failed()))
            }
            SourceDetails::Queue(_) => {
                rest.iter().filter(is_listed).for_each(|record| outcomes.set(record, untried()))
            }
            // The records of an aggregate share one number, so only halving can find the one at fault.
            SourceDetails::Stream(_) if rest.get(1).map(identifier) == Some(identifier(&rest[0])) => {
                return failed().map(Outcomes::from);
            }
            SourceDetails::Stream(_) => rest.iter().for_each(|record| outcomes.set(record, untried())),
        }
        outcomes.set(&rest[0], failed());
        Ok(outcomes)
    }

    pub fn into_state(mut self) -> Result<Value, Failure> {
        self.0
            .get_mut("state")
            .map(Value::take)
            .filter(Value::is_object)
            .ok_or_else(|| malformed("has no `state`"))
    }
}

fn identifier(record: &Record<Binary>) -> &str {
    match record.source() {
        SourceDetails::Queue(_) => record.id(),
        SourceDetails::Stream(stream) => &stream.sequence_number,
    }
}

fn malformed(what: &str) -> Failure {
    Failure::retry(format!("the function's response {what}"))
}
