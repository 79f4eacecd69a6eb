//! Asks ECS to spare the task while it works.

mod policy;

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::{info, warn};

use super::handle::ControlRequest;
use crate::telemetry::{Count, HealthState, MappingState};
use policy::{Answer, Protection, ProtectionChange, Work};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);

/// Follows one mapping's calls.
struct CallTracker {
    health_state: HealthState,
    timeout: Duration,
    /// The calls that were running at the last look.
    seen_calls: usize,
    /// The records that had been invoked by then.
    seen_invoked: u64,
    deadline: Instant,
}

impl CallTracker {
    /// A time by which every running call will have timed out, if any runs.
    fn deadline(&mut self, now: Instant) -> Option<Instant> {
        let calls = self.health_state.read().calls;
        let invoked = self.health_state.telemetry().metrics().get(Count::Invoked);
        if calls > self.seen_calls || invoked > self.seen_invoked {
            self.deadline = now + self.timeout;
        }
        self.seen_calls = calls;
        self.seen_invoked = invoked;
        (calls > 0).then_some(self.deadline)
    }
}

/// Takes each mapping with its `handler_timeout`, and the time that a shutdown gives calls. Ends once
/// the mappings have stopped.
pub(super) async fn protect(
    agent: String,
    mappings: Vec<(HealthState, Duration)>,
    time_to_finish: Duration,
    requests: mpsc::WeakUnboundedSender<ControlRequest>,
) {
    let now = Instant::now();
    let mut trackers: Vec<_> = mappings
        .into_iter()
        .map(|(health_state, timeout)| CallTracker {
            health_state,
            timeout,
            seen_calls: 0,
            seen_invoked: 0,
            deadline: now,
        })
        .collect();
    let mut protection = Protection::new(now, trackers.iter().map(|it| it.timeout).max().unwrap_or_default());
    let mut was_paused = false;
    let mut complained_at = None::<Instant>;
    while !trackers.iter().all(|tracker| tracker.health_state.read().state == MappingState::Stopped) {
        let now = Instant::now();
        let work = Work {
            deadline: trackers.iter_mut().filter_map(|tracker| tracker.deadline(now)).max(),
            has_long_calls: trackers
                .iter()
                .any(|it| it.health_state.telemetry().metrics().longest_call() > time_to_finish),
        };
        if let Some(change) = protection.step(now, work) {
            let result = ask(&agent, change).await;
            let answer = match &result {
                Ok(()) => Answer::Granted,
                Err(reason) if reason.contains("DEPLOYMENT_BLOCKED") => Answer::Blocked,
                Err(_) => Answer::Failed,
            };
            protection.answered(now, change, answer);
            if let Err(reason) = result
                && complained_at.is_none_or(|time| now - time >= COMPLAIN_EVERY)
            {
                warn!(reason, "ECS did not change the task's protection; will retry");
                complained_at = Some(now);
            }
        }
        let is_paused = protection.is_paused();
        if is_paused != was_paused {
            was_paused = is_paused;
            if is_paused {
                info!("starting no more calls for now, so that ECS can stop this task");
            } else {
                info!("starting calls again");
            }
            requests.upgrade().map(|requests| requests.send(ControlRequest::StepAside(is_paused)));
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
    // The program may outlive its worker, and the protection may have hours left.
    if protection.may_be_protected(Instant::now()) {
        let _ = ask(&agent, ProtectionChange::Release).await;
    }
}

async fn ask(agent: &str, change: ProtectionChange) -> Result<(), String> {
    let body = match change {
        ProtectionChange::Protect { minutes } => {
            json!({ "ProtectionEnabled": true, "ExpiresInMinutes": minutes })
        }
        ProtectionChange::Release => json!({ "ProtectionEnabled": false }),
    };
    let url = format!("{}/task-protection/v1/state", agent.trim_end_matches('/'));
    let (_, reply) = super::http::request("PUT", &url, body.to_string()).await?;
    let is_granted = serde_json::from_str::<Value>(&reply).is_ok_and(|reply| reply["protection"].is_object());
    if is_granted { Ok(()) } else { Err(reply) }
}
