//! Decides how far a shard's checkpoint may move, from the records read and finished.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use super::checkpoint::{Checkpoint, ShardPosition, key_hash, ms_of, time_of};
use super::runs::{RunLengths, Runs};
use super::silences::Silences;
use super::token_map::TokenMap;
use crate::source::Token;

/// What one lagging key takes in a stored checkpoint.
const KEY_SIZE: usize = 85;
/// This many lagging keys are always listed. Unlike runs, a list holds when records have expired.
const FEW_KEYS: usize = 4;

struct UnfinishedRecord {
    key: Option<Arc<str>>,
    position: ShardPosition,
    /// The position of the record before it in the shard.
    previous: Option<ShardPosition>,
    /// How many records this worker had read before it.
    index: usize,
    arrived_at: SystemTime,
}

/// The records of one key that left dispatch unfinished, and those of their batches that then succeeded.
/// If the first run again, so must the others, to end up after them.
#[derive(Default)]
struct KeyGap {
    open: BTreeSet<Token>,
    followers: Vec<Token>,
    /// A record that is read later is in none of those batches.
    records_read: usize,
}

pub(crate) struct CheckpointTracker {
    /// What earlier owners finished, which matters until reading has passed it, and the stream's closed windows.
    inherited: Checkpoint,
    /// Their runs, from the next record on.
    inherited_runs: Option<Runs>,
    last_read: Option<ShardPosition>,
    /// The position of the record before that. It is kept up only while there are such runs.
    read_before_last: Option<ShardPosition>,
    records_read: usize,
    /// Every record that arrived before this time has been read.
    read_as_of: Option<SystemTime>,
    silences: Silences,
    highest_finished: Option<(Token, ShardPosition)>,
    /// When the first record arrived that is handled, but only into the state of an open window.
    folded_since: Option<SystemTime>,
    last_folded: Option<ShardPosition>,
    /// Records are folded and marked, so they cannot be counted.
    has_windows: bool,
    is_low_water_only: bool,
    unfinished: TokenMap<UnfinishedRecord>,
    gaps: HashMap<Arc<str>, KeyGap>,
}

impl CheckpointTracker {
    pub fn resume(mut inherited: Checkpoint, has_windows: bool) -> Self {
        let last_read = inherited.resume_after().cloned();
        let as_of = inherited.as_of_ms.and_then(time_of);
        let runs = inherited.runs.take().filter(|runs| !has_windows && !runs.lengths.is_empty());
        Self {
            silences: Silences::resume(last_read.as_ref(), inherited.quiet_until_ms.and_then(time_of), as_of),
            last_read,
            read_before_last: None,
            records_read: 0,
            read_as_of: as_of,
            inherited_runs: runs,
            inherited,
            highest_finished: None,
            folded_since: None,
            last_folded: None,
            has_windows,
            is_low_water_only: false,
            unfinished: TokenMap::default(),
            gaps: HashMap::new(),
        }
    }

    pub fn last_read(&self) -> Option<&ShardPosition> {
        self.last_read.as_ref()
    }

    pub fn read_as_of(&self) -> Option<SystemTime> {
        self.read_as_of
    }

    /// The next record to read arrived no earlier than this, and long after the last.
    pub fn quiet_until(&self) -> Option<SystemTime> {
        self.silences.end_after(self.last_read())
    }

    /// When the oldest record that is not finished arrived, as far as is known.
    pub fn as_of(&self) -> Option<SystemTime> {
        self.unfinished.first().map(|first| first.arrived_at).or(self.read_as_of)
    }

    pub fn unfinished(&self) -> impl Iterator<Item = Token> {
        self.unfinished.tokens()
    }

    pub fn position_of(&self, token: Token) -> Option<&ShardPosition> {
        self.unfinished.get(token).map(|record| &record.position)
    }

