//! Keeps a key in order when one of its messages cannot be sent.

use std::collections::HashSet;

pub(crate) const EARLIER_NOT_SENT: &str = "an earlier message of its key was not sent";

/// The keys of which a message has failed for good. A later one would overtake it, and so is not sent.
#[derive(Default)]
pub(crate) struct StoppedKeys(HashSet<String>);

impl StoppedKeys {
    /// A message with no key holds up no other.
    pub fn stop(&mut self, key: Option<&str>) {
        self.0.extend(key.map(str::to_owned));
    }

    #[cfg(feature = "cli")]
    pub fn contains(&self, key: Option<&str>) -> bool {
        key.is_some_and(|key| self.0.contains(key))
    }
}
