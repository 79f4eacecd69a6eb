//! A mapping's queue, as `check`, `policy` and `status` see it.

use std::time::Duration;

use async_trait::async_trait;

use super::MOST_RECEIVES;
use crate::aws::sqs::LiveQueue;
use crate::source::admin::{CheckFindings, Grants, SourceReport, SourceResource};
use crate::source::{MappingSettings, RetryLimit};
use crate::sources::sqs::config::QueueSettings;
use crate::sources::sqs::open::{BACKSTOP, retry_limit};
use crate::sources::sqs::risks::{DLQ_IS_THE_SOURCE, allows_too_few_receives};

/// In the order of a queue's `depth`.
pub(super) const DEPTH_FIGURES: [&str; 3] = ["visible", "in_flight", "delayed"];

const CONSUME: [&str; 4] =
    ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:ChangeMessageVisibility", "sqs:GetQueueAttributes"];

pub(super) struct SourceQueue {
    pub queue: LiveQueue,
    pub own: QueueSettings,
}

#[async_trait(?Send)]
impl SourceResource for SourceQueue {
    fn arn(&self) -> Option<&str> {
        Some(&self.queue.about.arn)
    }

    fn kms_key(&self) -> Option<&str> {
        self.queue.about.kms_key.as_deref()
    }

    fn retention(&self) -> Option<Duration> {
        Some(self.queue.about.retention)
    }

    fn redrive_target(&self) -> Option<&str> {
        self.queue.about.redrive.as_ref().map(|redrive| &*redrive.target)
    }

    fn redrives_natively(&self) -> bool {
        self.own.native_redrive
    }

    async fn check(&self, mapping: &MappingSettings, dead_letter_queue: Option<&LiveQueue>) -> CheckFindings {
        let mut findings = CheckFindings::default();
        let endpoint = &self.queue.endpoint;
        let redrive = self.queue.about.redrive.as_ref();
        let max_receive_count = redrive.map(|redrive| redrive.max_receive_count);
        match (retry_limit(mapping, &self.own, endpoint, redrive), max_receive_count) {
            (Err(error), _) => findings.problems.push(error.to_string()),
            (Ok(RetryLimit::DeadLetterAfter(max_attempts)), Some(count)) => {
                findings.notes.extend(advice_on_receives(max_attempts, count));
            }
            _ => {}
        }
        if let Some(count) = max_receive_count.filter(|&count| allows_too_few_receives(count)) {
            findings.problems.push(format!(
                "maxReceiveCount is {count}: SQS counts every receive, so deploys can dead-letter a good message; \
                 use 5 or more"
            ));
        }
        if let Some(LiveQueue { endpoint: target, .. }) = dead_letter_queue {
            if target.is_fifo != endpoint.is_fifo {
                findings.problems.push(format!(
                    "FIFO mismatch: only one of the queue and {} is FIFO; make them alike",
                    target.label
                ));
            }
            if target.is_same_as(endpoint) {
                findings.problems.push(DLQ_IS_THE_SOURCE.into());
            }
        }
        findings
    }

    fn grant(&self, mapping: &MappingSettings, grants: &mut Grants) {
        let arn = &self.queue.about.arn;
        grants.allow(arn, &CONSUME);
        let is_url = mapping.address.contains("://");
        if !is_url {
            grants.allow(arn, &["sqs:GetQueueUrl"]);
        }
    }

    async fn status(&self, _mapping: &MappingSettings) -> SourceReport {
        let figures = DEPTH_FIGURES.into_iter().zip(self.queue.about.depth.map(Into::into)).collect();
        SourceReport { figures, ..SourceReport::default() }
    }
}

/// A count under 5 is a problem instead.
fn advice_on_receives(max_attempts: u32, max_receive_count: u32) -> Option<String> {
    let enough = (2 * max_attempts + 10).min(MOST_RECEIVES);
    let is_advisable = !allows_too_few_receives(max_receive_count) && max_receive_count < enough;
    is_advisable.then(|| {
        format!(
            "maxReceiveCount is {max_receive_count}, and `max_attempts` is {max_attempts}. SQS counts every \
             receive, so deploys can dead-letter a good message; set `max_attempts`, and raise maxReceiveCount to {}",
            enough.max(BACKSTOP)
        )
    })
}
