//! The keys that describe the function: its name, command, folder, timeout and environment.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::lambda::FunctionAddress;
use crate::lambda::import::join::Pair;
use crate::lambda::import::runtime::LambdaRuntime;
use crate::source::admin::import::draft::Draft;
use crate::source::admin::import::fields::{LambdaFields, Maybe, scalar};
use crate::source::admin::import::{ImportResult, unknown};

/// What a function may depend on, and does not get here.
const LEFT_BEHIND: [(&str, &str); 2] = [
    ("Layers", "its layers are not carried over; unpack them into /opt"),
    ("FileSystemConfigs", "its file system is not carried over; mount it at the same path"),
];

pub(super) fn write(draft: &mut Draft, pair: &Pair, pairs: &[Pair]) -> ImportResult<()> {
    let address = pair.id.address();
    if !pair.id.name.is_empty() {
        if !unknown::is_in(&address) && address.parse::<FunctionAddress>().is_err() {
            return Err("the function's name or ARN is not valid".into());
        }
        draft.text("function", &address);
    }
    let command = match (pair.command, pair.configuration) {
        (Some(command), _) => Ok(command.clone()),
        (None, Some(fields)) => own_command(fields)?,
        (None, None) => Err("no file here describes it"),
    };
    match &command {
        Ok(command) => draft.list("command", command),
        Err(why) => {
            let unknown = draft.lacking(
                "command",
                &format!("the function's program, since {why}; or import with --command"),
            );
            draft.list("command", &[unknown]);
        }
    }
    write_folder(draft, pair, pairs, command.is_ok());
    pair.declared.iter().flat_map(|declared| &declared.notes).for_each(|note| draft.note(note));

    let Some(fields) = pair.configuration else {
        write_without_configuration(draft, pair);
        return Ok(());
    };
    match fields.number("Timeout", 1..=12 * 60 * 60)? {
        // Lambda always prints it, so it was cut out, as by `--query`.
        None => write_unknown_timeout(draft),
        timeout => draft.seconds("handler_timeout", timeout),
    }
    if let Some(client) = runtime(fields)?.and_then(LambdaRuntime::client).filter(|_| pair.command.is_none())
    {
        let name = fields.text("Runtime")?.unwrap_or_default();
        draft.note(format!("Lambda supplied {name} and its runtime client; here it needs {client}"));
    }
    for (field, note) in LEFT_BEHIND {
        if fields.has(field) {
            draft.lacks(format!("{note}{}", layer_names(&fields.0[field])));
        }
    }
    if fields.get("VpcConfig.SubnetIds")?.is_some() {
        draft.note("it ran in a VPC; give the worker the same network access");
    }
    if fields.get("Environment.Error")?.is_some_and(Value::is_object) {
        draft.doubts.push("Lambda could not decrypt its environment; add it as `env`".into());
    }
    if let Some(text) = fields.get("Environment.Variables")?.and_then(unknown::text_of) {
        draft
            .doubts
            .push(format!("its whole environment is {}; add it as `env`", draft.unknowns().meaning(text)));
    }
    Ok(())
}

fn write_without_configuration(draft: &mut Draft, pair: &Pair) {
    let qualifier = pair.id.qualifier.as_ref().filter(|qualifier| !unknown::is_in(qualifier));
    let option = qualifier.map(|qualifier| format!(" --qualifier {qualifier}")).unwrap_or_default();
    let note = format!(
        "its timeout and environment are in none of these files; add the output of `aws lambda get-function{option}`, \
         or set `handler_timeout` and `env` yourself"
    );
    draft.note(note);
    if pair.needs_configuration {
        write_unknown_timeout(draft);
    }
}

fn write_unknown_timeout(draft: &mut Draft) {
    let unknown = draft.lacking("handler_timeout", "the function's timeout, in seconds");
    draft.seconds("handler_timeout", Some(Maybe::Unknown(unknown)));
}

fn runtime(fields: &LambdaFields) -> ImportResult<Option<LambdaRuntime>> {
    Ok(fields.text("Runtime")?.and_then(|name| LambdaRuntime::parse(&name)))
}

/// The inner error says why there is none.
fn own_command(fields: &LambdaFields) -> ImportResult<Result<Vec<String>, &'static str>> {
    if fields.text("PackageType")?.is_some_and(|kind| kind == "Image") {
        let config =
            if fields.has("ImageConfigResponse") { "ImageConfigResponse.ImageConfig" } else { "ImageConfig" };
        let entry_point = fields.list(&format!("{config}.EntryPoint"))?;
        let arguments = fields.list(&format!("{config}.Command"))?;
        return Ok(match (entry_point, arguments) {
            (Maybe::Known(entry_point @ [_, ..]), Maybe::Known(arguments @ [_, ..])) => {
                Ok(entry_point.iter().chain(arguments).filter_map(scalar).collect())
            }
            _ => Err("only its container image knows it"),
        });
    }
    let Some(runtime) = runtime(fields)? else { return Ok(Err("its runtime is unknown")) };
    Ok(runtime.command(fields.text("Handler")?.as_deref()).ok_or("it has no handler"))
}

