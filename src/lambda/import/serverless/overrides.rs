//! What `resources` adds to, and changes in, the resources that the framework makes.

use serde_json::Value;

use crate::source::admin::import::fields::entries;
use crate::source::admin::import::unknown;

pub(super) fn apply(
    template: &mut Value,
    resources: &Value,
    provider: &Value,
    lacks: &mut impl FnMut(String),
) {
    merge(template, resources);
    if unknown::text_of(&resources["extensions"]).is_some() {
        lacks("`resources.extensions` is skipped, since it is unknown".into());
    }
    let mut missed = Vec::new();
    for (id, extension) in entries(&resources["extensions"]) {
        let is_known = unknown::text_of(extension).or(unknown::text_of(&extension["Properties"])).is_none();
        match template["Resources"].get_mut(id).filter(|resource| is_known && resource["Type"].is_string()) {
            Some(resource) => extend(resource, extension),
            None if !is_known || is_read(id) => missed.push(id.clone()),
            None => {}
        }
    }
    // What has no type is a change to a resource that was not made under this ID.
    let untyped =
        entries(&template["Resources"]).filter(|(id, resource)| is_read(id) && resource["Type"].is_null());
    missed.extend(untyped.map(|(id, _)| id.clone()));
    for id in missed {
        lacks(format!(
            "the override of {id} is not applied, since it is unknown or matches nothing here; apply it by hand, \
             or import what `aws lambda` prints instead"
        ));
    }

    for given in provider["stackParameters"].as_array().into_iter().flatten() {
        let name = given["ParameterKey"].as_str().unwrap_or_default();
        if let Some(Value::Object(parameter)) =
            template.get_mut("Parameters").and_then(|all| all.get_mut(name))
        {
            parameter.insert("Default".into(), given["ParameterValue"].clone());
        }
    }
}

/// Changes to the rest, such as log groups and roles, make no difference to the settings.
fn is_read(id: &str) -> bool {
    id.contains("EventSourceMapping") || id.ends_with("LambdaFunction")
}

/// An extension replaces each property whole.
fn extend(resource: &mut Value, extension: &Value) {
    if let Some(condition) = extension.get("Condition") {
        resource["Condition"] = condition.clone();
    }
    if let properties @ (Value::Object(_) | Value::Null) = &mut resource["Properties"] {
        entries(&extension["Properties"]).for_each(|(key, value)| properties[key] = value.clone());
    }
}

/// As the framework does it: maps by key, and lists by position.
pub(super) fn merge(base: &mut Value, other: &Value) {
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
        (Value::Array(base), Value::Array(other)) => {
            base.resize(base.len().max(other.len()), Value::Null);
            base.iter_mut().zip(other).for_each(|(base, other)| merge(base, other));
        }
        (_, Value::Null) => {}
        (base, other) => *base = other.clone(),
    }
}
