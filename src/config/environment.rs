//! `${NAME}` and `${NAME:-default}` in the values of a settings file.

/// Replaces each reference with what `lookup` finds. `$${` stands for a literal `${`.
///
/// What a variable holds is used as it is, and never expanded again.
pub(super) fn expand(text: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or("a `${` has no closing `}`")?;
        expanded.extend([before, &resolve(reference, &lookup)?]);
        rest = after;
    }
    Ok(expanded + rest)
}

fn resolve(reference: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let (name, default) =
        reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_name || reference.contains("${") {
        // It is not quoted, since it may be part of a password.
        return Err(
            "a `${` starts no reference; write `${NAME}`, `${NAME:-default}`, or `$${` for itself".into()
        );
    }
    match (lookup(name), default) {
        (Some(value), Some(default)) if value.is_empty() => Ok(default.into()),
        (Some(value), _) => Ok(value),
        (None, Some(default)) => Ok(default.into()),
        (None, None) => Err(format!(
            "the environment variable {name} is not set; set it, or write `${{{name}:-default}}`"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        let variables = [("STAGE", "prod"), ("EMPTY", ""), ("SNEAKY", "${STAGE}")];
        expand(text, |name| {
            variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into())
        })
    }

    #[test]
    fn references_are_replaced_once() {
        for (text, value) in [
            ("orders-${STAGE}-${STAGE}", "orders-prod-prod"),
            ("${UNSET:-a:-b}", "a:-b"),
            ("${EMPTY:-dev}", "dev"),
            ("x${EMPTY}", "x"),
            ("${SNEAKY}", "${STAGE}"),
            ("$${STAGE} costs $5", "${STAGE} costs $5"),
        ] {
            assert_eq!(expanded(text).as_deref(), Ok(value));
        }
    }

    #[test]
    fn a_broken_reference_is_an_error() {
        for text in ["${UNSET}", "${STAGE", "${}", "${STAGE:dev}", "${UNSET:-${STAGE}}"] {
            assert!(expanded(text).is_err(), "{text}");
        }
    }
}
