//! The key within which order holds: one text for each item, however its `Keys` were written.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::number::canonical_number;

#[derive(Serialize, Deserialize)]
enum KeyValue<'a> {
    S(#[serde(borrow)] Cow<'a, str>),
    N(String),
    B(#[serde(borrow)] Cow<'a, str>),
}

/// Compact JSON, with the names in order. Checkpoints store its hash, so it may never change.
pub(super) fn item_key(keys: &str) -> Arc<str> {
    // Keys that cannot be read must not stop their shard.
    let Ok(mut values) = serde_json::from_str::<BTreeMap<String, KeyValue<'_>>>(keys) else {
        return keys.into();
    };
    for value in values.values_mut() {
        if let KeyValue::N(text) = value
            && let Some(canonical) = canonical_number(text)
        {
            *text = canonical;
        }
    }
    serde_json::to_string(&values).expect("strings serialise").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_has_one_key_however_it_is_written_and_no_other_item_has_it() {
        let key = r#"{"pk":{"S":"é/"},"sk":{"N":"10"}}"#;
        assert_eq!(&*item_key(r#"{ "sk": {"N": "1.0E1"}, "pk": {"S": "\u00e9\/"} }"#), key);
        for other in [r#"{"pk":{"S":"é/"},"sk":{"S":"10"}}"#, r#"{"pk":{"S":"é/1"},"sk":{"N":"0"}}"#] {
            assert_ne!(&*item_key(other), key);
        }
    }
}
