//! Which message of a FIFO queue may be received next. A group that has a hidden message yields nothing.

use std::collections::{BTreeSet, HashMap};

#[derive(Clone, Copy)]
pub(super) enum MessagePlace {
    Visible,
    Hidden,
    Gone,
}

/// By sequence number.
#[derive(Default)]
struct GroupMessages {
    visible: BTreeSet<u64>,
    hidden: BTreeSet<u64>,
}

impl GroupMessages {
    fn free_head(&self) -> Option<u64> {
        self.visible.first().copied().filter(|_| self.hidden.is_empty())
    }
}

#[derive(Default)]
pub(super) struct GroupIndex {
    groups: HashMap<String, GroupMessages>,
    /// The first message of each group that has none hidden.
    free_heads: BTreeSet<u64>,
}

impl GroupIndex {
    pub fn place(&mut self, group: &str, sequence: u64, place: MessagePlace) {
        let messages = self.groups.entry(group.into()).or_default();
        if let Some(head) = messages.free_head() {
            self.free_heads.remove(&head);
        }
        messages.visible.remove(&sequence);
        messages.hidden.remove(&sequence);
        match place {
            MessagePlace::Visible => _ = messages.visible.insert(sequence),
            MessagePlace::Hidden => _ = messages.hidden.insert(sequence),
            MessagePlace::Gone => {}
        }
        self.free_heads.extend(messages.free_head());
        if messages.visible.is_empty() && messages.hidden.is_empty() {
            self.groups.remove(group);
        }
    }

    pub fn next_in(&self, group: &str, after: u64) -> Option<u64> {
        self.groups.get(group)?.visible.range(after..).next().copied()
    }

    pub fn first_free(&self) -> Option<u64> {
        self.free_heads.first().copied()
    }
}
