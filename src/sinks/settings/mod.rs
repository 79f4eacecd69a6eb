//! A mapping's sink, as the settings file describes it.

mod grants;
mod kinds;
mod overlap;
mod read;

use std::any::Any;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use grants::SinkGrants;
pub(crate) use kinds::{SinkBatching, SinkConfig, SinkContext, SinkInput, SinkKind};
pub(crate) use read::read_keys;

use super::{OpenSink, Schema};
use crate::aws::{Clients, QueueAddress};
use crate::config::check::refuse;
use crate::config::{Checked, OnExhausted, SinkKeyValues};
use crate::record::Error;
use crate::source::MappingSettings;

/// A FIFO queue hands out no more of a group while ten of its messages wait for their batch to fill.
const LONGEST_FIFO_WINDOW: Duration = Duration::from_secs(1);
/// A window's records go to its query and not to the sink, so they have no reason to wait.
const WINDOW_BATCHING: SinkBatching =
    SinkBatching { records: 10_000, bytes: 6 << 20, window: Duration::ZERO };

#[derive(Debug)]
pub(crate) struct SinkSettings {
    pub sink: ConfiguredSink,
    pub backup: Option<ConfiguredSink>,
    pub schema: Option<Schema>,
}

// Nothing in it changes once it has been read.
impl RefUnwindSafe for SinkSettings {}

impl SinkKeyValues for SinkSettings {}

impl SinkSettings {
    pub fn of(mapping: &MappingSettings) -> Option<&Self> {
        (mapping.sink.as_deref()? as &dyn Any).downcast_ref()
    }

    /// The mapping's sink and its backup, as far as it has them.
    pub fn destinations(mapping: &MappingSettings) -> impl Iterator<Item = &ConfiguredSink> {
        Self::of(mapping)
            .into_iter()
            .flat_map(|settings| std::iter::once(&settings.sink).chain(&settings.backup))
    }

    pub fn calls_aws(mapping: &MappingSettings) -> bool {
        Self::destinations(mapping).any(|destination| destination.config.calls_aws())
    }

    /// Whether a transform or SQL goes on with a key after it has rejected one of its records. Otherwise the rest of
    /// the batch runs again for each. The record must be sure to leave, or those behind it would be stored twice.
    pub fn passes_rejects(&self, mapping: &MappingSettings) -> bool {
        let is_sure_to_leave = mapping.dead_letter.is_some() && mapping.on_exhausted != OnExhausted::Hold;
        is_sure_to_leave && !self.sink.config.keeps_order()
    }

    /// Makes every check that needs no network.
    pub fn validate(&self, mapping: &MappingSettings) -> Checked {
        let has_sql = mapping.sql.is_some();
        if mapping.sql.as_deref() == Some("") {
            return refuse("sql", "`sql` is empty; write a SELECT from the table `records`");
        }
        if has_sql && self.schema.is_none() {
            let message = "`sql` needs a `schema`, which gives the columns of `records`; \
                           add one such as { page = \"string\", ms = \"int64\" }";
            return refuse("sql", message);
        }
        if !has_sql && mapping.source.tumbling_window().is_some() {
            let message = "a sink stores records, and makes no result of a window; \
                           add `sql`, or to batch by time use `batching_window`";
            return refuse("tumbling_window", message);
        }
        let has_partition_keys = mapping.has_command() && !has_sql;
        self.sink.validate(SinkInput {
            has_schema: self.schema.is_some(),
            has_partition_keys,
            is_backup: false,
        })?;
        if self.schema.is_some() && !has_sql && !self.sink.config.takes_schema() {
            let message = "`schema` is for `sql` or for `format = \"parquet\"`, and this mapping has neither; \
                           add one of them, or remove it";
            return refuse("schema", message);
        }
        self.validate_backup()?;
        overlap::refuse_shared_prefix(mapping)
    }

    fn validate_backup(&self) -> Checked {
        let Some(backup) = &self.backup else { return Ok(()) };
        if backup.config.takes_schema() {
            return refuse(
                "backup.format",
                "a `backup` keeps any record, so it is JSON Lines; remove `format`",
            );
        }
        backup.validate(SinkInput { has_schema: false, has_partition_keys: false, is_backup: true })
    }
}

/// Gives a mapping its sink's batch settings, where the file has set none.
pub(crate) fn apply_batching(mapping: &mut MappingSettings) {
    let Some(settings) = SinkSettings::of(mapping) else { return };
    let mut batching = settings.sink.config.batching();
    if mapping.source.tumbling_window().is_some() {
        batching = WINDOW_BATCHING;
    }
    let queue = mapping.source.admin().and_then(|admin| admin.consumed_queue(mapping));
    if queue.and_then(|address| address.parse::<QueueAddress>().ok()).is_some_and(|queue| queue.is_fifo()) {
        batching.window = batching.window.min(LONGEST_FIFO_WINDOW);
    }
    mapping.default_batch_size = batching.records;
    if !mapping.location.key_lines.contains_key("batch_bytes") {
        mapping.batch_bytes = batching.bytes;
    }
    if !mapping.location.key_lines.contains_key("batching_window") {
        mapping.batching_window = batching.window;
    }
}

/// The value of `sink` or of `backup`.
#[derive(Debug)]
pub(crate) struct ConfiguredSink {
    key: &'static str,
    pub config: Box<dyn SinkConfig>,
}

impl ConfiguredSink {
    fn validate(&self, input: SinkInput) -> Checked {
        self.config
            .validate(input)
            .map_err(|error| if error.key == "schema" { error } else { error.inside(self.key) })
    }

    pub async fn open(
        &self,
        clients: &mut Clients,
        mapping: &MappingSettings,
        schema: Option<&Schema>,
    ) -> Result<Arc<dyn OpenSink>, Error> {
        let opened = self.config.open(SinkContext { clients, mapping, schema, key: self.key }).await;
        // A sink's builder knows of no file.
        let file = mapping.location.file.as_deref().unwrap_or_default();
        opened.map_err(|error| match error {
            Error::Settings(detail) if !detail.message().starts_with(&format!("{file}:")) => {
                mapping.config_error(self.key, detail)
            }
            other => other,
        })
    }

    /// What `check` finds wrong with it.
    pub async fn problems(
        &self,
        clients: &mut Clients,
        mapping: &MappingSettings,
        schema: Option<&Schema>,
    ) -> Vec<String> {
        match self.open(clients, mapping, schema).await {
            Ok(_) => self.config.problems(SinkContext { clients, mapping, schema, key: self.key }).await,
            Err(error) => vec![error.to_string()],
        }
    }
}
