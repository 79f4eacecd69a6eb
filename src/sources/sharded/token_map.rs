//! A map from tokens, for values that are added in order and mostly removed in order.
//!
//! Every record passes through two of these. A queue with holes costs it no hashing, search or allocation.

use std::collections::VecDeque;

use crate::source::Token;

/// Fewer holes than this are not worth closing.
const FEW_HOLES: usize = 1024;

pub(super) struct TokenMap<V> {
    /// In order of their tokens. The first is never a hole.
    slots: VecDeque<(Token, Option<V>)>,
    len: usize,
}

impl<V> Default for TokenMap<V> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), len: 0 }
    }
}

impl<V> TokenMap<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn reserve(&mut self, values: usize) {
        self.slots.reserve(values);
    }

    /// The token must be higher than any in the map.
    pub fn push(&mut self, token: Token, value: V) {
        debug_assert!(self.slots.back().is_none_or(|&(last, _)| last < token));
        self.slots.push_back((token, Some(value)));
        self.len += 1;
    }

    fn place_of(&self, token: Token) -> Option<usize> {
        // Tokens are mostly consecutive.
        let guess = token.0.checked_sub(self.slots.front()?.0.0)? as usize;
        if self.slots.get(guess).is_some_and(|&(found, _)| found == token) {
            return Some(guess);
        }
        self.slots.binary_search_by_key(&token, |&(token, _)| token).ok()
    }

    pub fn get(&self, token: Token) -> Option<&V> {
        self.slots[self.place_of(token)?].1.as_ref()
    }

    pub fn remove(&mut self, token: Token) -> Option<V> {
        let place = self.place_of(token)?;
        let value = self.slots[place].1.take()?;
        self.len -= 1;
        while self.slots.pop_front_if(|(_, value)| value.is_none()).is_some() {}
        if self.is_empty() {
            // An idle shard keeps no memory.
            self.slots = VecDeque::new();
        } else if self.slots.len() > 2 * self.len + FEW_HOLES {
            self.slots.retain(|(_, value)| value.is_some());
            self.slots.shrink_to(2 * self.len);
        }
        Some(value)
    }

    pub fn first(&self) -> Option<&V> {
        self.slots.front()?.1.as_ref()
    }

    pub fn tokens(&self) -> impl Iterator<Item = Token> {
        self.slots.iter().filter(|(_, value)| value.is_some()).map(|&(token, _)| token)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.slots.iter().filter_map(|(_, value)| value.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_an_ordered_map_and_a_stuck_value_does_not_make_it_grow() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut map = TokenMap::default();
        let mut model = BTreeMap::new();
        let mut newest = 100;
        map.push(Token(0), 0);
        model.insert(Token(0), 0);
        for _ in 0..20_000 {
            newest += rng.u64(1..3);
            map.push(Token(newest), newest);
            model.insert(Token(newest), newest);
            for _ in 0..20 {
                let token = Token(newest - rng.u64(..40));
                assert_eq!(map.get(token), model.get(&token));
                assert_eq!(map.remove(token), model.remove(&token));
            }
            assert!(map.slots.len() <= 2 * model.len() + FEW_HOLES + 1);
        }
        assert!(map.tokens().eq(model.keys().copied()) && map.values().eq(model.values()));
        while let Some((token, value)) = model.pop_first() {
            assert_eq!((map.first(), map.len()), (Some(&value), model.len() + 1));
            map.remove(token);
        }
        assert_eq!(map.slots.capacity(), 0);
    }
}
