//! What each record's outcome means, given what became of the records ahead of it in the same call.

use crate::dispatch::job::Job;
use crate::dispatch::{Policy, RecordOutcome};
use crate::record::{Failure, FailureKind};

/// What became of the earlier records of a key, in one call. A key only ever moves down this list.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum KeyState {
    /// All succeeded, or the record has no key.
    #[default]
    Clear,
    /// One failed, and will not run here again.
    Failed,
    /// One stays in this worker, to run again.
    Waiting,
    /// One was left to its source.
    Left,
}

#[derive(Debug)]
pub(super) enum Treatment {
    FilteredOut,
    Handled,
    /// The failure is the record's own, and the retry policy decides.
    Judge {
        failure: Failure,
        together: bool,
    },
    /// It goes with an earlier record of a batch that is dead-lettered whole.
    DeadLetter {
        failure: Failure,
        attempts: u32,
    },
    Leave,
    /// It runs again, having spent no attempt.
    Stay,
}

/// What a record's treatment depends on, apart from its own outcome.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Surroundings {
    pub key: KeyState,
    /// Set once the batch is being dead-lettered whole: the attempts that its records share.
    pub shared_attempts: Option<u32>,
    /// A shutdown has stopped the running calls.
    pub is_halted: bool,
}

impl Treatment {
    pub fn of(policy: &Policy, job: &Job, outcome: RecordOutcome, around: Surroundings) -> Self {
        let may_pass = around.key < KeyState::Waiting;
        match outcome {
            RecordOutcome::Skipped if may_pass => Self::FilteredOut,
            // A success behind a record that will run again must run again too, to end up after it.
            // But what a function does not list is deleted, as in Lambda.
            RecordOutcome::Done if may_pass || policy.shares_receipts() => Self::Handled,
            // It is in the window's state, where running it again would count it twice.
            RecordOutcome::Done if job.is_in_stream_window() => Self::Handled,
            RecordOutcome::Failed(failure) => Self::of_failure(policy, job, failure, false, around),
            RecordOutcome::FailedTogether(failure) => Self::of_failure(policy, job, failure, true, around),
            _ if around.key == KeyState::Left => Self::Leave,
            // A function that was stopped may have failed some of its messages already.
            RecordOutcome::Unfinished
                if around.is_halted && policy.shares_receipts() && policy.capabilities.leaves_failures =>
            {
                Self::Leave
            }
            RecordOutcome::Skipped | RecordOutcome::Done | RecordOutcome::Unfinished => Self::Stay,
        }
    }

    fn of_failure(
        policy: &Policy,
        job: &Job,
        failure: Failure,
        together: bool,
        around: Surroundings,
    ) -> Self {
        // These have dealt with the rest of the key, which would otherwise run again for each dead letter in turn.
        let has_tried_all = job.is_in_stream_window() || failure.is_from_sink;
        let is_sure_reject = has_tried_all && !together && failure.kind() == FailureKind::Reject;
        match (around.key, around.shared_attempts) {
            (KeyState::Clear, _) => Self::Judge { failure, together },
            (KeyState::Failed, _) if is_sure_reject || policy.ends_as_in_lambda(job, &failure) => {
                Self::Judge { failure, together }
            }
            (KeyState::Failed, Some(attempts)) if together => Self::DeadLetter { failure, attempts },
            (KeyState::Left, _) => Self::Leave,
            _ if policy.shares_receipts() && policy.leaves(job, &failure) => Self::Leave,
            _ => Self::Stay,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::time::Instant;

    use super::*;
    use crate::dispatch::dispatcher::tests::{delivery, policy};
    use crate::source::RetryLimit;

    /// The treatment under each state of the key, in their order.
    fn row(policy: &Policy, is_final: bool, outcome: &RecordOutcome, around: Surroundings) -> String {
        let mut job = Job::new(Instant::now(), delivery(1, Some(Arc::from("a"))));
        job.is_final = is_final;
        let name = |key| match Treatment::of(policy, &job, outcome.clone(), Surroundings { key, ..around }) {
            Treatment::FilteredOut => "filtered",
            Treatment::Handled => "handled",
            Treatment::Judge { .. } => "judge",
            Treatment::DeadLetter { .. } => "dead",
            Treatment::Leave => "leave",
            Treatment::Stay => "stay",
        };
        [KeyState::Clear, KeyState::Failed, KeyState::Waiting, KeyState::Left].map(name).join(" ")
    }

    fn failed() -> RecordOutcome {
        RecordOutcome::Failed(Failure::retry("it broke"))
    }

    fn failed_together() -> RecordOutcome {
        RecordOutcome::FailedTogether(Failure::retry("it broke"))
    }

    #[test]
    fn nothing_passes_a_record_of_its_key_that_will_run_again() {
        let policy = policy(RetryLimit::DeadLetterAfter(3));
        for (outcome, shared_attempts, expected) in [
            (RecordOutcome::Done, None, "handled handled stay leave"),
            (RecordOutcome::Skipped, None, "filtered filtered stay leave"),
            (RecordOutcome::Unfinished, None, "stay stay stay leave"),
            (failed(), None, "judge stay stay leave"),
            (failed(), Some(3), "judge stay stay leave"),
            (failed_together(), None, "judge stay stay leave"),
            (failed_together(), Some(3), "judge dead stay leave"),
        ] {
            let around = Surroundings { shared_attempts, ..Surroundings::default() };
            assert_eq!(row(&policy, false, &outcome, around), expected, "{outcome:?} {shared_attempts:?}");
        }
    }

    #[test]
    fn a_function_that_leaves_failures_to_its_queue_is_treated_as_in_lambda() {
        let mut policy = policy(RetryLimit::DeadLetterAfter(3));
        policy.is_function = true;
        policy.capabilities.leaves_failures = true;
        for (outcome, is_final, is_halted, expected) in [
            (RecordOutcome::Done, false, false, "handled handled handled handled"),
            (RecordOutcome::Unfinished, false, false, "stay stay stay leave"),
            (RecordOutcome::Unfinished, false, true, "leave leave leave leave"),
            (failed(), false, false, "judge leave leave leave"),
            (failed_together(), true, false, "judge judge stay leave"),
        ] {
            let around = Surroundings { is_halted, ..Surroundings::default() };
            assert_eq!(
                row(&policy, is_final, &outcome, around),
                expected,
                "{outcome:?} {is_final} {is_halted}"
            );
        }
    }
}
