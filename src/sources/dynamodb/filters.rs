//! Refuses a filter that leaves out an attribute's type. It could match nothing, and so would skip every change.

use serde_json::Value;

use crate::config::Checked;
use crate::config::check::refuse;

const ITEMS: [&str; 3] = ["Keys", "NewImage", "OldImage"];
const TYPES: [&str; 10] = ["S", "N", "B", "BOOL", "NULL", "SS", "NS", "BS", "M", "L"];

pub(super) fn check(filters: &[String]) -> Checked {
    for (number, text) in (1..).zip(filters) {
        // A pattern that is not JSON is refused when it is compiled.
        let pattern = serde_json::from_str(text).unwrap_or(Value::Null);
        if let Some(path) = untyped_leaf(&pattern, "") {
            let message = format!(
                r#"filter {number} is invalid: a change has no value at {path:?}. Test an attribute under its type, as in {{"dynamodb": {{"NewImage": {{"NAME": {{"S": ["a"]}}}}}}}}"#
            );
            return refuse("filters", message);
        }
    }
    Ok(())
}

/// The path of the first test of a value that is inside an item, and not under a type.
fn untyped_leaf(pattern: &Value, path: &str) -> Option<String> {
    let inner = |(key, value): (&String, &Value)| match value {
        Value::Array(options) if key == "$or" => options.iter().find_map(|option| untyped_leaf(option, path)),
        _ => untyped_leaf(value, format!("{path}.{key}").trim_start_matches('.')),
    };
    let Value::Array(tests) = pattern else { return pattern.as_object()?.iter().find_map(inner) };
    let keys: Vec<&str> = path.split('.').collect();
    let ["dynamodb", item, _, ..] = keys[..] else { return None };
    let is_typed = keys.len() > 3 && keys.last().is_some_and(|last| TYPES.contains(last));
    // The filter itself explains what `exists` finds.
    let tests_presence = tests.iter().any(|test| test.get("exists").is_some());
    (ITEMS.contains(&item) && !is_typed && !tests_presence).then(|| path.into())
}
