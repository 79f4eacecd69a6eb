//! The groups, characters and attributes that SQS refuses, whether they are sent to it or come through a topic.

use crate::record::{Attribute, AttributeValue};

/// `noun` is "queue" or "topic".
#[cfg(feature = "cli")]
pub(in crate::aws) fn check(message: &crate::record::Outgoing, noun: &str) -> Result<(), String> {
    let is_group = |key: &str| (1..=128).contains(&key.len()) && key.chars().all(|c| c.is_ascii_graphic());
    if !message.key.as_deref().is_none_or(is_group) {
        return Err(format!("a {noun}'s group is 1 to 128 ASCII letters, digits and punctuation marks"));
    }
    check_text(&crate::record::lossy_text(&message.body))?;
    message.attributes.iter().try_for_each(|(name, attribute)| {
        check_attribute(name, attribute).map_err(|problem| format!("in the attribute {name:?}, {problem}"))
    })
}

fn check_text(text: &str) -> Result<(), String> {
    // Nearly every text has no byte that could start such a character, and this finds that many bytes at a time.
    if !text.bytes().fold(false, |any, byte| any | (byte < b' ') | (byte == 0xEF)) {
        return Ok(());
    }
    let is_forbidden =
        |c: &char| (*c < ' ' && !"\t\n\r".contains(*c)) || matches!(c, '\u{FFFE}' | '\u{FFFF}');
    match text.chars().find(is_forbidden) {
        Some(c) => Err(format!("a queue does not take the character U+{:04X}", c as u32)),
        None => Ok(()),
    }
}

pub(crate) fn check_attribute(name: &str, attribute: &Attribute) -> Result<(), String> {
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if name.len() > 256 || !name.split('.').all(is_word) {
        return Err("a name is up to 256 letters, digits, `-` and `_`, with single dots between".into());
    }
    if ["aws.", "amazon."].iter().any(|prefix| name.to_ascii_lowercase().starts_with(prefix)) {
        return Err("the name's prefix is reserved for AWS".into());
    }
    if attribute.as_bytes().is_empty() {
        return Err("the value is empty".into());
    }
    if attribute.data_type.ends_with('.') {
        return Err("the type ends in a dot".into());
    }
    let is_number = |text: &str| text.parse::<f64>().is_ok_and(f64::is_finite);
    match (attribute.data_type.split('.').next().unwrap_or_default(), &attribute.value) {
        ("String", AttributeValue::Text(text)) => check_text(text),
        ("Number", AttributeValue::Text(text)) if is_number(text) => Ok(()),
        ("Binary", AttributeValue::Binary(_)) => Ok(()),
        ("String" | "Number" | "Binary", _) => Err(format!("the value is no {}", attribute.data_type)),
        _ => Err("the type must be String, Number or Binary".into()),
    }
}