/// `app.handler` is any function's code in the wrong folder, so the folder is never left to chance.
fn write_folder(draft: &mut Draft, pair: &Pair, pairs: &[Pair], has_command: bool) {
    let declared =
        pair.declared.map_or(Err("these files do not say where it is"), |declared| declared.folder.clone());
    let why = match pair.folder.cloned().ok_or(()).or(declared) {
        Ok(folder) => return draft.text("cwd", &folder),
        Err(why) => why,
    };
    let mut others = pairs.iter().filter(|other| other.function_number != pair.function_number);
    let is_ambiguous = match pair.command {
        // Commands that are filled in later may well be alike.
        None => has_command || others.next().is_some(),
        Some(command) => others.any(|other| last_word(other).as_ref() == command.last()),
    };
    if is_ambiguous {
        let unknown = draft
            .lacking("cwd", &format!("the folder of the function's code, since {why}; or import with --cwd"));
        draft.text("cwd", &unknown);
    }
}

/// The handler, or a program that takes no arguments.
fn last_word(pair: &Pair) -> Option<String> {
    let own = || own_command(pair.configuration?).ok()?.ok();
    pair.command.cloned().or_else(own)?.pop()
}

fn layer_names(layers: &Value) -> String {
    let name = |layer: &Value| {
        // The start of the ARN may be an unknown.
        let (_, resource) = layer.get("Arn").unwrap_or(layer).as_str()?.split_once(":layer:")?;
        let name = resource.split(':').next()?;
        (!unknown::is_in(name)).then(|| name.to_owned())
    };
    let names: Vec<String> = layers.as_array().into_iter().flatten().filter_map(name).collect();
    if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) }
}

/// It is a table of its own, so it comes last.
pub(super) fn write_environment(draft: &mut Draft, pair: &Pair) -> ImportResult<()> {
    let Some(fields) = pair.configuration else { return Ok(()) };
    let mut env = lambdas_variables(pair, fields)?;
    match fields.0.get("Environment").map(|environment| &environment["Variables"]) {
        Some(Value::Object(variables)) => {
            for (name, value) in variables.iter().filter(|(_, value)| !value.is_null()) {
                if name.is_empty() || name.contains(|c: char| c == '=' || c.is_control() || c.is_whitespace())
                {
                    return Err(
                        "the name of one of its environment variables is empty, or has a space or `=`".into(),
                    );
                }
                let value =
                    scalar(value).ok_or(format!("the environment variable {name} is a list or a map"))?;
                if value.contains("/var/task") {
                    draft.note(format!("{name} names /var/task, which holds the code only in an image"));
                }
                env.insert(name.clone(), value);
            }
        }
        Some(other) if !other.is_null() && unknown::text_of(other).is_none() => {
            return Err("its environment variables are not a map".into());
        }
        _ => {}
    }
    draft.begin_environment();
    env.iter().for_each(|(name, value)| draft.text(name, value));
    Ok(())
}

/// Those that Lambda derives from the configuration. The worker supplies the rest.
fn lambdas_variables(pair: &Pair, fields: &LambdaFields) -> ImportResult<BTreeMap<String, String>> {
    let memory = fields.number("MemorySize", 1..=i64::MAX)?.map(|size| match size {
        Maybe::Known(size) => size.to_string(),
        Maybe::Unknown(text) => text,
    });
    let is_managed = runtime(fields)?.is_some_and(|runtime| runtime != LambdaRuntime::Provided);
    let execution = fields.text("Runtime")?.filter(|name| is_managed && name != "nodejs");
    let format = fields.text("LoggingConfig.LogFormat")?.filter(|format| format != "Text");
    let default_level = (format.as_deref() == Some("JSON")).then(|| "INFO".to_owned());
    let default_group = format!("/aws/lambda/{}", pair.id.name);
    let variables = [
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", memory),
        ("AWS_LAMBDA_FUNCTION_VERSION", fields.text("Version")?.filter(|version| version != "$LATEST")),
        ("AWS_EXECUTION_ENV", execution.map(|name| format!("AWS_Lambda_{name}"))),
        ("_HANDLER", fields.text("Handler")?.filter(|handler| Some(handler) != last_word(pair).as_ref())),
        ("AWS_LAMBDA_LOG_FORMAT", format),
        ("AWS_LAMBDA_LOG_LEVEL", fields.text("LoggingConfig.ApplicationLogLevel")?.or(default_level)),
        (
            "AWS_LAMBDA_LOG_GROUP_NAME",
            fields.text("LoggingConfig.LogGroup")?.filter(|group| *group != default_group),
        ),
    ];
    Ok(variables.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect())
}
