//! Which of a shard's records are finished, by counting them from a position on.
//!
//! A list of lagging keys takes 85 bytes a key, which is too much when every record has a key of its
//! own. Every reader finds the same records after a position, so counting them is enough, for as long
//! as none of them has expired. The positions of the first and the last record anchor the count.

use std::collections::VecDeque;

use base64_simd::STANDARD as BASE64;
use serde::{Deserialize, Serialize};

use super::checkpoint::ShardPosition;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Runs {
    /// Everything up to here is finished. `None` is the start.
    pub after: Option<ShardPosition>,
    /// The first record that is counted. If a reader finds another, the count does not apply.
    pub first: ShardPosition,
    /// No record after this one is counted.
    pub last: ShardPosition,
    pub lengths: RunLengths,
}

/// So many unfinished records, then so many finished ones, and so on. Stored as varints in base64.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct RunLengths(VecDeque<RecordRun>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct RecordRun {
    is_finished: bool,
    records: usize,
}

impl RunLengths {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, is_finished: bool, records: usize) {
        match self.0.back_mut() {
            _ if records == 0 => {}
            Some(last) if last.is_finished == is_finished => last.records += records,
            _ => self.0.push_back(RecordRun { is_finished, records }),
        }
    }

    pub fn append(&mut self, later: &Self) {
        for run in &later.0 {
            self.push(run.is_finished, run.records);
        }
    }

    /// Passes one record, and tells whether it is finished. None is, past the last run.
    pub fn next_is_finished(&mut self) -> bool {
        let Some(run) = self.0.front_mut() else { return false };
        run.records -= 1;
        let is_finished = run.is_finished;
        self.0.pop_front_if(|run| run.records == 0);
        is_finished
    }

    #[cfg(feature = "cli")]
    pub fn unfinished(&self) -> usize {
        self.0.iter().filter(|run| !run.is_finished).map(|run| run.records).sum()
    }

    /// About how many bytes it takes when stored.
    pub fn size(&self) -> usize {
        self.0.iter().map(|run| prost::length_delimiter_len(run.records)).sum::<usize>() * 4 / 3
    }

    /// Forgets the runs that do not fit. That can repeat records, but never skip one.
    pub fn shrink_to(&mut self, bytes: usize) {
        let mut used = 0;
        self.0.retain(|run| {
            used += prost::length_delimiter_len(run.records);
            used * 4 / 3 <= bytes
        });
    }
}

impl From<RunLengths> for String {
    fn from(RunLengths(runs): RunLengths) -> Self {
        let none_unfinished = runs.front().filter(|first| first.is_finished).map(|_| 0);
        let mut bytes = Vec::new();
        for records in none_unfinished.into_iter().chain(runs.iter().map(|run| run.records)) {
            prost::encode_length_delimiter(records, &mut bytes).expect("a vector grows");
        }
        BASE64.encode_to_string(bytes)
    }
}

impl TryFrom<String> for RunLengths {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = BASE64.decode_to_vec(text).map_err(|_| "the runs are not base64")?;
        let mut lengths = Self::default();
        let mut rest = &bytes[..];
        let mut is_finished = false;
        while !rest.is_empty() {
            let records = prost::decode_length_delimiter(&mut rest).map_err(|_| "a run is cut short")?;
            lengths.push(is_finished, records);
            is_finished = !is_finished;
        }
        Ok(lengths)
    }
}
