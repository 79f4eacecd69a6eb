//! Asks ECS to spare the task while it works.
//!
//! Protection also holds up deployments, and a task with a backlog is never idle. So the worker steps
//! aside when ECS says that a deployment is blocked, and after a long stretch in any case: it starts
//! nothing new, finishes what runs, and goes unprotected for a while, in which ECS may stop it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::{info, warn};

use super::handle::Request;
use crate::observe::Vitals;

/// A task that dies protected is in the way for no longer than this.
const EXPIRY_MINUTES: u64 = 10;
const RENEW_AFTER: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// A gap between two calls is not idleness.
const IDLE_AFTER: Duration = Duration::from_secs(5);
const ASIDE_FOR: Duration = Duration::from_secs(120);
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// Decides when to ask for protection, when to give it up, and when to step aside.
struct Protection {
    longest_stretch: Duration,
    protected_since: Option<Instant>,
    next_request: Instant,
    last_busy: Option<Instant>,
    aside: Option<Aside>,
}

#[derive(Clone, Copy)]
enum Aside {
    Finishing,
    Until(Instant),
}

impl Protection {
    /// The state to ask the agent for, if it is time to.
    fn step(&mut self, now: Instant, is_busy: bool) -> Option<bool> {
        self.last_busy = if is_busy { Some(now) } else { self.last_busy };
        let wants = self.last_busy.is_some_and(|time| now - time < IDLE_AFTER);
        self.aside = match self.aside {
            None if self.protected_since.is_some_and(|since| now - since >= self.longest_stretch) => {
                Some(Aside::Finishing)
            }
            Some(Aside::Finishing) if !wants => Some(Aside::Until(now + ASIDE_FOR)),
            Some(Aside::Until(end)) if now >= end => None,
            aside => aside,
        };
        let is_renewal_wait = !wants && self.next_request > now + RETRY_AFTER;
        ((wants || self.protected_since.is_some()) && (now >= self.next_request || is_renewal_wait))
            .then_some(wants)
    }

    fn answered(&mut self, now: Instant, wanted: bool, result: &Result<(), String>) {
        self.next_request = now + if result.is_err() { RETRY_AFTER } else { RENEW_AFTER * u32::from(wanted) };
        match result {
            Ok(()) => self.protected_since = wanted.then(|| self.protected_since.unwrap_or(now)),
            Err(reason) if reason.contains("DEPLOYMENT_BLOCKED") => {
                self.aside = self.aside.or(Some(Aside::Finishing))
            }
            Err(_) => {}
        }
    }
}

pub(super) async fn protect(
    agent: String,
    longest_call: Duration,
    vitals: Vec<Vitals>,
    requests: mpsc::WeakUnboundedSender<Request>,
) {
    // Stepping aside idles the slots while the last calls end, so it has to be rare beside their length.
    let longest_stretch = (4 * longest_call).max(Duration::from_secs(60 * 60));
    let mut protection = Protection {
        longest_stretch,
        protected_since: None,
        next_request: Instant::now(),
        last_busy: None,
        aside: None,
    };
    let (mut was_aside, mut last_complaint) = (false, None);
    loop {
        let is_busy = vitals.iter().any(|mapping| mapping.read().calls > 0);
        if let Some(wanted) = protection.step(Instant::now(), is_busy) {
            let result = ask(&agent, wanted).await;
            protection.answered(Instant::now(), wanted, &result);
            if let Some(reason) = result
                .as_ref()
                .err()
                .filter(|_| last_complaint.is_none_or(|time: Instant| time.elapsed() >= RENEW_AFTER))
            {
                warn!(reason, "ECS did not change the task's protection; will retry");
                last_complaint = Some(Instant::now());
            }
        }
        let is_aside = protection.aside.is_some();
        if std::mem::replace(&mut was_aside, is_aside) != is_aside {
            info!(
                "{}",
                if is_aside {
                    "starting no more calls for now, so that ECS can replace this task"
                } else {
                    "starting calls again"
                }
            );
            requests.upgrade().map(|requests| requests.send(Request::StepAside(is_aside)));
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

async fn ask(agent: &str, enabled: bool) -> Result<(), String> {
    let mut body = json!({ "ProtectionEnabled": enabled });
    if enabled {
        body["ExpiresInMinutes"] = EXPIRY_MINUTES.into();
    }
    let url = format!("{}/task-protection/v1/state", agent.trim_end_matches('/'));
    let (_, reply) = super::http::request("PUT", &url, body.to_string()).await?;
    let is_granted = serde_json::from_str::<Value>(&reply).is_ok_and(|reply| reply["protection"].is_object());
    if is_granted { Ok(()) } else { Err(reply) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which the agent is asked, and for what, when work runs unless the worker is aside.
    fn requests(seconds: u64, has_work: impl Fn(u64) -> bool) -> Vec<(u64, bool)> {
        let start = Instant::now();
        let longest_stretch = Duration::from_secs(150);
        let mut protection = Protection {
            longest_stretch,
            protected_since: None,
            next_request: start,
            last_busy: None,
            aside: None,
        };
        let ask = |second| {
            let now = start + Duration::from_secs(second);
            let wanted = protection.step(now, has_work(second) && protection.aside.is_none())?;
            protection.answered(now, wanted, &Ok(()));
            Some((second, wanted))
        };
        (0..seconds).filter_map(ask).collect()
    }

    #[test]
    fn protection_is_renewed_while_work_runs_and_given_up_when_idle() {
        assert_eq!(
            requests(300, |second| (10..100).contains(&second) && second != 50),
            [(10, true), (70, true), (104, false)]
        );
    }

    #[test]
    fn a_task_that_is_always_busy_steps_aside_after_a_long_stretch() {
        assert_eq!(requests(300, |_| true), [(0, true), (60, true), (120, true), (155, false), (276, true)]);
    }
}
