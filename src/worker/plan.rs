//! Joins the mappings from code and from the file into one checked plan.

use std::sync::Arc;
use std::time::Duration;

use super::{EngineRuntime, Worker};
use crate::aws::Clients;
use crate::config::{self, MappingSettings, SourceSettings, WorkerSettings, nearest};
use crate::dispatch::AnyHandler;
use crate::payload::refuse_shared_queues;
use crate::record::Error;

/// A mapping, with its handler.
pub(super) struct Binding {
    pub settings: MappingSettings,
    pub handler: Arc<dyn AnyHandler>,
}

pub(super) struct Plan {
    pub settings: WorkerSettings,
    /// Only those that are enabled.
    pub mappings: Vec<Binding>,
    pub engine_runtime: EngineRuntime,
}

impl Worker {
    pub(super) fn into_plan(self) -> Result<Plan, Error> {
        let Self { mut settings, mut mappings, registered, registered_twice, settings_file, engine_runtime } =
            self;
        if let Some(name) = registered_twice {
            return Err(Error::Settings(format!("two handlers are registered as {name:?}; rename one")));
        }
        let from_file =
            settings_file.as_ref().map(|path| config::read_file(path, &mut settings)).transpose()?;
        for written in from_file.into_iter().flatten() {
            if written.settings.has_command() {
                return Err(written.settings.config_error(
                    "command",
                    "a `command` is started by `pollwright run --config FILE`, and not by this worker",
                ));
            }
            let handler = registered.get(&written.handler).ok_or_else(|| {
                let advice = nearest(&written.handler, registered.keys().map(String::as_str));
                written.settings.config_error(
                    "handler",
                    format!("no handler is registered as {:?}; {advice}", written.handler),
                )
            })?;
            mappings.push(Binding { settings: written.settings, handler: Arc::clone(handler) });
        }
        if mappings.is_empty() {
            return Err(Error::Settings(match settings_file {
                Some(path) => format!(
                    "{} has no mappings; add a [[mapping]] with a `handler` and a `queue` or `stream`",
                    path.display()
                ),
                None => {
                    "the worker has no mappings; call `map`, or name a settings file (--config FILE)".into()
                }
            }));
        }
        config::check(&settings, mappings.iter().map(|mapping| &mapping.settings))?;
        mappings.retain(|mapping| mapping.settings.enabled);
        mappings.iter().try_for_each(Binding::check_windows)?;
        mappings.iter().for_each(Binding::warn_of_idle_keys);
        Ok(Plan { settings, mappings, engine_runtime })
    }
}

impl Plan {
    /// The one check on the plan as a whole that may have to ask AWS.
    pub async fn refuse_shared_queues(&self, clients: &mut Clients) -> Result<(), Error> {
        let mappings: Vec<_> = self
            .mappings
            .iter()
            .map(|mapping| (&mapping.settings, mapping.handler.wants_raw_bodies()))
            .collect();
        refuse_shared_queues(clients, &mappings).await
    }
}

impl Binding {
    fn check_windows(&self) -> Result<(), Error> {
        let has_windows = matches!(&self.settings.source, SourceSettings::Stream(stream) if stream.tumbling_window.is_some());
        self.handler
            .check_windows(has_windows)
            .map_err(|advice| self.settings.config_error("tumbling_window", advice))
    }

    fn warn_of_idle_keys(&self) {
        let batches = self.settings.batch_size.is_some_and(|size| size > 1)
            || self.settings.batching_window > Duration::ZERO
            || matches!(&self.settings.source, SourceSettings::Stream(stream) if stream.parallelism > 1);
        if batches && !self.handler.takes_batches() {
            tracing::warn!(
                mapping = self.settings.name(),
                "the handler takes one record a call, so the batch settings have no effect"
            );
        }
    }
}
