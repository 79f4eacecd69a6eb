//! A service's functions as `AWS::Lambda::Function` resources, with the framework's defaults.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::events;
use crate::lambda::import::TemplateContext;
use crate::lambda::import::template::HINTS;
use crate::source::admin::import::fields::{entries, is_blank};
use crate::source::admin::import::{ImportResult, unknown};

const DEFAULT_TIMEOUT: u32 = 6;
const DEFAULT_MEMORY: u32 = 1024;
/// Its version depends on the framework's.
const DEFAULT_RUNTIME: &str = "nodejs";

pub(super) struct Service {
    pub name: String,
    pub stage: String,
    pub provider: Value,
    pub package: Value,
    pub plugins: Value,
}

impl Service {
    pub fn plugins(&self) -> Vec<&str> {
        let plugins = self.plugins.get("modules").unwrap_or(&self.plugins).as_array().into_iter().flatten();
        plugins.filter_map(Value::as_str).filter(|name| !unknown::is_in(name)).collect()
    }

    pub fn add_function(
        &self,
        key: &str,
        function: &Value,
        context: TemplateContext,
        resources: &mut Value,
        lacks: &mut impl FnMut(String),
    ) -> ImportResult<()> {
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
        let reader = events::EventReader {
            key,
            target,
            consumer_suffix,
            unknowns: context.unknowns,
            registry: context.registry,
        };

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
            let Some(mut mapping) = reader.mapping(event)? else {
                let kinds: Vec<&str> = entries(event).map(|(kind, _)| &**kind).collect();
                if !kinds.is_empty() && !kinds.iter().copied().any(events::is_the_frameworks) {
                    lacks(format!(
                        "the {} event of {key} is skipped, since only its plugin can expand it",
                        kinds.join(", ")
                    ));
                }
                others.extend(kinds);
                continue;
            };
            mapping["Condition"] = function["condition"].clone();
            let mut own_id = events::id_suffix(event).map(|suffix| id_prefix(key) + &suffix);
            if let Some(taken) = own_id.take_if(|own_id| resources.get(&*own_id).is_some()) {
                lacks(format!(
                    "two events of {key} have the ID {taken}, so the framework deployed them as one"
                ));
            }
            resources[own_id.unwrap_or(format!("{id}Event{}", place + 1))] = mapping;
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
            "Condition": function["condition"],
            "Metadata": { HINTS: { "key": key, "alias": alias, "notes": notes } },
            "Properties": self.properties(key, function, context),
        });
        Ok(())
    }

    fn properties(&self, key: &str, function: &Value, context: TemplateContext) -> Value {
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

    fn code(&self, function: &Value, runtime: &Value, context: TemplateContext) -> Value {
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
pub(super) fn logical_id(key: &str) -> String {
    id_prefix(key) + "LambdaFunction"
}

fn id_prefix(key: &str) -> String {
    events::capitalized(&key.replace('-', "Dash").replace('_', "Underscore"))
}
