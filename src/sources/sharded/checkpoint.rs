//! How far a shard has been handled, in the form that is stored.
//!
//! Each key is handled in order, so what is unfinished of a key is all its records from some point
//! on. A checkpoint is therefore one position, and the few keys that lag behind it. A stuck key takes
//! one entry however many of its records wait, where a list of finished ranges would grow with each.
//! When many keys lag, [`Runs`] says the same in less room.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::runs::Runs;

/// A place in a shard. It is stored as `SEQUENCE`, or as `SEQUENCE/SUB_SEQUENCE` inside an aggregate.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct ShardPosition {
    pub sequence: Arc<str>,
    /// `None` is the whole record, and so comes after each of its sub-records.
    pub sub_sequence: Option<u32>,
}

impl ShardPosition {
    /// The place of a record of the stream, with all that is inside it.
    pub fn whole(sequence: &Arc<str>) -> Self {
        Self { sequence: Arc::clone(sequence), sub_sequence: None }
    }
}

impl Ord for ShardPosition {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |position: &Self| (position.sub_sequence.is_none(), position.sub_sequence);
        compare_sequences(&self.sequence, &other.sequence).then_with(|| rank(self).cmp(&rank(other)))
    }
}

/// Sequence numbers outgrow every integer type, so they are compared as text. A service may pad them with zeros.
fn compare_sequences(left: &str, right: &str) -> Ordering {
    if left.len() == right.len() {
        return left.cmp(right);
    }
    let left_digits = left.trim_start_matches('0');
    let right_digits = right.trim_start_matches('0');
    // The padding decides last, so that only equal texts compare as equal.
    (left_digits.len(), left_digits, left.len()).cmp(&(right_digits.len(), right_digits, right.len()))
}

impl PartialOrd for ShardPosition {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<ShardPosition> for String {
    fn from(ShardPosition { sequence, sub_sequence }: ShardPosition) -> Self {
        sub_sequence.map_or_else(|| sequence.to_string(), |sub_sequence| format!("{sequence}/{sub_sequence}"))
    }
}

impl TryFrom<String> for ShardPosition {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (sequence, sub_sequence) = text
            .split_once('/')
            .map_or((&*text, None), |(sequence, sub_sequence)| (sequence, Some(sub_sequence.parse())));
        let is_number = !sequence.is_empty() && sequence.bytes().all(|byte| byte.is_ascii_digit());
        let sub_sequence = sub_sequence
            .transpose()
            .ok()
            .filter(|_| is_number)
            .ok_or_else(|| format!("{text:?} is not a position"))?;
        Ok(Self { sequence: sequence.into(), sub_sequence })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// Everything up to here is finished, except in the keys that are behind. `None` is the start.
    pub through: Option<ShardPosition>,
    /// By [`key_hash`], the keys that are finished only up to an earlier position.
    pub behind: BTreeMap<String, Option<ShardPosition>>,
    /// No unfinished record arrived before this time. It shows when some have expired.
    pub as_of_ms: Option<u64>,
    /// The record after the low-water mark arrived no earlier, so reading may skip the silence before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quiet_until_ms: Option<u64>,
    /// More records that are finished. A reader that ignores them only repeats them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runs: Option<Runs>,
}

impl Checkpoint {
    /// The low-water mark, after which reading resumes.
    pub fn resume_after(&self) -> Option<&ShardPosition> {
        match &self.runs {
            Some(runs) => runs.after.as_ref(),
            None => self.behind.values().chain([&self.through]).min()?.as_ref(),
        }
    }

    pub fn covers(&self, key: Option<&str>, position: &ShardPosition) -> bool {
        let is_by = |mark: &Option<ShardPosition>| Some(position) <= mark.as_ref();
        is_by(&self.through) && self.behind.get(&key_hash(key, position)).is_none_or(is_by)
    }

    /// Everything up to this position is finished, and what follows arrived at about this time or later.
    /// False if the checkpoint said so already.
    pub fn advance_to(&mut self, position: &ShardPosition, time: SystemTime) -> bool {
        if Some(position) <= self.resume_after() {
            return false;
        }
        for mark in self.behind.values_mut().chain([&mut self.through]) {
            if mark.as_ref() < Some(position) {
                *mark = Some(position.clone());
            }
        }
        self.behind.retain(|_, mark| *mark < self.through);
        self.as_of_ms = self.as_of_ms.max(Some(ms_of(time)));
        // These described the records after the old low-water mark.
        self.quiet_until_ms = None;
        self.runs = None;
        true
    }

    /// Keeps at most this many keys, by giving up what was finished above the rest. That can repeat
    /// records, but never skip one.
    pub fn shrink_to(&mut self, keys: usize) {
        let mut marks: Vec<_> = self.behind.values().collect();
        marks.sort_unstable();
        if let Some(&first_dropped) = marks.get(keys) {
            self.through = first_dropped.clone();
            self.behind.retain(|_, mark| *mark < self.through);
        }
    }
}

pub(crate) fn time_of(ms: u64) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::from_millis(ms))
}

pub(crate) fn ms_of(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

/// Keys are users' data and may be long, so a hash is stored. A collision could only repeat records.
/// A record with no key counts as a key of its own.
pub(crate) fn key_hash(key: Option<&str>, position: &ShardPosition) -> String {
    let digest = key.map_or_else(|| Md5::digest(String::from(position.clone())), Md5::digest);
    format!("{:016x}", u128::from_be_bytes(digest.into()) >> 64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_are_in_numeric_order_whatever_their_length_or_padding() {
        let texts = ["0009", "10/0", "10/2", "10/10", "10", "0000011", "99", "100", "0101"];
        let positions = texts.map(|text| ShardPosition::try_from(text.to_owned()).unwrap());
        for (index, position) in positions.iter().enumerate() {
            for (other_index, other) in positions.iter().enumerate() {
                assert_eq!(position.cmp(other), index.cmp(&other_index), "{position:?} and {other:?}");
            }
        }
    }

    #[test]
    fn a_damaged_position_is_refused() {
        for text in ["", "/1", "12x", "12/", "12/x"] {
            assert!(ShardPosition::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
