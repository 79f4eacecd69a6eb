//! `check`

use std::collections::HashSet;

use serde_json::json;

use super::control::ControlDesk;
use super::output::warn;
use super::resources::{self, ConfigArgs, MappingResources};
use super::sinks::SinkPlanner;
use super::targets::NativeQueue;
use super::{CommandResult, Output, SqlEngine};
use crate::aws::{Clients, ErrorKind};
use crate::record::Error;
use crate::source::admin::CheckFindings;
use crate::source::{MappingSettings, PlannedMapping, Registry, preflight};

pub(super) async fn run(
    config: &ConfigArgs,
    registry: Registry,
    sql: Option<&'static dyn SqlEngine>,
    out: Output,
) -> CommandResult {
    let mut rows = Vec::new();
    let (worker, mappings) = config.read(registry)?;
    let mut clients = resources::clients_for(&mappings).await;
    let sinks = SinkPlanner::new(sql, &worker, &mappings);
    for mapping in &mappings {
        let problems = problems(&mut clients, mapping).await.unwrap_or_else(|error| vec![error.to_string()]);
        let of_sink = sinks.problems(&mut clients, mapping).await;
        let problems = missing_function(mapping).into_iter().chain(problems).chain(of_sink);
        rows.extend(problems.map(|problem| json!({ "mapping": mapping.name(), "problem": problem })));
    }
    // A queue that cannot be found has its row already.
    let planned: Vec<_> = mappings
        .iter()
        .map(|settings| PlannedMapping { settings, wants_raw_bodies: settings.command_is_handler() })
        .collect();
    if let Err(problem @ Error::Settings(_)) = preflight(&mut clients, &planned).await {
        rows.push(json!({ "mapping": null, "problem": problem.to_string() }));
    }
    if let Some(desk) = ControlDesk::open(&worker, &mappings).await? {
        // A worker creates a table that is missing.
        let problem = desk.overrides().await.err().filter(|error| error.kind() != Some(ErrorKind::Missing));
        rows.extend(problem.map(|problem| json!({ "mapping": null, "problem": problem.to_string() })));
    }
    // A missing bucket or queue is found by everything that uses it.
    let mut seen = HashSet::new();
    rows.retain(|row| seen.insert(row.to_string()));
    if rows.is_empty() {
        out.say(&json!([]), "no problems found")
    } else {
        out.table(&["mapping", "problem"], &rows)
    }?;
    Ok(rows.is_empty())
}

#[cfg(unix)]
fn missing_function(mapping: &MappingSettings) -> Option<String> {
    let found = mapping.has_command().then(|| crate::lambda::process::check(mapping))?;
    found.err().map(|error| error.to_string())
}

#[cfg(not(unix))]
fn missing_function(mapping: &MappingSettings) -> Option<String> {
    mapping.has_command().then(|| "a `command` needs Unix".into())
}

async fn problems(clients: &mut Clients, mapping: &MappingSettings) -> Result<Vec<String>, Error> {
    let found = MappingResources::find(clients, mapping).await?;
    let findings = match &found.source {
        Some(source) => source.check(mapping, found.dead_letter_queue.as_ref()).await,
        None => CheckFindings::default(),
    };
    for note in &findings.notes {
        warn(format!("note: mapping \"{}\": {note}", mapping.name()));
    }
    let mut problems = Vec::new();
    let native_dlq = NativeQueue::dead_letters_of(mapping);
    let has_redrive_policy = found.source.as_ref().is_some_and(|source| source.redrive_target().is_some());
    if mapping.lacks_dead_letter_destination(
        has_redrive_policy || findings.has_own_destination || native_dlq.is_some(),
    ) {
        problems.push("no dead-letter queue: a record that keeps failing is retried until it expires; set `dead_letter`".into());
    }
    for bucket in found.dead_letter_bucket.iter().map(|(name, _)| name).chain(&mapping.payload_bucket) {
        problems.extend(clients.check_bucket(bucket, None).await.err().map(|error| error.to_string()));
    }
    // What is wrong with a broker would only be said again of its other queue.
    if let Some(queue) = native_dlq.filter(|_| findings.problems.is_empty()) {
        problems.extend(queue.depth(clients).await.err().map(|error| error.to_string()));
    }
    problems.extend(findings.problems);
    if let (Some(dlq), Some(retention)) =
        (&found.dead_letter_queue, found.source.as_ref().and_then(|source| source.retention()))
        && dlq.about.retention < retention
    {
        problems.push(format!(
            "dead letters expire after {} h, before their source's {} h; give {} a retention of 14 days",
            dlq.about.retention.as_secs() / 3600,
            retention.as_secs() / 3600,
            dlq.endpoint.label
        ));
    }
    Ok(problems)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use aws_config::SdkConfig;

    use super::*;
    use crate::aws::Aws;
    use crate::config::{Checked, SharedSettings, SourceDefaults};
    use crate::source::admin::SourceAdmin;
    use crate::source::event::EventFormat;
    use crate::source::{OpenContext, OpenedSource, SourceConfig};

    /// A source that is in no registry, and has none of the optional operations.
    #[derive(Debug)]
    struct BareSource;

    impl SourceAdmin for BareSource {
        fn service_name(&self) -> &'static str {
            "Bare"
        }
    }

    #[async_trait::async_trait]
    impl SourceConfig for BareSource {
        fn validate(&self, _: &SharedSettings) -> Checked {
            Ok(())
        }

        fn event_format(&self) -> &'static dyn EventFormat {
            unreachable!("`check` reads no record")
        }

        fn admin(&self) -> Option<&dyn SourceAdmin> {
            Some(self)
        }

        async fn open(&self, _: OpenContext<'_>) -> Result<OpenedSource, Error> {
            unreachable!("`check` consumes nothing")
        }
    }

    #[tokio::test]
    async fn a_source_with_no_operations_still_gets_the_shared_checks() {
        let shared = SharedSettings::new("orders".into(), SourceDefaults::USUAL);
        let mapping = MappingSettings { shared, source: Arc::new(BareSource) };
        // No client is built, since there is nothing to look up.
        let config = SdkConfig::builder().endpoint_url("http://127.0.0.1:1").build();
        let mut clients = Clients::new(Aws::new(config), fastrand::Rng::with_seed(0));
        let problems = problems(&mut clients, &mapping).await.unwrap();
        assert!(matches!(&problems[..], [only] if only.starts_with("no dead-letter queue")), "{problems:?}");
    }
}
