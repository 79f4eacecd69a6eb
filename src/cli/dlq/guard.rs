//! Tells a dead-letter queue from a live one, before any message is received.

use super::DlqSelection;
use crate::aws::sqs::LiveQueue;
use crate::aws::{self, Arn, Clients, QueueAddress, START_DEADLINE, retry_briefly};
use crate::cli::config_error;
use crate::cli::resources::aws_dead_letter;
use crate::cli::targets::NativeQueue;
use crate::record::Error;
use crate::source::MappingSettings;

const IS_A_SOURCE: &str = "the settings file names it as a source";

/// How far a queue is taken to hold dead letters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DlqTrust {
    /// Every message is one.
    Whole,
    /// A queue redrives to it, but it may take live work too. Only messages with a mark are deleted.
    Marked,
    /// Only its messages speak for it, and a letter that is moved to a live queue keeps its mark.
    ReadOnly,
}

pub(super) struct Admission {
    pub trust: DlqTrust,
    /// The ARN of the one queue that redrives here, for letters that do not say where they are from.
    pub only_source: Option<String>,
}

#[derive(Debug, Clone, Copy)]
struct DlqEvidence {
    /// Whether some queue's redrive policy names it. `None` if SQS would not say.
    is_redrive_target: Option<bool>,
    has_redrive_policy: bool,
    is_source_in_settings: bool,
    /// A mapping names it in `dead_letter`, or a mapping's queue redrives to it.
    is_dead_letter_in_settings: bool,
    has_dlq_name: bool,
}

impl DlqEvidence {
    /// Fails with the reason to take it for a live queue.
    fn trust(self) -> Result<DlqTrust, &'static str> {
        if self.is_source_in_settings {
            return Err(IS_A_SOURCE);
        }
        if self.is_dead_letter_in_settings || self.has_dlq_name {
            return Ok(DlqTrust::Whole);
        }
        match (self.has_redrive_policy, self.is_redrive_target) {
            (false, Some(true)) => Ok(DlqTrust::Marked),
            (false, _) => Ok(DlqTrust::ReadOnly),
            // SQS marks what it moves to either, so no message could settle it.
            (true, Some(true)) => Err(
                "a queue redrives to it, but it has a redrive policy of its own, as has a live queue behind a \
                 delay queue",
            ),
            (true, Some(false)) => Err("it has a redrive policy of its own, and no queue redrives to it"),
            (true, None) => Err(
                "it has a redrive policy of its own, and sqs:ListDeadLetterSourceQueues, which would show a queue \
                 that redrives to it, was refused or failed",
            ),
        }
    }
}

pub(super) async fn admit(
    clients: &mut Clients,
    queue: &LiveQueue,
    mappings: &[MappingSettings],
    selection: &DlqSelection,
    deletes: bool,
) -> Result<Admission, Error> {
    let arn = &queue.about.arn;
    let sources = sources(queue).await;
    let queues: Vec<&str> =
        mappings.iter().filter_map(|mapping| mapping.source.admin()?.consumed_queue(mapping)).collect();
    let mut evidence = DlqEvidence {
        is_redrive_target: sources.as_ref().map(|sources| !sources.is_empty()),
        has_redrive_policy: queue.about.redrive.is_some(),
        is_source_in_settings: queues.iter().any(|address| names(address, arn)),
        is_dead_letter_in_settings: mappings.iter().filter_map(aws_dead_letter).any(|it| names(it, arn)),
        has_dlq_name: has_dlq_name(arn),
    };
    if let Some(sources) = &sources {
        evidence.is_dead_letter_in_settings |=
            sources.iter().any(|source| queues.iter().any(|address| names(address, source)));
    } else {
        for address in queues {
            let redrive = LiveQueue::find(clients, address).await.ok().and_then(|it| it.about.redrive);
            evidence.is_dead_letter_in_settings |= redrive.is_some_and(|redrive| redrive.target == *arn);
        }
    }
    let label = &queue.endpoint.label;
    let trust = match evidence.trust() {
        _ if selection.assume_dlq => DlqTrust::Whole,
        Ok(trust) => trust,
        Err(reason) => {
            let onward = queue.about.redrive.as_ref().and_then(|redrive| Arn::parse(&redrive.target));
            let hint = onward
                .map(|arn| format!("; its own dead letters go to {}", arn.resource))
                .unwrap_or_default();
            return Err(if evidence.is_source_in_settings {
                live_work(label, &hint)
            } else {
                refusal(label, &format!("{reason}{hint}"))
            });
        }
    };
    if deletes && trust == DlqTrust::ReadOnly {
        let reason = match evidence.is_redrive_target {
            Some(_) => "no queue redrives to it",
            None => {
                "sqs:ListDeadLetterSourceQueues, which would show a queue that redrives to it, was refused or failed"
            }
        };
        return Err(refusal(label, &format!("{reason}, so nothing in it is deleted")));
    }
    let only_source = sources.filter(|sources| sources.len() == 1).and_then(|mut sources| sources.pop());
    Ok(Admission { trust, only_source })
}

