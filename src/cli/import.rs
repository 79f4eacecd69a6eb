//! `import`

use std::path::PathBuf;

use serde_json::json;

use super::output::{print, warn};
use super::{CommandResult, Output, config_error};
use crate::lambda::import::{Choice, ImportOptions, import};
use crate::source::Registry;

#[derive(clap::Args)]
#[command(
    after_help = "The exit code is 0 if the settings are complete, 1 if they lack something that the notes name, \
    and 2 if nothing was written."
)]
pub(super) struct ImportArgs {
    /// A SAM or CloudFormation template, a serverless.yml, or what the AWS CLI prints about mappings,
    /// functions and brokers, in any order. `-` is standard input
    #[arg(default_value = "-")]
    files: Vec<PathBuf>,
    /// Import only this function. May be repeated
    #[arg(long, value_name = "FUNCTION")]
    function: Vec<String>,
    /// One function's command, as in: --command 'orders=node index.js'. May be repeated
    #[arg(long = "command", value_name = "FUNCTION=COMMAND")]
    commands: Vec<String>,
    /// The folder of a function's code. The name may be left out if there is one function. May be repeated
    #[arg(long, value_name = "FUNCTION=FOLDER")]
    cwd: Vec<String>,
    /// A template's parameter, or a `param:` or `opt:` of a serverless.yml. May be repeated
    #[arg(long, value_name = "NAME=VALUE", alias = "param")]
    parameter: Vec<String>,
    /// The stage of a serverless.yml
    #[arg(long)]
    stage: Option<String>,
    /// The region to which a template or a serverless.yml was deployed
    #[arg(long)]
    region: Option<String>,
    /// The command, if there is one function, as in: -- python -m awslambdaric app.handler
    #[arg(last = true)]
    command: Vec<String>,
}

pub(super) fn run(arguments: &ImportArgs, registry: Registry, out: Output) -> CommandResult {
    let imported = options(arguments)
        .and_then(|options| import(&arguments.files, &options, registry))
        .map_err(config_error)?;
    if out.json {
        let result = json!({
            "settings": imported.toml, "notes": imported.notes, "variables": imported.variables, "complete": imported.is_complete,
        });
        out.say(&result, "")?;
        return Ok(imported.is_complete);
    }
    imported.notes.iter().for_each(|note| warn(format!("note: {note}")));
    if !imported.variables.is_empty() {
        let variables = imported.variables.join(", ");
        warn(format!("incomplete: the worker will not start until these are set: {variables}"));
    } else if !imported.is_complete {
        warn("incomplete: the notes above name what is missing");
    }
    print(imported.toml)?;
    Ok(imported.is_complete)
}

/// No error quotes an argument, which may hold a secret.
fn options(arguments: &ImportArgs) -> Result<ImportOptions, String> {
    let mut options = ImportOptions {
        functions: arguments.function.clone(),
        stage: arguments.stage.clone(),
        region: arguments.region.clone(),
        ..ImportOptions::default()
    };
    for text in &arguments.commands {
        let (function, command) = text.split_once('=').ok_or("write --command as FUNCTION=COMMAND")?;
        let words = shlex::split(command).filter(|words| !words.is_empty());
        let value = words.ok_or("a --command is empty, or has an unclosed quote")?;
        options.commands.push(Choice { function: Some(function.into()), value });
    }
    if !arguments.command.is_empty() {
        options.commands.push(Choice { function: None, value: arguments.command.clone() });
    }
    for text in &arguments.cwd {
        let (function, folder) =
            text.split_once('=').map_or((None, &**text), |(name, folder)| (Some(name), folder));
        if folder.is_empty() {
            return Err("a --cwd has no folder; write . for this one".into());
        }
        options.folders.push(Choice { function: function.map(Into::into), value: folder.into() });
    }
    for text in &arguments.parameter {
        let (name, value) = text.split_once('=').ok_or("write --parameter as NAME=VALUE")?;
        if options.parameters.insert(name.into(), value.into()).is_some() {
            return Err(format!("--parameter is given twice for {name}"));
        }
    }
    Ok(options)
}
