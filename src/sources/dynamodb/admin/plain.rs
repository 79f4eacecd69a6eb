//! Plain JSON as an item, for `send` and `invoke`. A number keeps its digits, however many it has.

use std::collections::HashMap;

use serde_dynamo::AttributeValue;
use serde_json::value::RawValue;

/// DynamoDB's own limit.
const MAX_DEPTH: usize = 32;

pub(super) type PlainItem = HashMap<String, AttributeValue>;

pub(super) fn parse_item(json: &[u8]) -> Result<PlainItem, String> {
    let json = serde_json::from_slice(json).map_err(|error| format!("it is not JSON: {error}"))?;
    match attribute(json, 0)? {
        AttributeValue::M(item) => Ok(item),
        _ => Err("an item is a JSON object".into()),
    }
}

fn attribute(json: &RawValue, depth: usize) -> Result<AttributeValue, String> {
    if depth > MAX_DEPTH {
        return Err(format!("it is nested more than {MAX_DEPTH} deep"));
    }
    let text = json.get();
    let unreadable = |error| format!("it cannot be read: {error}");
    Ok(match text.as_bytes()[0] {
        b'{' => {
            let members: HashMap<String, &RawValue> = serde_json::from_str(text).map_err(unreadable)?;
            let member = |(name, value)| Ok((name, attribute(value, depth + 1)?));
            AttributeValue::M(members.into_iter().map(member).collect::<Result<_, String>>()?)
        }
        b'[' => {
            let elements: Vec<&RawValue> = serde_json::from_str(text).map_err(unreadable)?;
            AttributeValue::L(
                elements.into_iter().map(|value| attribute(value, depth + 1)).collect::<Result<_, _>>()?,
            )
        }
        b'"' => AttributeValue::S(serde_json::from_str(text).map_err(unreadable)?),
        b't' | b'f' => AttributeValue::Bool(text == "true"),
        b'n' => AttributeValue::Null(true),
        _ => AttributeValue::N(text.into()),
    })
}
