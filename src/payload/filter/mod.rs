//! Lambda's filter patterns, with all of EventBridge's operators.

mod body_format;
mod effort;
mod envelope;
mod evaluation;
mod fit;
mod matcher;
mod node;
mod paths;
mod pattern;
mod set;

use serde_json::Value;

pub(crate) use effort::Effort;
use evaluation::Evaluation;
use fit::{Fit, Slip};
use node::{Node, NodeReader};
use paths::Paths;
use pattern::FilterPattern;
pub(crate) use set::{FilterVerdict, Filters};

use super::json;
use crate::record::Message;

const MAX_PATTERN_LENGTH: usize = 4096;

/// A compiled filter pattern. A mapping takes patterns as text; this is for trying one out.
///
/// ```
/// let filter = pollwright::Filter::new(r#"{"body": {"cents": [{"numeric": [">", 100]}]}}"#)?;
/// assert!(filter.matches(r#"{"body": {"cents": 250}}"#)?);
/// # Ok::<(), pollwright::FilterError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Filter {
    pattern: FilterPattern,
    paths: Paths,
}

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
        let pattern = FilterPattern::compile(&json, &[]).map_err(FilterError)?;
        Ok(Self { paths: Paths::of([&pattern]), pattern })
    }

    /// Whether an event, which is a JSON object, matches.
    ///
    /// The event is taken as it stands. `pollwright filter test` also opens its body, as a worker does.
    pub fn matches(&self, event: &str) -> Result<bool, FilterError> {
        self.matches_with_body(event, None)
    }

    /// The message's body and envelope take the place of the event's own body, as in a worker.
    pub(crate) fn matches_with_body(
        &self,
        event: &str,
        message: Option<&Message>,
    ) -> Result<bool, FilterError> {
        let effort = Effort::unlimited();
        let event = NodeReader(&effort).json(json::trim(event), &self.paths, 0);
        let event = event.map_err(|error| FilterError(format!("the event cannot be read: {error}")))?;
        let Node::Object(mut fields) = event else {
            return Err(FilterError("the event is not a JSON object".into()));
        };
        let mut envelope = None;
        if let (Some(message), Some(branch)) = (message, self.paths.find("body")) {
            fields.retain(|(key, _)| key != "body");
            fields.push(("body".into(), NodeReader(&effort).body(&message.body, &branch.inner)));
            envelope = NodeReader(&effort).envelope(message, &branch.inner);
        }
        let event = Node::Object(fields);
        let evaluation = Evaluation::new(&event, envelope.as_ref(), &effort);
        match evaluation.fit(&self.pattern) {
            Fit::Nearly(slip @ Slip::Unreadable, path) => {
                Err(FilterError(format!("at {:?}, {slip}", path.join("."))))
            }
            fit => Ok(fit.is_yes()),
        }
    }
}

/// A pattern in a form that can be compared: spaces and the order of keys make no difference.
pub(crate) fn canonical_pattern(pattern: &str) -> String {
    let Ok(mut json) = serde_json::from_str::<Value>(pattern) else { return pattern.into() };
    json.sort_all_objects();
    json.to_string()
}
