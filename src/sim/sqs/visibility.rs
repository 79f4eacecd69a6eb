//! Which of a queue's messages are hidden, and which one a receive gets next.

use std::collections::{BTreeSet, HashMap};

use tokio::time::Instant;

/// Messages by sequence number. Only those of a FIFO queue are given a group here.
#[derive(Default)]
pub(super) struct VisibilityIndex {
    /// Each visible message with no group, and the first of each group that has none hidden.
    receivable: BTreeSet<u64>,
    hidden: BTreeSet<(Instant, u64)>,
    groups: HashMap<String, IndexedGroup>,
}

#[derive(Default)]
struct IndexedGroup {
    visible: BTreeSet<u64>,
    hidden: usize,
}

impl IndexedGroup {
    fn receivable(&self) -> Option<u64> {
        self.visible.first().copied().filter(|_| self.hidden == 0)
    }
}

impl VisibilityIndex {
    pub fn insert(&mut self, sequence: u64, group: Option<&str>, hidden_until: Option<Instant>) {
        if let Some(until) = hidden_until {
            self.hidden.insert((until, sequence));
        }
        match (group, hidden_until) {
            (None, None) => _ = self.receivable.insert(sequence),
            (None, Some(_)) => {}
            (Some(name), None) => self.edit_group(name, |group| _ = group.visible.insert(sequence)),
            (Some(name), Some(_)) => self.edit_group(name, |group| group.hidden += 1),
        }
    }

    /// Undoes an `insert` with the same arguments.
    pub fn remove(&mut self, sequence: u64, group: Option<&str>, hidden_until: Option<Instant>) {
        if let Some(until) = hidden_until {
            self.hidden.remove(&(until, sequence));
        }
        match (group, hidden_until) {
            (None, None) => _ = self.receivable.remove(&sequence),
            (None, Some(_)) => {}
            (Some(name), None) => self.edit_group(name, |group| _ = group.visible.remove(&sequence)),
            (Some(name), Some(_)) => self.edit_group(name, |group| group.hidden -= 1),
        }
    }

    fn edit_group(&mut self, name: &str, edit: impl FnOnce(&mut IndexedGroup)) {
        let known = self.groups.remove_entry(name);
        let (name, mut group) = known.unwrap_or_else(|| (name.into(), IndexedGroup::default()));
        if let Some(first) = group.receivable() {
            self.receivable.remove(&first);
        }
        edit(&mut group);
        self.receivable.extend(group.receivable());
        if group.hidden > 0 || !group.visible.is_empty() {
            self.groups.insert(name, group);
        }
    }

    /// A FIFO receive takes all that it can of the group that it has begun, before it turns to the next.
    pub fn next_to_receive(&self, begun: Option<&str>) -> Option<u64> {
        let same_group = begun.and_then(|name| self.groups.get(name)?.visible.first());
        same_group.or(self.receivable.first()).copied()
    }

    pub fn hidden_count(&self) -> usize {
        self.hidden.len()
    }

    /// The hidden message that becomes visible first, and when.
    pub fn next_lapse(&self) -> Option<(Instant, u64)> {
        self.hidden.first().copied()
    }
}
