//! The records that the handler has started and that are not finished, as an operator sees them.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::backlog::KeySlot;
use super::job::Job;
use crate::source::Partition;

/// A key is blocked once one record has held it for this long, unless that is an ordinary time for a call.
pub(super) const BLOCKED_AFTER: Duration = Duration::from_secs(60);

/// A running call, or a record that has run and is not finished. From
/// [`MappingHandle::in_flight`](crate::MappingHandle::in_flight).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InFlightRecord {
    /// The record's id. Where ids can repeat, as on a broker, `#` and a checksum of the body follow it.
    pub id: String,
    /// Its ordering key, such as a FIFO group or a partition key.
    pub key: Option<String>,
    /// What it is doing.
    pub state: InFlightState,
    /// Whether it has held its key for a minute or more, other than in a first call of ordinary length.
    pub is_blocked: bool,
    /// The time since its first call began, retries included.
    #[serde(rename = "age_seconds", with = "seconds")]
    pub age: Duration,
    /// The attempt that is running, or that is next.
    pub attempt: u32,
    /// Why it last failed in this worker, cut to 256 bytes.
    pub last_error: Option<String>,
    /// The size of its call, or between calls that of a batch which failed as a whole. Otherwise 0. Above 1,
    /// any of those records may be the one at fault.
    pub records: usize,
    /// The records of its key that wait in this worker. More may wait in the source.
    pub behind: usize,
}

/// What an [`InFlightRecord`] is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum InFlightState {
    /// It is in a handler call.
    Running,
    /// It waits to run again.
    Retrying,
    /// It waits because its handler asked for that.
    Postponed,
    /// It waits for its dead letter to be accepted.
    DeadLettering,
}

mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(time.as_millis() as f64 / 1e3)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// What an operator calls a record.
#[derive(Clone)]
pub(super) struct RecordName {
    id: Arc<str>,
    /// Only where the id alone may not tell the record from others.
    body: Option<Bytes>,
}

impl RecordName {
    pub fn of(job: &Job) -> Self {
        let message = &job.message;
        let id = if message.has_made_up_id() { "no-id".into() } else { Arc::clone(&message.id) };
        Self { id, body: (!message.has_unique_id()).then(|| message.body.clone()) }
    }

    /// The same in every worker, and on every delivery.
    pub fn text(&self) -> String {
        match &self.body {
            Some(body) => format!("{}#{:016x}", self.id, FxBuildHasher.hash_one(body)),
            None => self.id.to_string(),
        }
    }

    pub fn is(&self, text: &str) -> bool {
        text.starts_with(&*self.id) && text == self.text()
    }
}

/// An [`InFlightRecord`] that costs no copy of its texts.
#[derive(Clone)]
pub(super) struct Unfinished {
    pub name: RecordName,
    pub key: Option<Arc<str>>,
    /// Valid only while the record holds its key in this worker.
    pub key_slot: Option<KeySlot>,
    pub partition: Partition,
    pub state: InFlightState,
    pub since: Instant,
    pub blocked_after: Duration,
    pub attempt: u32,
    pub last_error: Option<Arc<str>>,
    pub records: usize,
}

impl Unfinished {
    pub fn new(job: &Job, state: InFlightState) -> Self {
        Self {
            name: RecordName::of(job),
            key: job.key().cloned(),
            key_slot: job.key_slot,
            partition: job.partition,
            state,
            since: job.first_started_at.unwrap_or(job.arrived_at),
            blocked_after: BLOCKED_AFTER,
            attempt: job.attempt,
            last_error: job.last_error.clone(),
            records: job.failed_among,
        }
    }

    pub fn is_blocked(&self, now: Instant) -> bool {
        self.key.is_some() && now - self.since >= self.blocked_after
    }

    pub fn to_record(&self, now: Instant, behind: usize) -> InFlightRecord {
        InFlightRecord {
            id: self.name.text(),
            key: self.key.as_deref().map(str::to_owned),
            state: self.state,
            is_blocked: self.is_blocked(now),
            age: now - self.since,
            attempt: self.attempt,
            last_error: self.last_error.as_deref().map(str::to_owned),
            records: self.records,
            behind,
        }
    }
}

/// A mapping's unfinished records at one moment.
#[derive(Debug, Default)]
pub(crate) struct Census {
    /// As many as were asked for: the blocked first, and then the oldest.
    pub records: Vec<InFlightRecord>,
    #[cfg_attr(not(feature = "dynamodb"), expect(dead_code))]
    pub total: usize,
    pub blocked_keys: usize,
}
