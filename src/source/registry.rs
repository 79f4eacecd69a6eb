//! The types of source that the `pollwright` command knows.

use std::sync::Arc;

use super::admin::SourceAdmin;
use super::{SourceConfig, SourceType};

/// A program makes one, and it lasts to the end.
#[derive(Clone, Copy)]
pub(crate) struct Registry {
    types: &'static [SourceType],
    unconfigured: &'static [Arc<dyn SourceConfig>],
}

impl Registry {
    pub fn new(types: Vec<SourceType>) -> Self {
        let unconfigured: Vec<_> = types.iter().map(|source| (source.unconfigured)()).collect();
        Self { types: types.leak(), unconfigured: unconfigured.leak() }
    }

    pub fn types(self) -> &'static [SourceType] {
        self.types
    }

    /// Each source with no key set, for the commands that have no mapping to ask.
    pub fn unconfigured(self) -> impl Iterator<Item = &'static dyn SourceConfig> {
        self.unconfigured.iter().map(|source| &**source)
    }

    pub fn admins(self) -> impl Iterator<Item = &'static dyn SourceAdmin> {
        self.unconfigured().filter_map(|source| source.admin())
    }
}
