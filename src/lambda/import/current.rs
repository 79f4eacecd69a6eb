//! Each mapping once, though several files may describe it.

use std::collections::BTreeMap;

use super::found::{Found, FoundMapping, MappingOrigin};
use crate::source::admin::import::{ImportReport, unknown};

/// What Lambda says of a mapping outranks what a template meant it to be.
pub(super) fn mappings<'a>(found: &'a Found, report: &mut ImportReport) -> Vec<&'a FoundMapping> {
    let all = without_repeats(&found.mappings);
    let mut groups = BTreeMap::<_, (Vec<MappingEntry>, Vec<MappingEntry>)>::new();
    for (place, &mapping) in all.iter().enumerate() {
        let group = (&mapping.function.name, mapping.likely_service(), mapping.queue());
        let (live, declared) = groups.entry(group).or_default();
        let resource = mapping.resource();
        let entry = MappingEntry {
            place,
            mapping,
            resource,
            name: resource.split("/consumer/").next().unwrap_or(""),
        };
        if mapping.origin == MappingOrigin::Lambda { live.push(entry) } else { declared.push(entry) }
    }
    let mut is_replaced = vec![false; all.len()];
    for (live, declared) in groups.into_values() {
        for entry in replaced(live, declared, report) {
            is_replaced[entry.place] = true;
            report.notes.push(format!("{}: the mapping that Lambda listed is used in its place", entry.id()));
        }
    }
    all.into_iter().zip(is_replaced).filter(|(_, is_replaced)| !is_replaced).map(|(kept, _)| kept).collect()
}

#[derive(Clone, Copy)]
struct MappingEntry<'a> {
    place: usize,
    mapping: &'a FoundMapping,
    resource: &'a str,
    /// The queue or the stream, whichever fan-out consumer reads it.
    name: &'a str,
}

impl MappingEntry<'_> {
    fn id(&self) -> &str {
        match &self.mapping.origin {
            MappingOrigin::Template { logical_id, .. } => logical_id,
            MappingOrigin::Lambda => "",
        }
    }

    fn shares_function(&self, other: &Self) -> bool {
        self.mapping.function.is_same_function(&other.mapping.function)
    }
}

/// Takes the mappings of one function's name and one service. Each live one replaces at most one.
fn replaced<'a>(
    mut live: Vec<MappingEntry<'a>>,
    mut declared: Vec<MappingEntry<'a>>,
    report: &mut ImportReport,
) -> Vec<MappingEntry<'a>> {
    let mut replaced = Vec::new();
    let is_exact: fn(&MappingEntry, &MappingEntry) -> bool = |one, other| {
        one.resource == other.resource && one.mapping.function.qualifier == other.mapping.function.qualifier
    };
    for is_match in [is_exact, |one, other| one.name == other.name] {
        declared.retain(|entry| {
            let found = live.iter().position(|live| is_match(live, entry) && live.shares_function(entry));
            replaced.extend(found.map(|place| live.swap_remove(place)).map(|_| *entry));
            found.is_none()
        });
    }
    declared.retain(|entry| live.iter().any(|live| live.shares_function(entry)));
    // With fewer live mappings than nameless ones, a guess could drop the one that is not listed.
    let nameless = declared.iter().filter(|entry| unknown::is_in(entry.name)).count();
    if nameless <= live.len() {
        replaced.extend(declared.iter().filter(|entry| unknown::is_in(entry.name)));
        declared.retain(|entry| nameless < live.len() && !unknown::is_in(entry.name));
    }
    for entry in declared {
        report.lacks(format!(
            "{}: it is kept, but may be one that Lambda listed under another source's name; import the stack's \
             description too, or pass the deploy's parameters or stage",
            entry.id()
        ));
    }
    replaced
}

fn without_repeats(mappings: &[FoundMapping]) -> Vec<&FoundMapping> {
    let mut kept = Vec::new();
    let mut places = BTreeMap::new();
    for mapping in mappings {
        let place = match mapping.fields.0.get("UUID").filter(|_| mapping.fields.has("UUID")) {
            Some(uuid) => {
                let key = (uuid.to_string(), mapping.source(), mapping.function.address());
                *places.entry(key).or_insert(kept.len())
            }
            None => kept.len(),
        };
        match kept.get_mut(place) {
            // A list leaves out encrypted filters, which the mapping's own description has.
            Some(earlier) if mapping.doubts.is_empty() => *earlier = mapping,
            Some(_) => {}
            None => kept.push(mapping),
        }
    }
    kept
}
