//! The built-in sources, a folder for each.

#[cfg_attr(not(feature = "kinesis"), path = "kinesis/disabled.rs")]
pub(crate) mod kinesis;
#[cfg(feature = "kinesis")]
pub(crate) mod sharded;
pub(crate) mod sqs;

#[cfg(feature = "cli")]
use crate::source::SourceConfig;
use crate::source::SourceType;

/// Every type of source that a settings file can name.
pub(crate) const REGISTRY: &[SourceType] = &[sqs::SOURCE_TYPE, kinesis::SOURCE_TYPE];

/// The settings behind a record that was built by hand, whose details are a queue's.
#[cfg(any(feature = "lambda", feature = "cli"))]
pub(crate) fn detached_settings() -> crate::source::MappingSettings {
    crate::source::Mapping::from(sqs::Queue::new("pollwright")).0
}

/// Each source of the registry with no key set, for the commands that have no mapping to ask.
#[cfg(feature = "cli")]
pub(crate) fn unconfigured() -> impl Iterator<Item = &'static dyn SourceConfig> {
    use std::sync::{Arc, LazyLock};

    static SOURCES: LazyLock<Vec<Arc<dyn SourceConfig>>> =
        LazyLock::new(|| REGISTRY.iter().map(|source| (source.unconfigured)()).collect());
    SOURCES.iter().map(|source| &**source)
}

#[cfg(feature = "cli")]
pub(crate) fn admins() -> impl Iterator<Item = &'static dyn crate::source::admin::SourceAdmin> {
    unconfigured().filter_map(|source| source.admin())
}
