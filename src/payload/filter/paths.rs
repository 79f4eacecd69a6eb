//! Reads only those parts of a JSON document that some pattern looks at.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::pattern::{Clause, Pattern};

/// The keys that patterns name, as a tree.
#[derive(Debug, Default)]
pub(super) struct Paths(pub BTreeMap<String, Paths>);

impl Paths {
    pub fn of<'a>(patterns: impl IntoIterator<Item = &'a Pattern>) -> Self {
        let mut paths = Self::default();
        patterns.into_iter().for_each(|pattern| paths.add(pattern));
        paths
    }

    fn add(&mut self, pattern: &Pattern) {
        for clause in &pattern.0 {
            match clause {
                Clause::Leaf { key, .. } => _ = self.0.entry(key.clone()).or_default(),
                Clause::Nested { key, pattern } => self.0.entry(key.clone()).or_default().add(pattern),
                Clause::Or(options) => options.iter().for_each(|option| self.add(option)),
            }
        }
    }

    /// The document without the rest, and with dotted keys opened out into objects.
    pub fn read(&self, json: &[u8]) -> serde_json::Result<Value> {
        let mut deserializer = serde_json::Deserializer::from_slice(json);
        let value = self.deserialize(&mut deserializer)?;
        deserializer.end().map(|()| value)
    }
}

impl<'de> DeserializeSeed<'de> for &Paths {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

macro_rules! leaves {
    ($($visit:ident($kind:ty)),*) => {
        $(fn $visit<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for &Paths {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    leaves!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| elements.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(Key(key)) = entries.next_key()? {
            match key.split('.').try_fold(self, |paths, part| paths.0.get(part)) {
                Some(paths) => insert(&mut fields, &key, entries.next_value_seed(paths)?),
                None => _ = entries.next_value::<IgnoredAny>()?,
            }
        }
        Ok(fields.into())
    }
}

/// `{"a.b": 1}` and `{"a": {"c": 2}}` in one object both end up under `a`.
fn insert(fields: &mut Map<String, Value>, key: &str, value: Value) {
    let (key, value) = match key.split_once('.') {
        Some((first, rest)) => {
            let mut inner = Map::new();
            insert(&mut inner, rest, value);
            (first, inner.into())
        }
        None => (key, value),
    };
    match (fields.get_mut(key), value) {
        (Some(Value::Object(existing)), Value::Object(more)) => {
            more.into_iter().for_each(|(key, value)| insert(existing, &key, value))
        }
        (_, value) => _ = fields.insert(key.into(), value),
    }
}
