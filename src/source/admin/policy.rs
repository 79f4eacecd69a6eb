//! What a source tells `policy`.

use std::collections::{BTreeMap, BTreeSet};

/// IAM actions, by resource.
#[derive(Default)]
pub(crate) struct Grants(BTreeMap<String, BTreeSet<&'static str>>);

impl Grants {
    pub fn allow(&mut self, resource: impl Into<String>, actions: &[&'static str]) {
        self.0.entry(resource.into()).or_default().extend(actions);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &BTreeSet<&'static str>)> {
        self.0.iter()
    }
}

/// A secret in Secrets Manager.
pub(crate) struct LoginSecret {
    pub arn: String,
    pub kms_key: Option<String>,
}
