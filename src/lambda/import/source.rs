//! The sources whose Lambda mappings can be imported.

use crate::source::SourceConfig;
use crate::source::admin::MappingImport;
use crate::source::event::EventSchema;

#[derive(Clone, Copy)]
pub(super) struct ImportedSource {
    service_name: &'static str,
    pub import: &'static dyn MappingImport,
    pub schema: &'static EventSchema,
}

impl ImportedSource {
    pub fn all() -> impl Iterator<Item = Self> {
        let imported = |source: &'static dyn SourceConfig| {
            let admin = source.admin()?;
            Some(Self {
                service_name: admin.service_name(),
                import: admin.import()?,
                schema: source.event_format().schema(),
            })
        };
        crate::sources::unconfigured().filter_map(imported)
    }

    /// As in "SQS and Kinesis".
    pub fn service_names() -> String {
        Self::all().map(|source| source.service_name).collect::<Vec<_>>().join(" and ")
    }
}
