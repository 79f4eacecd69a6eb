//! Makes a handler of a mapping's `sink` and what is in front of it, for `run`, and tries the same for `check`.

// `run` needs Unix.
#![cfg_attr(not(unix), allow(dead_code))]

use std::sync::Arc;

use super::{SqlEngine, SqlMapping, SqlOutput, SqlPlan};
use crate::aws::Clients;
use crate::config::WorkerSettings;
use crate::handler::BatchHandler;
use crate::lambda::Invoke;
use crate::payload::Binary;
use crate::record::Error;
use crate::sinks::settings::SinkSettings;
use crate::sinks::transform::{TransformRules, transformed};
use crate::sinks::{OpenSink, Schema, with_backup};
use crate::source::MappingSettings;

/// Plans the sinks of one worker.
pub(super) struct SinkPlanner {
    engine: Option<&'static dyn SqlEngine>,
    memory_for_each_query: usize,
}

impl SinkPlanner {
    pub fn new(
        engine: Option<&'static dyn SqlEngine>,
        worker: &WorkerSettings,
        mappings: &[MappingSettings],
    ) -> Self {
        let queries = mappings.iter().filter(|mapping| mapping.sql.is_some()).count();
        Self { engine, memory_for_each_query: worker.max_buffer / queries.max(1) }
    }

    /// Checks the mapping's `sql`, with no network. `None` if the mapping has no sink.
    pub async fn plan<'a>(&self, mapping: &'a MappingSettings) -> Result<Option<PlannedSink<'a>>, Error> {
        let Some(settings) = SinkSettings::of(mapping) else { return Ok(None) };
        let mut planned = PlannedSink { mapping, settings, query: None, schema: settings.schema.clone() };
        let (Some(sql), Some(schema)) = (&mapping.sql, &settings.schema) else { return Ok(Some(planned)) };
        let refuse = |problem: String| mapping.config_error("sql", problem);
        let engine = self.engine.ok_or_else(|| {
            refuse(
                "`sql` needs `pollwright-sql`, which is this command with a SQL engine; use it instead"
                    .into(),
            )
        })?;
        let window = mapping.source.tumbling_window();
        let max_buffer = self.memory_for_each_query;
        let query = engine.plan(SqlMapping { name: mapping.name(), sql, schema, window, max_buffer }).await;
        let query = query.map_err(refuse)?;
        if let Some(field) =
            settings.sink.config.needed_fields().iter().find(|field| !query.has_column(field))
        {
            return Err(refuse(format!(
                "the sink needs the field {field:?}, and the SQL gives no such column"
            )));
        }
        planned.schema =
            settings.sink.config.takes_schema().then(|| query.output_schema()).transpose().map_err(refuse)?;
        planned.query = Some(query);
        Ok(Some(planned))
    }

    /// What `check` finds wrong with the mapping's `sql`, `sink` and `backup`.
    pub async fn problems(&self, clients: &mut Clients, mapping: &MappingSettings) -> Vec<String> {
        let PlannedSink { settings, schema, .. } = match self.plan(mapping).await {
            Ok(Some(planned)) => planned,
            Ok(None) => return Vec::new(),
            Err(error) => return vec![error.to_string()],
        };
        let mut problems = settings.sink.problems(clients, mapping, schema.as_ref()).await;
        if let Some(backup) = &settings.backup {
            problems.extend(backup.problems(clients, mapping, None).await);
        }
        problems
    }
}

pub(super) struct PlannedSink<'a> {
    mapping: &'a MappingSettings,
    settings: &'a SinkSettings,
    query: Option<Box<dyn SqlPlan>>,
    /// That of the records that reach the sink.
    schema: Option<Schema>,
}

impl PlannedSink<'_> {
    pub async fn open(self, clients: &mut Clients) -> Result<SinkChain, Error> {
        let Self { mapping, settings, query, schema } = self;
        let sink = settings.sink.open(clients, mapping, schema.as_ref()).await?;
        let passes_rejects = settings.passes_rejects(mapping);
        let handler: SharedHandler = match query {
            Some(query) => query.into_handler(SqlOutput { sink, passes_rejects }).into(),
            None => sink,
        };
        let backup = match &settings.backup {
            Some(backup) => Some(backup.open(clients, mapping, None).await?),
            None => None,
        };
        Ok(SinkChain { handler, backup, passes_rejects })
    }
}

type SharedHandler = Arc<dyn BatchHandler<Binary>>;

/// A mapping's open sinks, which wait for its transform to start.
pub(super) struct SinkChain {
    /// The sink, behind the mapping's `sql` if it has any.
    handler: SharedHandler,
    backup: Option<Arc<dyn OpenSink>>,
    passes_rejects: bool,
}

impl SinkChain {
    /// A batch goes through the backup, the transform, the SQL and the sink, in that order.
    pub fn into_handler(self, transform: Option<Box<dyn Invoke>>) -> SharedHandler {
        let mut handler = self.handler;
        if let Some(function) = transform {
            let rules = TransformRules { passes_rejects: self.passes_rejects, ..TransformRules::USUAL };
            handler = Arc::new(transformed(function, rules, handler));
        }
        if let Some(backup) = self.backup {
            handler = Arc::new(with_backup(backup, handler));
        }
        handler
    }
}
