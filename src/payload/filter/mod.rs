//! Lambda's filter patterns, with all of EventBridge's operators.

mod matcher;
mod paths;
mod pattern;
mod set;

use serde_json::Value;

use paths::Paths;
use pattern::Pattern;
pub(crate) use set::Filters;

const MAX_PATTERN_LENGTH: usize = 4096;

/// A compiled filter pattern. A mapping takes patterns as text; this is for trying one out.
///
/// ```
/// let filter = pollwright::Filter::new(r#"{"body": {"cents": [{"numeric": [">", 100]}]}}"#)?;
/// assert!(filter.matches(r#"{"body": {"cents": 250}}"#)?);
/// # Ok::<(), pollwright::FilterError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Filter(Pattern);

/// Why a pattern is invalid, or an event cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FilterError(String);

impl Filter {
    /// Compiles a pattern of up to 4,096 characters.
    pub fn new(pattern: &str) -> Result<Self, FilterError> {
        let json: Value =
            serde_json::from_str(pattern).map_err(|error| FilterError(format!("it is not JSON: {error}")))?;
        // Spaces do not count, so that a pattern may be laid out for reading.
        if json.to_string().chars().count() > MAX_PATTERN_LENGTH {
            return Err(FilterError(format!("it has more than {MAX_PATTERN_LENGTH} characters")));
        }
        Pattern::compile(&json, &[]).map(Self).map_err(FilterError)
    }

    /// Whether an event, which is a JSON object, matches.
    pub fn matches(&self, event: &str) -> Result<bool, FilterError> {
        let event = Paths::of([&self.0]).read(event.as_bytes());
        match event.map_err(|error| FilterError(format!("the event cannot be read: {error}")))? {
            event @ Value::Object(_) => {
                Ok(self.0.matches(&event, &|key, is_leaf| suits_body(&event, key, is_leaf)))
            }
            _ => Err(FilterError("the event is not a JSON object".into())),
        }
    }
}

/// As in Lambda, a pattern for JSON never matches a body of plain text, nor one for plain text JSON.
fn suits_body(event: &Value, key: &str, is_leaf: bool) -> bool {
    !matches!(key, "body" | "data")
        || event.get(key).is_none_or(|body| match body {
            Value::String(_) => is_leaf,
            Value::Object(_) | Value::Array(_) => !is_leaf,
            _ => true,
        })
}