/// Reading live work on a broker would hold it up or reorder it, so a queue in doubt is not even read.
pub(super) fn admit_native(queue: &NativeQueue<'_>, mappings: &[MappingSettings]) -> Result<(), Error> {
    let address = queue.address();
    let label = format!("the queue {}", queue.name);
    if mappings.iter().filter_map(NativeQueue::consumed_by).any(|source| source.is_at(&address)) {
        let onward =
            queue.mapping.dead_letter.as_ref().map(|it| format!("; its own dead letters go to {it}"));
        return Err(live_work(&label, &onward.unwrap_or_default()));
    }
    if is_native_dlq(queue, mappings) { Ok(()) } else { Err(refusal(&label, "its name does not say so")) }
}

/// Whether the settings or its name say that a broker's queue takes dead letters.
pub(super) fn is_native_dlq(queue: &NativeQueue<'_>, mappings: &[MappingSettings]) -> bool {
    let address = queue.address();
    let is_listed = mappings.iter().filter_map(NativeQueue::dead_letters_of).any(|dlq| dlq.is_at(&address));
    // A broker may be set to give each queue its own, with this prefix.
    is_listed || has_dlq_name(&queue.name) || queue.name.starts_with("DLQ.")
}

fn live_work(label: &str, hint: &str) -> Error {
    config_error(format!("{label} is live work: {IS_A_SOURCE}{hint}. To go on anyway, pass --assume-dlq"))
}

pub(super) fn refusal(label: &str, reason: &str) -> Error {
    config_error(format!(
        "{label} does not look like a dead-letter queue: {reason}. If it is one, pass --config with a settings \
         file that names it in `dead_letter`, or --assume-dlq"
    ))
}

/// The ARNs of the queues that redrive here. SQS keeps them all in this one's account and region.
async fn sources(queue: &LiveQueue) -> Option<Vec<String>> {
    let request = queue.endpoint.client.list_dead_letter_source_queues().queue_url(&queue.endpoint.url);
    let list = || aws::call(START_DEADLINE, request.clone().send());
    let urls = retry_briefly(&mut fastrand::Rng::new(), list).await.ok()?.queue_urls;
    let own = Arn::parse(&queue.about.arn)?;
    Some(
        urls.iter()
            .filter_map(|url| url.rsplit('/').next())
            .map(|name| Arn { resource: name, ..own }.to_string())
            .collect(),
    )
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

/// The only mark of a queue that SNS fills, as SNS adds nothing to a message.
pub(super) fn has_dlq_name(arn: &str) -> bool {
    let name = arn.trim_end_matches(".fifo").to_ascii_lowercase().replace(['-', '_'], "");
    ["dlq", "deadletter", "deadletters", "deadletterqueue"].iter().any(|ending| name.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_a_name_makes_it_a_dlqs() {
        let names =
            ["orders-dlq", "OrdersDLQ.fifo", "orders_dead_letters", "dlq-replay", "dead-links", "orders"];
        assert_eq!(names.map(has_dlq_name), [true, true, true, false, false, false]);
    }
}
