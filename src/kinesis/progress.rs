//! Decides how far a shard's checkpoint may move, from the records read and finished.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::checkpoint::{Checkpoint, Position, key_hash};
use crate::source::Token;

struct Unfinished {
    key: Option<Arc<str>>,
    position: Position,
    /// The position of the record before it in the shard.
    previous: Option<Position>,
    arrived_at: SystemTime,
}

pub(super) struct Progress {
    /// What earlier owners finished. It matters until reading has passed it.
    inherited: Checkpoint,
    last_read: Option<Position>,
    /// Every record that arrived before this time has been read.
    read_as_of: Option<SystemTime>,
    highest_finished: Option<(Token, Position)>,
    /// When the first record arrived that is handled, but only into the state of an open window.
    folded_since: Option<SystemTime>,
    unfinished: BTreeMap<Token, Unfinished>,
}

impl Progress {
    pub fn resume(inherited: Checkpoint) -> Self {
        Self {
            last_read: inherited.resume_after().cloned(),
            read_as_of: inherited.as_of_ms.and_then(|ms| UNIX_EPOCH.checked_add(Duration::from_millis(ms))),
            inherited,
            highest_finished: None,
            folded_since: None,
            unfinished: BTreeMap::new(),
        }
    }

    pub fn last_read(&self) -> Option<&Position> {
        self.last_read.as_ref()
    }

    pub fn read_as_of(&self) -> Option<SystemTime> {
        self.read_as_of
    }

    /// When the oldest record that is not finished arrived, as far as is known.
    pub fn as_of(&self) -> Option<SystemTime> {
        self.unfinished.values().next().map(|first| first.arrived_at).or(self.read_as_of)
    }

    pub fn unfinished(&self) -> impl Iterator<Item = Token> {
        self.unfinished.keys().copied()
    }

    pub fn all_finished(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// Takes the next record of the shard. False if it needs no handling, having had it already.
    pub fn read(
        &mut self,
        token: Token,
        key: Option<&Arc<str>>,
        position: Position,
        arrived_at: SystemTime,
    ) -> bool {
        if Some(&position) <= self.last_read.as_ref() {
            return false;
        }
        let previous = self.last_read.replace(position.clone());
        self.read_as_of = Some(arrived_at);
        let is_new = !self.inherited.covers(key.map(|key| &**key), &position);
        if is_new {
            self.unfinished.insert(token, Unfinished { key: key.cloned(), position, previous, arrived_at });
        }
        is_new
    }

    /// After a handover, empty pages go over ground that is known to be empty, and are no news.
    pub fn read_up_to(&mut self, time: SystemTime) {
        self.read_as_of = self.read_as_of.max(Some(time));
    }

    /// Stands for all that was read so far, which is finished when this token is.
    pub fn mark(&mut self, token: Token, time: SystemTime) {
        let marked = self.last_read.clone().map(|position| Unfinished {
            key: None,
            position,
            previous: None,
            arrived_at: time,
        });
        self.unfinished.extend(marked.map(|marked| (token, marked)));
    }

    /// Forgets a record without moving the checkpoint, which a later mark will do for it.
    pub fn fold(&mut self, token: Token) {
        self.folded_since =
            self.folded_since.or(self.unfinished.remove(&token).map(|record| record.arrived_at));
    }

    pub fn finish(&mut self, token: Token) {
        self.folded_since = None;
        let finished = self.unfinished.remove(&token).map(|record| (token, record.position));
        // Tokens rise with positions, and are quicker to compare.
        if finished > self.highest_finished {
            self.highest_finished = finished;
        }
    }

    pub fn checkpoint(&self, most_keys: usize) -> Checkpoint {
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
        let as_of_ms = self
            .folded_since
            .or(self.as_of())
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok())
            .map(|time| time.as_millis() as u64);
        let mut checkpoint = Checkpoint { through, behind, as_of_ms };
        checkpoint.shrink_to(most_keys);
        checkpoint
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Hands a shard from owner to owner. Each reads part of it, and finishes a random part of that,
    /// in order within each key. Returns how many records ran twice.
    fn repeats_over_handovers(seed: u64, most_keys: usize) -> usize {
        let mut rng = fastrand::Rng::with_seed(seed);
        let record = |n: u32| Position {
            sequence: (95 + n / 3).to_string().into(),
            part: (n % 3 < 2).then_some(n % 3),
        };
        let shard: Vec<_> = (0..60)
            .map(|n| {
                (
                    record(n),
                    rng.choice(["a", "b", "c", "d", ""]).filter(|key| !key.is_empty()).map(Arc::<str>::from),
                )
            })
            .collect();
        let (mut stored, mut finished, mut repeats) = (Checkpoint::default(), BTreeSet::new(), 0);
        for owner in 0..=12 {
            let is_last = owner == 12;
            let (mut progress, mut stuck) = (Progress::resume(stored), BTreeSet::new());
            for (n, (position, key)) in
                shard.iter().enumerate().take(if is_last { 60 } else { rng.usize(..60) })
            {
                if !progress.read(Token(n as u64), key.as_ref(), position.clone(), UNIX_EPOCH) {
                    assert!(finished.contains(&n), "seed {seed} skipped record {n}");
                } else if !is_last && (rng.u8(..6) == 0 || stuck.contains(key)) {
                    stuck.extend(key.is_some().then(|| key.clone()));
                } else {
                    progress.finish(Token(n as u64));
                    repeats += usize::from(!finished.insert(n));
                }
            }
            stored = serde_json::from_str(&serde_json::to_string(&progress.checkpoint(most_keys)).unwrap())
                .unwrap();
            assert!(stored.behind.len() <= most_keys);
        }
        assert_eq!((finished.len(), stored.resume_after()), (60, Some(&record(59))), "seed {seed}");
        repeats
    }

    #[test]
    fn a_handover_neither_skips_nor_repeats() {
        assert_eq!((0..500).map(|seed| repeats_over_handovers(seed, 100)).sum::<usize>(), 0);
    }

    #[test]
    fn a_checkpoint_that_was_cut_down_repeats_but_never_skips() {
        assert!((0..500).map(|seed| repeats_over_handovers(seed, 1)).sum::<usize>() > 0);
    }

    #[test]
    fn an_empty_page_only_ever_moves_the_time_forward() {
        let (mut progress, time) =
            (Progress::resume(Checkpoint::default()), |ms| UNIX_EPOCH + Duration::from_millis(ms));
        [5, 9, 7].into_iter().for_each(|ms| progress.read_up_to(time(ms)));
        assert_eq!(progress.checkpoint(1).as_of_ms, Some(9));
    }
}
