//! Applying what the user said: which functions to import, and each one's command and folder.

use std::collections::BTreeSet;

use super::found::FunctionId;
use super::join::Pair;
use super::{Choice, ImportOptions};
use crate::source::admin::import::{ImportReport, ImportResult};

impl Pair<'_> {
    /// A name with no alias means every alias.
    fn answers_to(&self, name: &str) -> bool {
        let wanted = FunctionId::parse(name);
        let is_latest = name.ends_with(":$LATEST");
        let has_qualifier =
            wanted.qualifier == self.id.qualifier || (wanted.qualifier.is_none() && !is_latest);
        let is_labelled =
            !name.starts_with("arn:") && (self.labels.contains(&wanted.name) || self.label == wanted.name);
        has_qualifier && (wanted.is_same_function(&self.id) || is_labelled)
    }
}

pub(super) fn apply<'a>(
    mut pairs: Vec<Pair<'a>>,
    options: &'a ImportOptions,
    report: &mut ImportReport,
) -> ImportResult<Vec<Pair<'a>>> {
    if let Some(name) = options.functions.iter().find(|name| !pairs.iter().any(|pair| pair.answers_to(name)))
    {
        return Err(no_such_function("--function", name, &pairs));
    }
    if !options.functions.is_empty() {
        pairs.retain(|pair| options.functions.iter().any(|name| pair.answers_to(name)));
    }
    if pairs.is_empty() {
        report.lacks(
            "these files have no event source mapping; `aws lambda list-event-source-mappings` prints them"
                .into(),
        );
        return Ok(pairs);
    }

    let commands = assign(&options.commands, "--command", &pairs)?;
    let folders = assign(&options.folders, "--cwd", &pairs)?;
    for ((pair, command), folder) in pairs.iter_mut().zip(commands).zip(folders) {
        pair.command = command;
        pair.folder = folder;
    }
    Ok(pairs)
}

/// Gives each pair its choice. No choice may reach two functions.
fn assign<'a, T>(choices: &'a [Choice<T>], option: &str, pairs: &[Pair]) -> ImportResult<Vec<Option<&'a T>>> {
    let mut assigned = vec![None; pairs.len()];
    for Choice { function, value } in choices {
        let is_meant =
            |pair: &Pair| function.as_ref().map_or(pair.is_supported(), |name| pair.answers_to(name));
        let meant: Vec<&Pair> = pairs.iter().filter(|pair| is_meant(pair)).collect();
        let functions: BTreeSet<usize> = meant.iter().map(|pair| pair.function_number).collect();
        match (function, functions.len()) {
            (Some(name), 0) => return Err(no_such_function(option, name, pairs)),
            (_, 0 | 1) => {}
            (Some(name), count) => {
                return Err(format!(
                    "{count} functions are called {name}; give {option} the ARN of one, or its deployed name"
                ));
            }
            (None, count) => {
                let what = if option == "--cwd" { "folder" } else { "command" };
                return Err(format!(
                    "one {what} cannot serve {count} functions ({}); give each its own with {option} FUNCTION={}, \
                     or pick one with --function",
                    labels(meant),
                    what.to_uppercase()
                ));
            }
        }
        for (pair, slot) in pairs.iter().zip(&mut assigned).filter(|(pair, _)| is_meant(pair)) {
            if slot.replace(value).is_some() {
                return Err(format!("{option} is given twice for {}", pair.label));
            }
        }
    }
    Ok(assigned)
}

fn no_such_function(option: &str, name: &str, pairs: &[Pair]) -> String {
    let known = if pairs.is_empty() { "none".into() } else { labels(pairs) };
    // `--command 'env KEY=secret ./run'` has no name before its `=`.
    let name = if name.contains(char::is_whitespace) { "the text before `=`" } else { name };
    format!("{option}: {name} is not among the functions with a mapping, which are: {known}")
}

fn labels<'a, 'b: 'a>(pairs: impl IntoIterator<Item = &'a Pair<'b>>) -> String {
    let labels: BTreeSet<&str> = pairs.into_iter().map(|pair| &*pair.label).collect();
    Vec::from_iter(labels).join(", ")
}
