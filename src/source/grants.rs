//! The permissions that a source tells `policy` of.

use std::collections::{BTreeMap, BTreeSet};

/// The IAM actions that a worker needs, by resource.
#[derive(Debug, Default)]
pub struct Grants(BTreeMap<String, BTreeSet<&'static str>>);

impl Grants {
    /// Allows these actions, such as `dynamodb:UpdateItem`, on the resource with this ARN.
    pub fn allow(&mut self, resource: impl Into<String>, actions: &[&'static str]) {
        self.0.entry(resource.into()).or_default().extend(actions);
    }

    #[cfg(feature = "cli")]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &BTreeSet<&'static str>)> {
        self.0.iter()
    }
}
