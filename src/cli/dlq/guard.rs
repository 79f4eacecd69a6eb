//! Tells a dead-letter queue from a live one, before any message is received.

use std::path::{Path, PathBuf};

use super::Selection;
use crate::Error;
use crate::aws::{self, Clients, START_DEADLINE, retry_briefly};
use crate::cli::mistake;
use crate::cli::output::warn;
use crate::cli::resources::{self, LiveQueue};
use crate::settings::address::QueueAddress;
use crate::settings::{self, MappingSettings, SourceSettings, WorkerSettings};

pub(super) struct Standing {
    /// If not, only its messages can show that it is one.
    pub is_known_dlq: bool,
    /// The ARN of the one queue that redrives here, for letters that do not say where they are from.
    pub only_source: Option<String>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Evidence {
    /// Whether some queue's redrive policy names it. `None` if SQS would not say.
    is_redrive_target: Option<bool>,
    has_redrive_policy: bool,
    is_source_in_settings: bool,
    is_dead_letter_in_settings: bool,
    has_dlq_name: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    DeadLetters,
    AskTheMessages,
    Live(&'static str),
}

impl Evidence {
    fn verdict(self) -> Verdict {
        let is_destination = self.is_redrive_target == Some(true) || self.is_dead_letter_in_settings;
        if self.is_source_in_settings {
            // A worker may consume a dead-letter queue, and a delay queue may redrive to a live one.
            return match (is_destination, self.has_dlq_name) {
                (true, true) => Verdict::DeadLetters,
                (true, false) => Verdict::AskTheMessages,
                (false, _) => Verdict::Live("the settings file names it as a source"),
            };
        }
        if is_destination || self.has_dlq_name {
            return Verdict::DeadLetters;
        }
        match (self.has_redrive_policy, self.is_redrive_target) {
            (false, _) => Verdict::AskTheMessages,
            (true, Some(_)) => {
                Verdict::Live("it has a redrive policy of its own, and no queue redrives to it")
            }
            (true, None) => Verdict::Live(
                "it has a redrive policy of its own, and sqs:ListDeadLetterSourceQueues, which would show a queue \
                 that redrives to it, was refused or failed",
            ),
        }
    }
}

pub(super) async fn admit(
    clients: &mut Clients,
    queue: &LiveQueue,
    selection: &Selection,
) -> Result<Standing, Error> {
    let (arn, mappings) = (&queue.about.arn, mappings(selection.config.as_deref())?);
    let sources = sources(queue).await;
    let mut queues = Vec::new();
    for mapping in mappings.iter().filter(|mapping| matches!(mapping.source, SourceSettings::Queue(_))) {
        queues.push(mapping.address.as_str());
    }
    let mut evidence = Evidence {
        is_redrive_target: sources.as_ref().map(|sources| !sources.is_empty()),
        has_redrive_policy: queue.about.redrive.is_some(),
        is_source_in_settings: queues.iter().any(|address| names(address, arn)),
        is_dead_letter_in_settings: mappings.iter().flat_map(|it| &it.dead_letter).any(|it| names(it, arn)),
        has_dlq_name: has_dlq_name(arn),
    };
    if sources.is_none() {
        for address in queues {
            let redrive = resources::queue(clients, address).await.ok().and_then(|it| it.about.redrive);
            evidence.is_dead_letter_in_settings |= redrive.is_some_and(|redrive| redrive.target == *arn);
        }
    }
    let is_known_dlq = match evidence.verdict() {
        _ if selection.assume_dlq => true,
        Verdict::DeadLetters => true,
        Verdict::AskTheMessages => false,
        Verdict::Live(reason) => {
            let onward = queue.about.redrive.as_ref().and_then(|redrive| redrive.target.rsplit(':').next());
            let hint = onward.map(|name| format!("; its own dead letters go to {name}")).unwrap_or_default();
            return Err(refusal(&queue.endpoint.label, &format!("{reason}{hint}")));
        }
    };
    let only_source = sources.filter(|sources| sources.len() == 1).and_then(|mut sources| sources.pop());
    Ok(Standing { is_known_dlq, only_source })
}

pub(super) fn refusal(label: &str, reason: &str) -> Error {
    mistake(format!(
        "{label} does not look like a dead-letter queue: {reason}. If it is one, pass --config with a settings \
         file that names it in `dead_letter`, or --assume-dlq"
    ))
}

/// The ARNs of the queues that redrive here. SQS keeps them all in this one's account and region.
async fn sources(queue: &LiveQueue) -> Option<Vec<String>> {
    let request = queue.endpoint.client.list_dead_letter_source_queues().queue_url(&queue.endpoint.url);
    let list = || aws::call(START_DEADLINE, request.clone().send());
    let urls = retry_briefly(&mut fastrand::Rng::new(), list).await.ok()?.queue_urls;
    let (account, _) = queue.about.arn.rsplit_once(':')?;
    Some(
        urls.iter()
            .filter_map(|url| url.rsplit('/').next())
            .map(|name| format!("{account}:{name}"))
            .collect(),
    )
}

/// A file that only the environment names is a help, and is not required.
fn mappings(chosen: Option<&Path>) -> Result<Vec<MappingSettings>, Error> {
    let read = |path: &Path| {
        let mappings = settings::read_file(path, &mut WorkerSettings::default())?;
        Ok(mappings.into_iter().map(|mapping| mapping.settings).collect())
    };
    if let Some(path) = chosen {
        return read(path);
    }
    let path = std::env::var_os("POLLWRIGHT_CONFIG").map(PathBuf::from).filter(|path| path.exists());
    let Some(path) = path else { return Ok(Vec::new()) };
    read(&path).or_else(|error: Error| {
        warn(format!("going on without the settings: {error}"));
        Ok(Vec::new())
    })
}

/// Whether a name, URL or ARN may mean this queue.
pub(super) fn names(address: &str, arn: &str) -> bool {
    let (Ok(address), Ok(queue)) = (address.parse::<QueueAddress>(), arn.parse::<QueueAddress>()) else {
        return false;
    };
    let agree = |a: &Option<String>, b: &Option<String>| a.is_none() || b.is_none() || a == b;
    address.name == queue.name
        && agree(&address.region, &queue.region)
        && agree(&address.account, &queue.account)
}

/// The only sign of a queue that SNS fills, as SNS adds nothing to a message.
fn has_dlq_name(arn: &str) -> bool {
    let name = arn.trim_end_matches(".fifo").to_ascii_lowercase().replace(['-', '_'], "");
    ["dlq", "deadletter", "deadletters", "deadletterqueue"].iter().any(|ending| name.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_that_is_also_a_destination_is_judged_by_its_messages() {
        let both =
            Evidence { is_source_in_settings: true, is_redrive_target: Some(true), ..Evidence::default() };
        assert_eq!(both.verdict(), Verdict::AskTheMessages);
        assert_eq!(Evidence { has_dlq_name: true, ..both }.verdict(), Verdict::DeadLetters);
    }

    #[test]
    fn only_the_end_of_a_name_makes_it_a_dlqs() {
        let names =
            ["orders-dlq", "OrdersDLQ.fifo", "orders_dead_letters", "dlq-replay", "dead-links", "orders"];
        assert_eq!(names.map(has_dlq_name), [true, true, true, false, false, false]);
    }
}
