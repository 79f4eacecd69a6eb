//! Lambda lets two mappings filter one queue differently, and the worker does not.

use std::collections::{BTreeMap, BTreeSet};

use crate::lambda::import::found::FoundMapping;
use crate::payload::canonical_pattern;
use crate::source::admin::import::unknown;

struct QueueConsumer<'a> {
    name: String,
    arn: &'a str,
    patterns: BTreeSet<String>,
}

/// The readers so far, by their queue's name.
#[derive(Default)]
pub(super) struct SharedQueues<'a>(BTreeMap<(&'a str, String), Vec<QueueConsumer<'a>>>);

impl<'a> SharedQueues<'a> {
    /// Adds a mapping, and returns the name of an earlier one that filters its queue differently.
    pub fn rival(&mut self, name: &str, mapping: &'a FoundMapping, filters: &[String]) -> Option<String> {
        if !mapping.reader?.import.readers_compete() {
            return None;
        }
        let arn = mapping.source();
        let patterns = filters.iter().map(|text| canonical_pattern(text)).collect();
        let readers = self.0.entry((mapping.resource(), mapping.queue())).or_default();
        let rival = readers.iter().find(|other| {
            other.patterns != patterns
                && (other.arn == arn || unknown::is_in(other.arn) || unknown::is_in(arn))
        });
        let rival = rival.map(|other| other.name.clone());
        readers.push(QueueConsumer { name: name.into(), arn, patterns });
        rival
    }
}