    pub fn all_finished(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// For when counting records is not safe. What earlier owners' runs had as finished runs again.
    pub fn forget_runs(&mut self) {
        self.inherited_runs = None;
    }

    /// For a reader that is about to take an aggregate whole. Stored keys and runs are those of the records
    /// inside aggregates, so it can neither use them nor write any that another reader could.
    pub fn keep_to_low_water_mark(&mut self) {
        self.inherited.shrink_to(0);
        self.forget_runs();
        self.is_low_water_only = true;
    }

    /// Counts the record that is being read, and tells whether an earlier owner's runs have it as finished.
    fn is_in_finished_run(&mut self, position: &ShardPosition, is_first: bool) -> bool {
        self.inherited_runs.take_if(|runs| (is_first && *position != runs.first) || *position > runs.last);
        let Some(runs) = &mut self.inherited_runs else { return false };
        let is_finished = runs.lengths.next_is_finished();
        self.read_before_last.clone_from(&self.last_read);
        self.inherited_runs.take_if(|runs| runs.lengths.is_empty());
        is_finished
    }

    /// Makes room for so many more records.
    pub fn reserve(&mut self, records: usize) {
        self.unfinished.reserve(records);
    }

    /// Takes the next record of the shard. False if it needs no handling, having had it already.
    pub fn read(
        &mut self,
        token: Token,
        key: Option<&Arc<str>>,
        position: ShardPosition,
        arrived_at: SystemTime,
    ) -> bool {
        if Some(&position) <= self.last_read.as_ref() {
            return false;
        }
        let is_finished = self.is_in_finished_run(&position, self.records_read == 0);
        let previous = self.last_read.replace(position.clone());
        let index = self.records_read;
        self.records_read += 1;
        self.read_as_of = Some(arrived_at);
        self.silences.record_arrived(previous.as_ref(), arrived_at);
        if is_finished {
            self.highest_finished = Some((token, position));
            return false;
        }
        let is_new = !self.inherited.covers(key.map(|key| &**key), &position);
        if is_new {
            let record = UnfinishedRecord { key: key.cloned(), position, previous, index, arrived_at };
            self.unfinished.push(token, record);
        }
        is_new
    }

    /// After a handover, empty pages go over ground that is known to be empty, so the time never goes back.
    pub fn read_up_to(&mut self, time: SystemTime) {
        self.read_as_of = self.read_as_of.max(Some(time));
    }

    /// Reading had caught up at this time or later. The next owner skips what is before it, so it may
    /// never be too late.
    pub fn caught_up(&mut self, time: SystemTime) {
        self.silences.nothing_before(self.last_read.as_ref(), time);
    }

    /// Stands for all that was read so far, which is finished when this token is.
    pub fn mark(&mut self, token: Token, time: SystemTime) {
        let Some(position) = self.last_read.clone() else { return };
        let mark = UnfinishedRecord {
            key: None,
            position,
            previous: None,
            index: self.records_read,
            arrived_at: time,
        };
        self.unfinished.push(token, mark);
    }

    /// Forgets a record without moving the checkpoint, which a later mark will do for it.
    pub fn fold(&mut self, token: Token) {
        let Some(record) = self.unfinished.remove(token) else { return };
        self.folded_since.get_or_insert(record.arrived_at);
        self.last_folded = self.last_folded.take().max(Some(record.position));
    }

    /// Whether a record is unfinished, or is only in the state of a window that the checkpoint waits for.
    pub fn awaits_window(&self) -> bool {
        self.folded_since.is_some() || !self.all_finished()
    }

    /// A window of the whole stream has closed, at this position and time. True if the checkpoint has moved.
    pub fn pass_window(&mut self, last: &ShardPosition, end: SystemTime) -> bool {
        let has_moved = self.inherited.advance_to(last, end);
        if has_moved {
            self.folded_since = (self.last_folded.as_ref() > Some(last)).then_some(end);
        }
        has_moved
    }

    /// Dispatch is done with this record, which was given back or waits for its dead letter.
    pub fn leave_open(&mut self, token: Token) {
        // Only a window's end moves the checkpoint, and no record can pass that.
        if self.has_windows {
            return;
        }
        if let Some(key) = self.unfinished.get(token).and_then(|record| record.key.clone()) {
            let gap = self.gaps.entry(key).or_default();
            gap.open.insert(token);
            gap.records_read = self.records_read;
        }
    }

    pub fn finish(&mut self, token: Token) {
        self.folded_since = None;
        if self.gaps.is_empty() || !self.waits_behind_gap(token) {
            self.pass(token);
        }
    }

    fn waits_behind_gap(&mut self, token: Token) -> bool {
        let Some(UnfinishedRecord { key: Some(key), index, .. }) = self.unfinished.get(token) else {
            return false;
        };
        let Some(gap) = self.gaps.get_mut(key) else { return false };
        gap.open.remove(&token);
        let Some(&first) = gap.open.first() else {
            let followers = std::mem::take(&mut gap.followers);
            self.gaps.remove(key);
            for follower in followers {
                self.pass(follower);
            }
            return false;
        };
        let follows = first < token && *index < gap.records_read;
        if follows {
            gap.followers.push(token);
        }
        follows
    }

    fn pass(&mut self, token: Token) {
        let finished = self.unfinished.remove(token).map(|record| (token, record.position));
        // Tokens rise with positions, and are quicker to compare.
        if finished > self.highest_finished {
            self.highest_finished = finished;
        }
    }

    /// What is finished, as far as that can be said in about so many bytes.
    pub fn checkpoint(&mut self, most_bytes: usize) -> Checkpoint {
        let mut checkpoint = self.checkpoint_by_keys();
        if self.is_low_water_only {
            checkpoint.shrink_to(0);
        } else if self.has_windows {
            checkpoint.shrink_to(most_bytes / KEY_SIZE);
        } else {
            self.fit(&mut checkpoint, most_bytes);
        }
        checkpoint.quiet_until_ms = self.silences.end_after(checkpoint.resume_after()).map(ms_of);
        self.silences.forget_before(checkpoint.resume_after());
        checkpoint
    }

    /// Makes a checkpoint fit, with runs in place of its lagging keys where that is shorter or says more.
    fn fit(&self, checkpoint: &mut Checkpoint, most_bytes: usize) {
        let keys = checkpoint.behind.len();
        let has_unread_runs = self.inherited_runs.is_some();
        let runs = if keys > FEW_KEYS || has_unread_runs { self.runs() } else { None };
        let Some(mut runs) = runs else {
            checkpoint.shrink_to((most_bytes / KEY_SIZE).max(FEW_KEYS));
            return;
        };
        runs.lengths.shrink_to(most_bytes.saturating_sub(FEW_KEYS * KEY_SIZE));
        let runs_size = runs.lengths.size();
        let runs_are_shorter = keys > FEW_KEYS + runs_size / KEY_SIZE;
        if has_unread_runs || runs_are_shorter {
            // Only its keys tell what an earlier owner finished among the records that are not read yet.
            let needs_keys = self.last_read < self.inherited.through;
            checkpoint.shrink_to(if needs_keys { (most_bytes - runs_size) / KEY_SIZE } else { FEW_KEYS });
            checkpoint.runs = Some(runs);
        }
    }

    fn checkpoint_by_keys(&self) -> Checkpoint {
        let through =
            self.inherited.through.clone().max(self.highest_finished.clone().map(|(_, position)| position));
        let mut behind = BTreeMap::new();
        if self.last_read < self.inherited.through {
            let unread = self
                .inherited
                .behind
                .iter()
                .map(|(key, mark)| (key.clone(), mark.max(&self.last_read).clone()));
            behind.extend(unread);
        }
        for record in self.unfinished.values().take_while(|record| Some(&record.position) <= through.as_ref())
        {
            let mark =
                behind.entry(key_hash(record.key.as_deref(), &record.position)).or_insert(through.clone());
            if record.previous < *mark {
                mark.clone_from(&record.previous);
            }
        }
        let as_of_ms = self.folded_since.or(self.as_of()).map(ms_of);
        Checkpoint { through, behind, as_of_ms, ..Checkpoint::default() }
    }

    /// `None` if there is no record to count from.
    fn runs(&self) -> Option<Runs> {
        let (after, first, mut next_index) = match (self.unfinished.first(), &self.inherited_runs) {
            (Some(first), _) => (&first.previous, &first.position, first.index),
            (None, runs) if self.records_read == 0 => return runs.clone(),
            // The next record's position is not known, so the count starts one earlier.
            (None, Some(_)) => (&self.read_before_last, self.last_read.as_ref()?, self.records_read - 1),
            (None, None) => return None,
        };
        let mut lengths = RunLengths::default();
        for record in self.unfinished.values() {
            lengths.push(true, record.index - next_index);
            lengths.push(false, 1);
            next_index = record.index + 1;
        }
        lengths.push(true, self.records_read - next_index);
        let mut last = self.last_read.as_ref()?;
        if let Some(unread) = &self.inherited_runs {
            lengths.append(&unread.lengths);
            last = &unread.last;
        }
        Some(Runs { after: after.clone(), first: first.clone(), last: last.clone(), lengths })
    }
}

#[cfg(test)]
mod tests;
