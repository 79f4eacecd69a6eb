//! The kinds of sink that a settings file can name, and what each supplies.

use std::fmt::{Debug, Display};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::SinkGrants;
use crate::aws::Clients;
use crate::config::{Checked, TableReader};
use crate::record::Error;
use crate::sinks::{OpenSink, Schema};
use crate::source::MappingSettings;
use crate::source::admin::Emulator;

/// Every kind of sink that a settings file can name.
pub(super) const KINDS: &[SinkKind] = &[
    crate::sinks::s3::config::KIND,
    crate::sinks::http::config::KIND,
    crate::sinks::opensearch::config::KIND,
    crate::sinks::pipe::config::QUEUE,
    crate::sinks::pipe::config::STREAM,
    crate::sinks::pipe::config::TOPIC,
];

/// A sink's entry in the registry.
pub(crate) struct SinkKind {
    /// The key inside `sink` that chooses this kind, and gives its address.
    pub key: &'static str,
    /// Reads the table under `sink`, with that key.
    pub read: fn(&mut TableReader<'_>) -> Result<Box<dyn SinkConfig>, Error>,
}

/// The settings of one sink. The command reaches a sink through this.
#[async_trait(?Send)]
pub(crate) trait SinkConfig: Debug + Send + Sync {
    /// Makes every check that needs no network. An error names a key inside `sink`, or else `schema`.
    fn validate(&self, input: SinkInput) -> Checked;

    /// The fields without which it refuses a record. A mapping's `sql` must give them.
    fn needed_fields(&self) -> Vec<String> {
        Vec::new()
    }

    fn takes_schema(&self) -> bool {
        false
    }

    fn keeps_order(&self) -> bool {
        true
    }

    /// The bucket that it writes to, and what all its keys start with.
    fn fixed_place(&self) -> Option<(String, String)> {
        None
    }

    /// The batch settings for a mapping that sets none.
    fn batching(&self) -> SinkBatching;

    fn calls_aws(&self) -> bool {
        true
    }

    /// Finds the destination, and writes nothing to it. `check` calls this too.
    async fn open(&self, context: SinkContext<'_>) -> Result<Arc<dyn OpenSink>, Error>;

    /// What else `check` finds wrong, once the sink has opened.
    async fn problems(&self, _context: SinkContext<'_>) -> Vec<String> {
        Vec::new()
    }

    /// Allows what a worker needs to write to it, for `policy`.
    async fn grant(&self, _clients: &mut Clients, _grants: &mut SinkGrants) -> Result<(), Error> {
        Ok(())
    }

    /// Creates the destination, for `dev up`.
    async fn provision(&self, _emulator: &mut Emulator) -> Result<(), Error> {
        Ok(())
    }
}

/// What comes with the records that a sink will get.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SinkInput {
    /// The mapping has a `schema`, or `sql` whose rows have one.
    pub has_schema: bool,
    /// They come straight from a transform, which may set [`PartitionKeys`](crate::sinks::PartitionKeys).
    pub has_partition_keys: bool,
    /// They are the lines of a backup, which wrap the source's records.
    pub is_backup: bool,
}

/// A batch closes when it reaches any of these.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SinkBatching {
    pub records: usize,
    pub bytes: usize,
    pub window: Duration,
}

/// What the command gives a sink to open it with.
pub(crate) struct SinkContext<'a> {
    pub clients: &'a mut Clients,
    pub mapping: &'a MappingSettings,
    /// That of the records that the sink will get: the mapping's own, or that of its `sql`'s rows.
    pub schema: Option<&'a Schema>,
    /// `sink` or `backup`.
    pub(super) key: &'static str,
}

impl SinkContext<'_> {
    /// Whether its records come straight from a transform.
    pub fn follows_transform(&self) -> bool {
        self.key == "sink" && self.mapping.has_command() && self.mapping.sql.is_none()
    }

    /// A mistake in one of the sink's own keys.
    pub fn config_error(&self, inner_key: &str, message: impl Display) -> Error {
        self.mapping.config_error(&format!("{}.{inner_key}", self.key), message)
    }
}
