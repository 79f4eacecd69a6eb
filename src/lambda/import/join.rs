//! Pairing each mapping with its function.

use super::current;
use super::found::{Declared, Found, FoundFunction, FoundMapping, FunctionId, MappingOrigin};
use crate::source::admin::import::fields::LambdaFields;
use crate::source::admin::import::{ImportReport, ImportResult, unknown};

/// Each mapping is compared with every other, and with every function.
const MAX_COUNT: usize = 10_000;

pub(super) struct Pair<'a> {
    pub mapping: &'a FoundMapping,
    pub id: FunctionId,
    /// The function's name for people, without an alias.
    pub label: String,
    /// The same for all mappings, aliases and versions of a function.
    pub function_number: usize,
    /// The configuration of the very alias or version that the mapping calls.
    pub configuration: Option<&'a LambdaFields>,
    /// Whether the user gave configurations, so that this one's is missed.
    pub needs_configuration: bool,
    pub declared: Option<&'a Declared>,
    /// Where the reserved concurrency is, which all versions share.
    pub reservation: Option<&'a LambdaFields>,
    pub command: Option<&'a Vec<String>>,
    pub folder: Option<&'a String>,
    /// Other names that the user may call the function.
    pub labels: &'a [String],
}

impl Pair<'_> {
    pub fn is_supported(&self) -> bool {
        self.mapping.reader.is_some()
    }
}

pub(super) fn join<'a>(found: &'a Found, report: &mut ImportReport) -> ImportResult<Vec<Pair<'a>>> {
    if found.mappings.len().max(found.functions.len()) > MAX_COUNT {
        return Err("these files have over 10,000 mappings or functions, the limit for an import".into());
    }
    let mut pairs: Vec<Pair> = Vec::new();
    for mapping in current::mappings(found, report) {
        let mut pair = pair(mapping, found)?;
        let same = pairs.iter().find(|other| other.id.is_same_function(&pair.id));
        pair.function_number = same.map_or(pairs.len(), |other| other.function_number);
        pairs.push(pair);
    }
    let is_mapped =
        |function: &&FoundFunction| pairs.iter().any(|pair| pair.id.is_same_function(&function.id));
    let declared = found.functions.iter().filter(|function| function.declared.is_some());
    let others = declared.filter(|function| !is_mapped(function));
    let others: Vec<&str> =
        others.filter_map(|function| Some(&**function.declared.as_ref()?.labels.last()?)).collect();
    if !others.is_empty() {
        report
            .notes
            .push(format!("these functions have no mapping, and are left out: {}", others.join(", ")));
    }
    Ok(pairs)
}

fn pair<'a>(mapping: &'a FoundMapping, found: &'a Found) -> ImportResult<Pair<'a>> {
    let id = &mapping.function;
    let versions: Vec<&FoundFunction> =
        found.functions.iter().filter(|function| function.id.is_same_function(id)).collect();
    let (templates, live): (Vec<&FoundFunction>, Vec<&FoundFunction>) =
        versions.iter().partition(|function| function.declared.is_some());
    let labels = templates
        .first()
        .and_then(|function| function.declared.as_ref())
        .map_or(&[][..], |declared| &declared.labels);
    let label = match (labels.last(), &mapping.origin) {
        _ if !id.name.is_empty() && !unknown::is_in(&id.name) => id.name.clone(),
        (Some(label), _) | (None, MappingOrigin::Template { logical_id: label, .. }) => label.clone(),
        (None, MappingOrigin::Lambda) => "function".into(),
    };

    let deployed: Vec<&FoundFunction> =
        live.iter().copied().filter(|function| is_called(function, id)).collect();
    let differ = |one: &FoundFunction, other: &FoundFunction| {
        ["Handler", "Runtime", "Timeout", "MemorySize", "Environment", "CodeSha256"]
            .iter()
            .any(|key| one.fields.0.get(*key) != other.fields.0.get(*key))
    };
    if templates.len() > 1 || deployed.iter().any(|function| differ(function, deployed[0])) {
        return Err(format!("the function {label} is described twice; leave one description out"));
    }
    let template = templates.first().copied().filter(|function| is_called(function, id));
    let function = deployed.first().copied().or(template);
    let mut reservations = live.iter().chain(&templates).map(|function| &function.fields);
    Ok(Pair {
        mapping,
        id: function.map_or(id.clone(), |function| id.placed_as(&function.id)),
        label,
        function_number: 0,
        configuration: function.map(|function| &function.fields),
        needs_configuration: !found.functions.is_empty() || mapping.origin != MappingOrigin::Lambda,
        declared: template.and_then(|function| function.declared.as_ref()),
        reservation: reservations.find(|fields| fields.0.contains_key("ReservedConcurrentExecutions")),
        command: None,
        folder: None,
        labels,
    })
}

/// An alias may point at older code with other settings, so `$LATEST` does not stand in for it.
fn is_called(function: &FoundFunction, called: &FunctionId) -> bool {
    match (&function.declared, &called.qualifier) {
        (Some(_), None) => true,
        (Some(declared), Some(qualifier)) => declared.aliases.contains(qualifier),
        (None, None) => function.id.qualifier.is_none(),
        (None, Some(qualifier)) => {
            let version = function.fields.text("Version").ok().flatten();
            [&function.id.qualifier, &version].iter().any(|own| own.as_ref() == Some(qualifier))
        }
    }
}
