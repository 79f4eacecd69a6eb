//! From descriptions of Lambda functions and their event source mappings to a settings file that
//! behaves alike. `docs/importing.md` is the manual.
//!
//! Each kind of file is read into `Found`, under the field names of Lambda's own API. `join` pairs the
//! mappings with their functions, and `settings` writes the pairs.

mod aws_cli;
mod budget;
mod choices;
mod current;
mod document;
mod found;
mod join;
mod runtime;
mod serverless;
mod settings;
mod source;
mod stack;
mod template;
mod yaml;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use document::Document;
use found::Found;
use stack::Stack;
use yaml::Dialect;

use crate::source::Registry;
use crate::source::admin::import::ImportResult;
use crate::source::admin::import::unknown::Unknowns;

#[derive(Default)]
pub(crate) struct ImportOptions {
    /// Import only these functions. Empty for all.
    pub functions: Vec<String>,
    pub commands: Vec<Choice<Vec<String>>>,
    pub folders: Vec<Choice<String>>,
    pub parameters: BTreeMap<String, String>,
    pub stage: Option<String>,
    pub region: Option<String>,
}

/// What the user says about a function.
#[derive(Clone)]
pub(crate) struct Choice<T> {
    /// `None` is the only function.
    pub function: Option<String>,
    pub value: T,
}

pub(crate) struct Imported {
    pub toml: String,
    /// What was not carried over, and what to do by hand.
    pub notes: Vec<String>,
    /// The worker refuses to start until these are set.
    pub variables: Vec<String>,
    pub is_complete: bool,
}

/// A path of `-` is standard input.
pub(crate) fn import(
    paths: &[PathBuf],
    options: &ImportOptions,
    registry: Registry,
) -> ImportResult<Imported> {
    let documents: Vec<Document> =
        paths.iter().map(|path| Document::read(path)).collect::<ImportResult<_>>()?;
    let unknowns = Unknowns::default();
    let mut found = Found::default();
    let mut stack = Stack::default();

    // Templates wait until all that the other files say about their stack is known.
    let mut templates = Vec::new();
    for document in &documents {
        let read = document.values(Dialect::Core).and_then(|values| {
            if values.is_empty() {
                return Err("it is empty".into());
            }
            for (place, value) in values.into_iter().enumerate() {
                if value.get("Resources").is_some_and(Value::is_object) {
                    templates.push((document, document.values(Dialect::CloudFormation)?.swap_remove(place)));
                } else if is_serverless(&value) {
                    templates.push((document, value));
                } else if !stack.read(&value)? {
                    aws_cli::read(&value, registry, &mut found)?;
                }
            }
            Ok(())
        });
        read.map_err(|problem| document.blame(&problem))?;
    }
    if stack.is_described() && templates.len() != 1 {
        return Err("a stack's description goes with its template; import one stack at a time".into());
    }

    let mut unused: Vec<&String> = options.parameters.keys().collect();
    for (place, (document, value)) in templates.iter().enumerate() {
        let context =
            TemplateContext { document, place, options, stack: &stack, unknowns: &unknowns, registry };
        let read = if is_serverless(value) { serverless::read } else { template::read };
        let used = read(value, context, &mut found).map_err(|problem| document.blame(&problem))?;
        unused.retain(|name| !used.contains(name));
    }
    if let Some(name) = unused.first() {
        return Err(format!("--parameter names {name}, which none of these files uses"));
    }
    if options.stage.is_some() && !templates.iter().any(|(_, value)| is_serverless(value)) {
        return Err(
            "--stage is for a serverless.yml, and none was given; a template takes --parameter".into()
        );
    }
    if options.region.is_some() && templates.is_empty() {
        return Err("--region is for a template or a serverless.yml, and none was given".into());
    }

    found.choose_sources(registry);
    let mut report = std::mem::take(&mut found.report);
    let pairs = join::join(&found, &mut report)?;
    let pairs = choices::apply(pairs, options, &mut report)?;
    settings::write(&pairs, &unknowns, registry, report)
}

fn is_serverless(value: &Value) -> bool {
    value.get("service").is_some() && value.get("provider").is_some()
}

/// What a template or a `serverless.yml` is read with.
#[derive(Clone, Copy)]
struct TemplateContext<'a> {
    document: &'a Document,
    /// Which template this is. The same logical ID in two of them is two resources.
    place: usize,
    options: &'a ImportOptions,
    stack: &'a Stack,
    unknowns: &'a Unknowns,
    registry: Registry,
}
