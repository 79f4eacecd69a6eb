//! What each SQS action does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::queue::{LONGEST_HIDDEN, QueueStore, SimRedrivePolicy, size};
use super::wire::{BatchReply, ReceiveReplyJson, ReceivedJson, SqsRequest, Success};
use super::{Queues, arn, url};
use crate::aws::Arn;
use crate::sim::reply::{self, Refusal, SimResponse};
use crate::sim::{Fault, Operation, Sim};

type ActionResult = Result<SimResponse, Refusal>;

pub(in crate::sim) async fn answer(
    sim: &Sim,
    action: &str,
    operation: Operation,
    body: &[u8],
    fault: Option<Fault>,
) -> ActionResult {
    let request: SqsRequest = reply::parse(body)?;
    let now = Instant::now();
    if operation == Operation::Receive {
        return receive(sim, &request).await;
    }
    let queues = &mut sim.world.lock().queues;
    if operation == Operation::Manage {
        return manage(queues, action, &request);
    }
    let queue = queues.get(request.queue(), now)?;
    queue.limits.admit(now, operation)?;
    if !action.ends_with("Batch") {
        return reply::json(&perform_entry(queue, operation, &request)?);
    }
    check_batch(&request.entries)?;
    let mut results = BatchReply::default();
    for (place, entry) in request.entries.iter().enumerate() {
        match fault.filter(|_| place == 0) {
            Some(Fault::FailEntry) => results.add(&entry.id, Err(Refusal::internal())),
            Some(Fault::RefuseEntry) => {
                results.add(&entry.id, Err(Refusal::bad_receipt(&entry.receipt_handle, "A simulated fault")))
            }
            Some(Fault::OmitEntry) => {}
            _ => results.add(&entry.id, perform_entry(queue, operation, entry)),
        }
    }
    reply::json(&results)
}

fn perform_entry<'a>(
    queue: &mut QueueStore,
    operation: Operation,
    entry: &SqsRequest,
) -> Result<Success<'a>, Refusal> {
    let now = Instant::now();
    match operation {
        Operation::Send => return queue.send(now, entry.to_message()).map(Success::from),
        Operation::Delete => queue.delete(&entry.receipt_handle)?,
        _ => queue.change_visibility(
            now,
            &entry.receipt_handle,
            seconds(entry.visibility_timeout.unwrap_or(0)),
        )?,
    }
    Ok(Success::default())
}

fn check_batch(entries: &[SqsRequest]) -> Result<(), Refusal> {
    let ids: BTreeSet<&str> = entries.iter().map(|entry| &*entry.id).collect();
    let code = match entries.len() {
        0 => "AWS.SimpleQueueService.EmptyBatchRequest",
        11.. => "AWS.SimpleQueueService.TooManyEntriesInBatchRequest",
        count if ids.len() < count => "AWS.SimpleQueueService.BatchEntryIdsNotDistinct",
        _ if entries.iter().map(|entry| size(&entry.to_message())).sum::<usize>() > 1 << 20 => {
            "AWS.SimpleQueueService.BatchRequestTooLong"
        }
        _ => return Ok(()),
    };
    Err(Refusal::renamed(
        code.trim_start_matches("AWS.SimpleQueueService."),
        code,
        "The batch breaks a limit.",
    ))
}

