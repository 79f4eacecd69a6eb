//! A `serverless.yml`, which is turned into the template that the Serverless Framework would deploy.

mod events;
mod syntax;
mod variables;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::budget::{Budget, weight};
use super::fields::{entries, is_blank, scalar};
use super::found::Found;
use super::template::{self, HINTS};
use super::{Context, Fallible, unknown};
use variables::Variables;

const DEFAULT_TIMEOUT: u32 = 6;
const DEFAULT_MEMORY: u32 = 1024;
/// Its version depends on the framework's.
const DEFAULT_RUNTIME: &str = "nodejs";

/// Returns the names that `--parameter` may set.
pub(super) fn read(root: &Value, context: Context, found: &mut Found) -> Fallible<Vec<String>> {
    let variables = Variables::new(root, context);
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
    let (functions, resources) = (section("functions")?, section("resources")?);

    let (mut template, budget) = (json!({ "Resources": {} }), Budget::default());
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
    merge(&mut template, &resources);
    for (id, extension) in entries(&resources["extensions"]) {
        let properties = template
            .get_mut("Resources")
            .and_then(|all| all.get_mut(id)?.get_mut("Properties")?.as_object_mut());
        if let Some(properties) = properties {
            properties
                .extend(entries(&extension["Properties"]).map(|(key, value)| (key.clone(), value.clone())));
        }
    }

    if service.plugins().contains(&"serverless-pseudo-parameters") {
        with_pseudo_parameters(&mut template);
    }

    let stack =
        scalar(&service.provider["stackName"]).unwrap_or(format!("{}-{}", service.name, service.stage));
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

struct Service {
    name: String,
    stage: String,
    provider: Value,
    package: Value,
    plugins: Value,
}

impl Service {
    fn plugins(&self) -> Vec<&str> {
        let plugins = self.plugins.get("modules").unwrap_or(&self.plugins).as_array().into_iter().flatten();
        plugins.filter_map(Value::as_str).filter(|name| !unknown::is_in(name)).collect()
    }

    fn add_function(
        &self,
        key: &str,
        function: &Value,
        context: Context,
        resources: &mut Value,
        lacks: &mut impl FnMut(String),
    ) -> Fallible<()> {
        if !function.is_object() {
            return Err("it is not a map".into());
        }
        let id = logical_id(key);
        let alias = match () {
            () if !is_blank(&function["provisionedConcurrency"])
                && function["provisionedConcurrency"] != 0 =>
            {
                Some("provisioned")
            }
            () if function["snapStart"] == true => Some("snapstart"),
            () => None,
        };
        let arn = json!({ "Fn::GetAtt": [id, "Arn"] });
        let target = alias.map_or(arn.clone(), |alias| json!({ "Fn::Join": [":", [arn, alias]] }));
        let has_long_names = !is_blank(&self.provider["kinesis"]["consumerNamingMode"]);
        let consumer_suffix =
            if has_long_names { format!("{}{}", self.name, self.stage) } else { String::new() };
        let reader = events::Reader { key, target, consumer_suffix, unknowns: context.unknowns };

        let mut others = BTreeSet::new();
        let events = match &function["events"] {
            Value::Array(events) => &events[..],
            Value::Null => &[],
            _ => return Err("`events` is not a list".into()),
        };
        for (place, event) in events.iter().enumerate() {
            if let Some(text) = unknown::text_of(event) {
                lacks(format!(
                    "an event of {key} is skipped, since it is {}",
                    context.unknowns.meaning(text)
                ));
            }
            match reader.mapping(event)? {
                Some(mapping) => resources[format!("{id}Event{}", place + 1)] = mapping,
                None => others.extend(entries(event).map(|(kind, _)| kind.as_str())),
            }
        }

        let mut notes = Vec::new();
        if !others.is_empty() {
            notes.push(format!("its other events stay with Lambda: {}", Vec::from_iter(others).join(", ")));
        }
        let plugins = self.plugins();
        if !plugins.is_empty() {
            notes.push(format!(
                "what these plugins build or change is not carried over: {}",
                plugins.join(", ")
            ));
        }
        resources[id] = json!({
            "Type": "AWS::Lambda::Function",
            "Metadata": { HINTS: { "key": key, "alias": alias, "notes": notes } },
            "Properties": self.properties(key, function, context),
        });
        Ok(())
    }

    fn properties(&self, key: &str, function: &Value, context: Context) -> Value {
        let inherited = |key: &str, default: Value| {
            [&function[key], &self.provider[key]]
                .into_iter()
                .find(|value| !value.is_null())
                .cloned()
                .unwrap_or(default)
        };
        let name = function.get("name").filter(|name| !name.is_null()).cloned();
        let logs =
            |key: &str| function["logs"].get(key).unwrap_or(&self.provider["logs"]["lambda"][key]).clone();
        let mut environment = json!({});
        for own in [&self.provider["environment"], &function["environment"]] {
            match (own, environment.as_object_mut()) {
                (Value::Object(own), Some(all)) => all.extend(own.clone()),
                (Value::Null, _) | (_, None) => {}
                // One that is unknown or not a map leaves the whole in that state.
                (other, _) => environment = other.clone(),
            }
        }
        let image = &function["image"];
        let is_zip = image.is_null();
        json!({
            "FunctionName": name.unwrap_or(format!("{}-{}-{key}", self.name, self.stage).into()),
            "PackageType": if is_zip { "Zip" } else { "Image" },
            "ImageConfig": { "EntryPoint": image["entryPoint"], "Command": image["command"] },
            "Runtime": is_zip.then(|| inherited("runtime", DEFAULT_RUNTIME.into())),
            "Handler": function["handler"],
            "Code": self.code(function, &inherited("runtime", Value::Null), context),
            "Timeout": inherited("timeout", DEFAULT_TIMEOUT.into()),
            "MemorySize": inherited("memorySize", DEFAULT_MEMORY.into()),
            "Environment": { "Variables": environment },
            "ReservedConcurrentExecutions": function["reservedConcurrency"],
            "Layers": is_zip.then(|| inherited("layers", Value::Null)),
            "FileSystemConfigs": function["fileSystemConfig"],
            "VpcConfig": { "SubnetIds": inherited("vpc", Value::Null)["subnetIds"] },
            "LoggingConfig": {
                "LogFormat": logs("logFormat"), "ApplicationLogLevel": logs("applicationLogLevel"), "LogGroup": logs("logGroup"),
            },
        })
    }

    fn code(&self, function: &Value, runtime: &Value, context: Context) -> Value {
        let artifact = function["package"].get("artifact").or(self.package.get("artifact"));
        let is_packaged_alone =
            [&function["package"], &self.package].iter().any(|package| package["individually"] == true);
        let is_custom = runtime.as_str().is_some_and(|name| name.starts_with("provided"));
        match (artifact, function.get("module")) {
            (Some(artifact), _) => artifact.clone(),
            // Each package has a `bootstrap` of its own, and the service's folder can hold only one.
            _ if is_custom && (is_packaged_alone || !is_blank(&self.plugins)) => {
                context.unknowns.anonymous("").into()
            }
            // serverless-python-requirements makes this folder the root of the package.
            (None, Some(module)) if is_packaged_alone => module.clone(),
            _ => ".".into(),
        }
    }
}

/// The ID by which `resources` can refer to a function.
fn logical_id(key: &str) -> String {
    let name = key.replace('-', "Dash").replace('_', "Underscore");
    let mut letters = name.chars();
    let first = letters.next().map(|first| first.to_ascii_uppercase());
    format!("{}LambdaFunction", first.into_iter().chain(letters).collect::<String>())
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

fn merge(base: &mut Value, other: &Value) {
    match (base, other) {
        (Value::Object(base), Value::Object(other)) => {
            for (key, value) in other {
                // Two different intrinsic functions must not become one map.
                if key == "Ref" || key.starts_with("Fn::") {
                    base.retain(|old, _| old != "Ref" && !old.starts_with("Fn::"));
                }
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (_, Value::Null) => {}
        (base, other) => *base = other.clone(),
    }
}
