//! What a lease remembers of the owners that died with it, so that a record that kills its process is found.

use serde::{Deserialize, Serialize};

use crate::sources::sharded::checkpoint::ShardPosition;

/// More would tell nothing new, and the row should stay small.
const MOST_OWNERS: usize = 4;
/// No record needs more deaths than this to be rejected.
pub(crate) const MOST_DEATHS: usize = 20;

/// The records from one position to another, both included.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PositionRange {
    pub first: ShardPosition,
    pub last: ShardPosition,
}

impl PositionRange {
    pub fn contains(&self, position: &ShardPosition) -> bool {
        (&self.first..=&self.last).contains(&position)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Accused {
    pub position: ShardPosition,
    /// The owners that died while it ran alone.
    pub owners: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Crashes {
    /// The owners that have died since the shard last made progress.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<String>,
    /// What the owner is running, written before it starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<PositionRange>,
    /// What was running at a death. Each of these runs alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspects: Option<PositionRange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accused: Option<Accused>,
    /// The records to dead-letter without running them, until the checkpoint has passed them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fatal: Vec<ShardPosition>,
}

impl Crashes {
    /// The lease is taken, from this owner if it has one. `has_survived` tells a worker that was only
    /// frozen or cut off, and is back under a new name. Its silence counts against no record.
    pub(super) fn take_over(&mut self, owner: Option<&str>, has_survived: impl Fn(&str) -> bool) {
        let started = self.started.take();
        if let Some(owner) = owner.filter(|owner| !has_survived(owner)) {
            self.owners.push(owner.into());
            self.blame(started, owner);
        }
        self.owners.retain(|owner| !has_survived(owner));
        self.owners.drain(..self.owners.len().saturating_sub(MOST_OWNERS));
        if let Some(accused) = &mut self.accused {
            accused.owners.retain(|owner| !has_survived(owner));
        }
        if self.owners.is_empty() {
            self.suspects = None;
            self.accused = None;
        }
    }

    fn blame(&mut self, started: Option<PositionRange>, owner: &str) {
        let Some(started) = started else { return };
        let was_suspect = self.suspects.as_ref().is_some_and(|suspects| suspects.contains(&started.first));
        if !was_suspect || started.first != started.last {
            self.suspects = Some(started);
            return;
        }
        // The suspects before it stay so, since they may have been waiting for their keys.
        self.accused.take_if(|accused| accused.position != started.first);
        let accused = self.accused.get_or_insert(Accused { position: started.first, owners: Vec::new() });
        accused.owners.push(owner.into());
        accused.owners.drain(..accused.owners.len().saturating_sub(MOST_DEATHS));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_is_never_rejected_does_not_make_the_row_grow() {
        let mut crashes = Crashes::default();
        let position = ShardPosition { sequence: "7".into(), sub_sequence: None };
        for owner in 0..100 {
            crashes.started = Some(PositionRange { first: position.clone(), last: position.clone() });
            crashes.take_over(Some(&owner.to_string()), |_| false);
        }
        assert_eq!((crashes.owners.len(), crashes.accused.unwrap().owners.len()), (MOST_OWNERS, MOST_DEATHS));
    }
}