async fn receive(sim: &Sim, request: &SqsRequest) -> ActionResult {
    let count = request.max_number_of_messages.unwrap_or(1);
    let visibility = request.visibility_timeout.map(seconds);
    if !(1..=10).contains(&count) || request.wait_time_seconds > 20 || visibility > Some(LONGEST_HIDDEN) {
        return Err(Refusal::invalid("The count, wait or visibility timeout is out of range."));
    }
    let give_up_at = Instant::now() + seconds(request.wait_time_seconds);
    let changed = {
        let queues = &mut sim.world.lock().queues;
        let queue = queues.get(request.queue(), Instant::now())?;
        queue.limits.admit(Instant::now(), Operation::Receive)?;
        queue.changed()
    };
    loop {
        let notified = changed.notified();
        let next_lapse = {
            let queues = &mut sim.world.lock().queues;
            let now = Instant::now();
            let queue = queues.get(request.queue(), now)?;
            let (received, redriven) =
                queue.receive(now, count, visibility.unwrap_or(queue.settings.visibility));
            if let Some(SimRedrivePolicy { target, .. }) =
                queue.settings.redrive.clone().filter(|_| !redriven.is_empty())
            {
                redriven.into_iter().for_each(|message| queues.create(&target).insert(message));
            }
            let queue = &queues.by_name[request.queue()];
            if !received.is_empty() || now >= give_up_at {
                let messages = received
                    .into_iter()
                    .map(|sequence| ReceivedJson::new(queue, sequence, request, queues.clock));
                return reply::json(&ReceiveReplyJson { messages: messages.collect() });
            }
            queue.next_lapse()
        };
        let _ = timeout_at(next_lapse.map_or(give_up_at, |lapse| lapse.min(give_up_at)), notified).await;
    }
}

fn manage(queues: &mut Queues, action: &str, request: &SqsRequest) -> ActionResult {
    let name = request.queue();
    if action == "CreateQueue" {
        queues.create(name);
    }
    let queue = queues.get(name, Instant::now())?;
    match action {
        "CreateQueue" | "SetQueueAttributes" => set_attributes(queue, &request.attributes)?,
        "GetQueueAttributes" => return reply::json(&json!({ "Attributes": attributes(queue, name) })),
        "DeleteQueue" => queues.delete(name),
        "GetQueueUrl" => {}
        "ListDeadLetterSourceQueues" => {
            let redrives_here =
                |queue: &QueueStore| queue.settings.redrive.as_ref().is_some_and(|it| it.target == name);
            let sources = queues.by_name.iter().filter(|(_, queue)| redrives_here(queue));
            return reply::json(
                &json!({ "queueUrls": sources.map(|(name, _)| url(name)).collect::<Vec<_>>() }),
            );
        }
        _ => return Err(Refusal::unknown(action)),
    }
    reply::json(&json!({ "QueueUrl": url(name) }))
}

fn set_attributes(queue: &mut QueueStore, attributes: &BTreeMap<String, String>) -> Result<(), Refusal> {
    for (name, value) in attributes {
        let invalid = || Refusal::new(400, "InvalidAttributeValue", format!("{name} cannot be {value:?}."));
        let settings = &mut queue.settings;
        match name.as_str() {
            "VisibilityTimeout" => settings.visibility = seconds(value.parse().map_err(|_| invalid())?),
            "MaximumMessageSize" => settings.max_message_size = value.parse().map_err(|_| invalid())?,
            "ContentBasedDeduplication" => settings.content_deduplication = value == "true",
            "RedrivePolicy" => {
                let policy: serde_json::Value = serde_json::from_str(value).map_err(|_| invalid())?;
                let target =
                    policy["deadLetterTargetArn"].as_str().and_then(Arn::parse).map(|arn| arn.resource);
                let count = policy["maxReceiveCount"].to_string().trim_matches('"').parse().ok();
                let (target, max_receive_count) = target.zip(count).ok_or_else(invalid)?;
                settings.redrive = Some(SimRedrivePolicy { target: target.into(), max_receive_count });
            }
            _ => {}
        }
    }
    Ok(())
}

fn attributes(queue: &QueueStore, name: &str) -> BTreeMap<&'static str, String> {
    let settings = &queue.settings;
    let mut attributes = BTreeMap::from([
        ("QueueArn", arn(name)),
        ("VisibilityTimeout", settings.visibility.as_secs().to_string()),
        ("MaximumMessageSize", settings.max_message_size.to_string()),
        ("ApproximateNumberOfMessages", queue.visible().to_string()),
        ("ApproximateNumberOfMessagesNotVisible", (queue.len() - queue.visible()).to_string()),
    ]);
    attributes.extend(queue.is_fifo().then(|| ("FifoQueue", "true".into())));
    if let Some(SimRedrivePolicy { target, max_receive_count }) = &settings.redrive {
        let policy = json!({ "deadLetterTargetArn": arn(target), "maxReceiveCount": max_receive_count });
        attributes.insert("RedrivePolicy", policy.to_string());
    }
    attributes
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}
