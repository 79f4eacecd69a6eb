//! `check`

use serde_json::json;

use super::output::inert;
use super::resources::{self, Config, LiveSource};
use super::{Outcome, Output};
use crate::aws::Clients;
use crate::config::OnExhausted;
use crate::record::Error;
use crate::source::{MappingSettings, PlannedMapping, RetryLimit, preflight};
use crate::sources::SourceSettings;

pub(super) async fn run(config: &Config, out: Output) -> Outcome {
    let (mut clients, mut rows) = (resources::clients().await, Vec::new());
    let mappings = config.read()?.1;
    for mapping in &mappings {
        let problems = problems(&mut clients, mapping).await.unwrap_or_else(|error| vec![error.to_string()]);
        let problems = missing_function(mapping).into_iter().chain(problems);
        rows.extend(problems.map(|problem| json!({ "mapping": mapping.name(), "problem": problem })));
    }
    // A queue that cannot be found has its row already.
    let planned: Vec<_> = mappings
        .iter()
        .map(|settings| PlannedMapping { settings, wants_raw_bodies: settings.has_command() })
        .collect();
    if let Err(problem @ Error::Settings(_)) = preflight(&mut clients, &planned).await {
        rows.push(json!({ "mapping": null, "problem": problem.to_string() }));
    }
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
    let (live, mut problems) = (resources::find(clients, mapping).await?, Vec::new());
    if live.dead_letter_queue.is_none()
        && live.dead_letter_bucket.is_none()
        && mapping.on_exhausted != OnExhausted::Hold
    {
        problems.push("no dead-letter queue: a record that keeps failing is retried until it expires; set `dead_letter`".into());
    }
    for bucket in live.dead_letter_bucket.iter().map(|(name, _)| name).chain(&mapping.payload_bucket) {
        problems.extend(clients.check_bucket(bucket, None).await.err().map(|error| error.to_string()));
    }
    let retention = match (&live.source, mapping.source.view()) {
        (LiveSource::Queue(queue), SourceSettings::Queue(own)) => {
            let redrive = queue.about.redrive.as_ref();
            match (crate::sources::sqs::retry_limit(mapping, own, &queue.endpoint, redrive), redrive) {
                (Err(error), _) => problems.push(error.to_string()),
                (Ok(RetryLimit::DeadLetterAfter(attempts)), Some(redrive)) => {
                    advise_on_receives(mapping, attempts, redrive.max_receive_count);
                }
                _ => {}
            }
            if let Some(count @ ..5) = redrive.map(|redrive| redrive.max_receive_count) {
                problems.push(format!("maxReceiveCount is {count}: SQS counts every receive, so deploys can dead-letter a good message; use 5 or more"));
            }
            if let Some(target) = live
                .dead_letter_queue
                .as_ref()
                .filter(|target| target.endpoint.is_fifo != queue.endpoint.is_fifo)
            {
                problems.push(format!(
                    "FIFO mismatch: only one of the queue and {} is FIFO; make them alike",
                    target.endpoint.label
                ));
            }
            if live
                .dead_letter_queue
                .as_ref()
                .is_some_and(|target| target.endpoint.is_same_as(&queue.endpoint))
            {
                problems.push("`dead_letter` is the queue itself; name another queue".into());
            }
            queue.about.retention
        }
        (LiveSource::Stream(consumer), _) => {
            problems.extend(consumer.leases().await.err().map(|error| error.to_string()));
            consumer.api.retention
        }
        (LiveSource::Queue(_), _) => unreachable!("the source was found from its settings"),
    };
    if let Some(target) = live.dead_letter_queue.filter(|target| target.about.retention < retention) {
        let hours = [target.about.retention, retention].map(|time| time.as_secs() / 3600);
        problems.push(format!(
            "dead letters expire after {} h, before their source's {} h; give {} a retention of 14 days",
            hours[0], hours[1], target.endpoint.label
        ));
    }
    Ok(problems)
}

/// Advice goes to standard error, and does not fail the check. A count under 5 is a problem instead.
fn advise_on_receives(mapping: &MappingSettings, max_attempts: u32, max_receive_count: u32) {
    // SQS allows no more than 1,000.
    let enough = (2 * max_attempts + 10).min(1000);
    if (5..enough).contains(&max_receive_count) {
        eprintln!(
            "note: mapping \"{}\": maxReceiveCount is {max_receive_count}, and `max_attempts` is {max_attempts}. SQS counts \
             every receive, so deploys can dead-letter a good message; set `max_attempts`, and raise maxReceiveCount to {}",
            inert(mapping.name()),
            enough.max(100)
        );
    }
}
