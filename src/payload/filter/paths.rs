//! The keys that patterns name, as a tree.

use std::cmp::Ordering;

use super::pattern::{Clause, FilterPattern, Leaf};

/// Sorted by [`compare_loosely`], so that a key is found under any spelling.
#[derive(Debug, Clone, Default)]
pub(super) struct Paths(pub Vec<Branch>);

#[derive(Debug, Clone)]
pub(super) struct Branch {
    /// Each way in which the patterns spell the key. There is at least one.
    pub spellings: Vec<String>,
    pub inner: Paths,
}

impl Paths {
    pub fn of<'a>(patterns: impl IntoIterator<Item = &'a FilterPattern>) -> Self {
        let mut paths = Self::default();
        patterns.into_iter().for_each(|pattern| paths.add(pattern));
        paths
    }

    pub fn find(&self, key: &str) -> Option<&Branch> {
        self.search(key).ok().map(|place| &self.0[place])
    }

    /// Whether a pattern has exactly this key.
    #[cfg(feature = "cli")]
    pub fn names(&self, key: &str) -> bool {
        self.find(key).is_some_and(|branch| branch.spellings.iter().any(|spelling| spelling == key))
    }

    fn search(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|branch| compare_loosely(&branch.spellings[0], key))
    }

    fn add(&mut self, pattern: &FilterPattern) {
        for clause in &pattern.0 {
            match clause {
                Clause::Leaf(leaf) => self.add_leaf(leaf),
                Clause::Nested { key, pattern, .. } => self.add_key(key).add(pattern),
                Clause::Or(options) => options.iter().for_each(|option| self.add(option)),
            }
        }
    }

    /// A near miss is found only in what was read, so this adds the keys that the leaf may have meant.
    fn add_leaf(&mut self, leaf: &Leaf) {
        let inner = self.add_key(&leaf.key);
        if leaf.is_whole_attribute() {
            inner.add_key("Value");
        }
        if let Some(name) = leaf.field_in_envelope() {
            self.add_key(name);
        }
    }

    fn add_key(&mut self, key: &str) -> &mut Self {
        let place = self.search(key).unwrap_or_else(|place| {
            self.0.insert(place, Branch { spellings: Vec::new(), inner: Self::default() });
            place
        });
        let branch = &mut self.0[place];
        if !branch.spellings.iter().any(|spelling| spelling == key) {
            branch.spellings.push(key.into());
        }
        &mut branch.inner
    }
}

/// Takes `orderId`, `OrderID`, `order_id` and `order-id` for one key.
pub(super) fn compare_loosely(a: &str, b: &str) -> Ordering {
    fn letters(key: &str) -> impl Iterator<Item = char> {
        key.chars().filter(|c| !matches!(c, '_' | '-' | ' ')).flat_map(char::to_lowercase)
    }
    if a == b { Ordering::Equal } else { letters(a).cmp(letters(b)) }
}
