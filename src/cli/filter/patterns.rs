//! A file of patterns: bare, or inside the structures of Lambda's API.

use serde_json::Value;

use crate::payload::Filter;

/// The text of each pattern. No record has a field with a wrapper's name, so the forms cannot be confused.
pub(super) fn read(text: &str) -> Result<Vec<String>, String> {
    let mut patterns = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter() {
        collect(&value.map_err(|error| format!("it is not JSON: {error}"))?, &mut patterns);
    }
    if patterns.is_empty() {
        return Err("it holds no pattern".into());
    }
    for (number, pattern) in (1..).zip(&patterns) {
        Filter::new(pattern).map_err(|error| format!("filter {number} is invalid: {error}"))?;
    }
    Ok(patterns)
}

fn collect(value: &Value, patterns: &mut Vec<String>) {
    let only_field = value.as_object().filter(|fields| fields.len() == 1).and_then(|it| it.iter().next());
    let is_wrapper = |key: &str| ["Filters", "Pattern"].iter().any(|name| name.eq_ignore_ascii_case(key));
    // `FilterCriteria` stands among a mapping's other settings.
    let inner = value.get("FilterCriteria").or(only_field.filter(|(key, _)| is_wrapper(key)).map(|it| it.1));
    match (inner, value) {
        (Some(inner), _) => collect(inner, patterns),
        (None, Value::Array(items)) => items.iter().for_each(|item| collect(item, patterns)),
        (None, Value::String(text)) => patterns.push(text.clone()),
        (None, _) => patterns.push(value.to_string()),
    }
}
