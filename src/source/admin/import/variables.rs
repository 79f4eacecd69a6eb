//! Naming the `${VARIABLE}` that stands for each unknown.

use std::collections::{BTreeMap, BTreeSet};

use super::unknown::{Name, Unknown, Unknowns};

pub(crate) struct VariableNames<'a> {
    pub unknowns: &'a Unknowns,
    names: BTreeMap<usize, String>,
    taken: BTreeSet<String>,
    required: BTreeSet<String>,
    /// The placeholders for what a function lacks, so that its mappings ask for it once.
    lacking: BTreeMap<(String, String), String>,
}

impl<'a> VariableNames<'a> {
    pub fn new(unknowns: &'a Unknowns) -> Self {
        Self {
            unknowns,
            names: BTreeMap::new(),
            taken: unknowns.exact_names().into_iter().collect(),
            required: BTreeSet::new(),
            lacking: BTreeMap::new(),
        }
    }

    pub fn lacking(&mut self, owner: &str, key: &str, meaning: &str) -> String {
        let entry = self.lacking.entry((owner.into(), key.into()));
        entry.or_insert_with(|| self.unknowns.anonymous(meaning)).clone()
    }

    /// Two unknowns never share a variable, though `a-b` and `a_b` are spelled alike in capitals.
    pub fn name(&mut self, number: usize, unknown: &Unknown, setting: &str) -> String {
        let wanted = match &unknown.name {
            Name::Exact { variable, default: Some(_) } => return variable.clone(),
            Name::Exact { variable, default: None } => {
                self.required.insert(variable.clone());
                return variable.clone();
            }
            Name::InTemplate { name, .. } => capitals(name),
            Name::OfSource { name, .. } => capitals(name),
            Name::Anonymous => capitals(setting),
        };
        let name = self.names.entry(number).or_insert_with(|| {
            let mut candidates = (1..).map(|n| if n == 1 { wanted.clone() } else { format!("{wanted}_{n}") });
            candidates.find(|name| self.taken.insert(name.clone())).unwrap_or_default()
        });
        self.required.insert(name.clone());
        name.clone()
    }

    pub fn required(self) -> Vec<String> {
        self.required.into_iter().collect()
    }
}

/// `OrdersQueue name` becomes `ORDERS_QUEUE_NAME`.
fn capitals(text: &str) -> String {
    let mut name = String::new();
    let mut previous = ' ';
    for c in text.chars() {
        let starts_word =
            !previous.is_ascii_alphanumeric() || (previous.is_ascii_lowercase() && c.is_ascii_uppercase());
        if c.is_ascii_alphanumeric() {
            // No shell can set a variable that starts with a digit.
            let needs_underscore = if name.is_empty() { c.is_ascii_digit() } else { starts_word };
            if needs_underscore {
                name.push('_');
            }
            name.push(c.to_ascii_uppercase());
        }
        previous = c;
    }
    name
}
