//! The sources whose Lambda mappings can be imported.

use crate::source::admin::MappingImport;
use crate::source::event::EventSchema;
use crate::source::{Registry, SourceConfig};

#[derive(Clone, Copy)]
pub(super) struct ImportedSource {
    service_name: &'static str,
    pub import: &'static dyn MappingImport,
    pub schema: &'static EventSchema,
}

impl ImportedSource {
    pub fn all(registry: Registry) -> impl Iterator<Item = Self> {
        let imported = |source: &'static dyn SourceConfig| {
            let admin = source.admin()?;
            Some(Self {
                service_name: admin.service_name(),
                import: admin.import()?,
                schema: source.event_format().schema(),
            })
        };
        registry.unconfigured().filter_map(imported)
    }

    /// As in "SQS, Kinesis and RabbitMQ".
    pub fn service_names(registry: Registry) -> String {
        let mut names: Vec<_> = Self::all(registry).map(|source| source.service_name).collect();
        let last = names.pop().unwrap_or_default();
        format!("{} and {last}", names.join(", "))
    }
}
