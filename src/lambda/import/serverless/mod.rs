//! A `serverless.yml`, which is turned into the template that the Serverless Framework would deploy.

mod events;
mod overrides;
mod service;
mod syntax;
mod variables;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::budget::{ExpansionBudget, weight};
use super::found::Found;
use super::{TemplateContext, template};
use crate::source::admin::import::fields::{entries, scalar};
use crate::source::admin::import::{ImportResult, unknown};
use overrides::merge;
use service::{Service, logical_id};
use variables::ServerlessVariables;

/// Returns the names that `--parameter` may set.
pub(super) fn read(root: &Value, context: TemplateContext, found: &mut Found) -> ImportResult<Vec<String>> {
    if !root["provider"]["variableSyntax"].is_null() {
        return Err("`provider.variableSyntax` is not supported; import the output of `serverless print`, \
            without that key"
            .into());
    }
    let variables = ServerlessVariables::new(root, context);
    let service = variables.get(&["service"])?;
    let service = Service {
        name: scalar(service.get("name").unwrap_or(&service)).ok_or("`service` is not a name")?,
        stage: variables.stage()?,
        provider: variables.get(&["provider"])?,
        package: variables.get(&["package"])?,
        plugins: variables.get(&["plugins"])?,
    };
    if service.provider["name"].as_str().is_none_or(|name| name.trim() != "aws") {
        return Err("`provider.name` is not aws".into());
    }
    if context.options.stage.is_none() && !unknown::is_in(&service.stage) {
        found
            .report
            .notes
            .push(context.document.blame("it is read for its default stage; pass --stage for another"));
    }
    let mut lacks = |note: String| found.report.lacks(context.document.blame(&note));
    if root.get("constructs").is_some() {
        lacks("`constructs` is skipped, since only its plugin can expand it".into());
    }

    // Each of these is a map, or a list of maps.
    let mut section = |key: &str| {
        let mut merged = json!({});
        let value = variables.get(&[key])?;
        for part in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
            match unknown::text_of(part).or(unknown::text_of(&part["Resources"])) {
                Some(text) => lacks(format!(
                    "some `{key}` are skipped, since they are {}",
                    context.unknowns.meaning(text)
                )),
                None if part.is_object() => merge(&mut merged, part),
                None if part.is_null() => {}
                None => return Err(format!("`{key}` is not a map")),
            }
        }
        Ok(merged)
    };
    let functions = section("functions")?;
    let resources = section("resources")?;

    let mut template = json!({ "Resources": {} });
    let budget = ExpansionBudget::default();
    for (key, function) in entries(&functions).filter(|(_, function)| !function.is_null()) {
        if let Some(text) = unknown::text_of(function).or(unknown::text_of(&function["events"])) {
            lacks(format!("{key} is skipped, since it needs {}", context.unknowns.meaning(text)));
            continue;
        }
        let added = service.add_function(key, function, context, &mut template["Resources"], &mut lacks);
        added.map_err(|problem| format!("functions.{key}: {problem}"))?;
        // Each function has a copy of what it inherits.
        budget.spend(weight(&template["Resources"][logical_id(key)]))?;
    }
    overrides::apply(&mut template, &resources, &service.provider, &mut lacks);

    if service.plugins().contains(&"serverless-dotenv-plugin") {
        lacks(
            "serverless-dotenv-plugin gives each function the variables of `.env`; add them as `env`".into(),
        );
    }
    if service.plugins().contains(&"serverless-pseudo-parameters") {
        with_pseudo_parameters(&mut template);
    }

    let stack =
        scalar(&service.provider["stackName"]).unwrap_or(format!("{}-{}", service.name, service.stage));
    let deployed = context.stack.pseudo_parameter("AWS::StackName");
    if let Some(deployed) = deployed.filter(|&deployed| deployed != stack && !unknown::is_in(&stack)) {
        return Err(format!(
            "at this stage it is not the stack {deployed}, which is described; pass its --stage"
        ));
    }
    let implied = BTreeMap::from([("AWS::Region", variables.region()?), ("AWS::StackName", stack)]);
    let mut parameters = template::read_with(&template, context, implied, found)?;
    let unset = Vec::from_iter(variables.unset.take()).join(", ");
    if !unset.is_empty() {
        let note =
            format!("these have their fallbacks; set any that your deploy sets, and import again: {unset}");
        found.report.notes.push(context.document.blame(&note));
    }
    parameters.extend(variables.asked.take());
    Ok(parameters)
}

/// That plugin reads `#{AWS::Region}` as `Fn::Sub` reads `${AWS::Region}`.
fn with_pseudo_parameters(value: &mut Value) {
    match value {
        Value::String(text) if text.contains("#{") => *value = json!({ "Fn::Sub": text.replace("#{", "${") }),
        Value::Array(items) => items.iter_mut().for_each(with_pseudo_parameters),
        Value::Object(map) => map.values_mut().for_each(with_pseudo_parameters),
        _ => {}
    }
}
