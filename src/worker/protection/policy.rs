//! Decides when to ask for protection and for how long, when to give it up, and when to step aside.
//!
//! ECS may refuse a renewal, so each request covers the running calls to their deadline. Protection
//! also holds up deployments and scaling in, and a task with a backlog is never idle. So a protected
//! worker steps aside when ECS keeps saying that too many tasks are protected, and after a long stretch
//! in any case: it finishes what runs, and goes unprotected for a while, in which ECS may stop it.

use std::time::Duration;

use tokio::time::Instant;

/// Protection is renewed when it would outlast the calls' deadline by less than this.
const MARGIN: Duration = Duration::from_secs(60);
/// ECS's limit.
const MAX_MINUTES: u64 = 2880;
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// A gap between two calls is not idleness.
const IDLE_AFTER: Duration = Duration::from_secs(5);
/// Ordinary scaling in blocks every task's requests, but only until some task has gone.
const BLOCKED_PATIENCE: Duration = Duration::from_secs(60);
const UNPROTECTED_FOR: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Copy)]
pub(super) struct Work {
    /// When the last of the running calls times out, if any runs.
    pub deadline: Option<Instant>,
    /// Whether some call has taken longer than a shutdown would wait.
    pub has_long_calls: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ProtectionChange {
    Protect { minutes: u64 },
    Release,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Answer {
    Granted,
    /// The service has more protected tasks than it wants tasks.
    Blocked,
    /// The request may have taken effect all the same.
    Failed,
}

#[derive(Debug, Clone, Copy)]
enum ProtectionPhase {
    Working,
    Finishing,
    Unprotected { until: Instant, is_paused: bool },
}

pub(super) struct Protection {
    longest_stretch: Duration,
    phase: ProtectionPhase,
    /// From when and until when protection has been granted.
    granted: Option<(Instant, Instant)>,
    /// The same end, counting requests whose outcome is unknown.
    possibly_until: Option<Instant>,
    blocked_since: Option<Instant>,
    last_busy: Option<Instant>,
    next_request: Instant,
    /// A release does not wait out the backoff of refused requests for protection.
    next_release: Instant,
    retry_delay: Duration,
}

impl Protection {
    pub fn new(now: Instant, longest_timeout: Duration) -> Self {
        Self {
            // Stepping aside idles the slots while the last calls end, so it has to be rare beside their length.
            longest_stretch: (4 * longest_timeout).max(Duration::from_secs(60 * 60)),
            phase: ProtectionPhase::Working,
            granted: None,
            possibly_until: None,
            blocked_since: None,
            last_busy: None,
            next_request: now,
            next_release: now,
            retry_delay: FIRST_RETRY,
        }
    }

    /// Whether the worker should start no calls.
    pub fn is_paused(&self) -> bool {
        matches!(
            self.phase,
            ProtectionPhase::Finishing | ProtectionPhase::Unprotected { is_paused: true, .. }
        )
    }

    pub fn may_be_protected(&self, now: Instant) -> bool {
        self.possibly_until.is_some_and(|until| now < until)
    }

    /// What to ask the agent for, if anything.
    pub fn step(&mut self, now: Instant, work: Work) -> Option<ProtectionChange> {
        if work.deadline.is_some() {
            self.last_busy = Some(now);
        }
        self.granted.take_if(|(_, until)| now >= *until);
        self.phase = self.next_phase(now, work);
        let is_idle = self.last_busy.is_none_or(|time| now - time >= IDLE_AFTER);
        if is_idle || matches!(self.phase, ProtectionPhase::Unprotected { .. }) {
            return (self.may_be_protected(now) && now >= self.next_release)
                .then_some(ProtectionChange::Release);
        }
        // A call that blocks its thread can run past its deadline.
        let needed_until = work.deadline?.max(now) + MARGIN;
        let is_covered = self.granted.is_some_and(|(_, until)| until >= needed_until);
        // Only asking again shows that a block is over.
        if now < self.next_request || is_covered && self.blocked_since.is_none() {
            return None;
        }
        // The extra minute spares a busy worker a request for each call.
        let minutes = (needed_until - now).as_secs().div_ceil(60) + 1;
        Some(ProtectionChange::Protect { minutes: minutes.min(MAX_MINUTES) })
    }

    fn next_phase(&self, now: Instant, work: Work) -> ProtectionPhase {
        // A task that is not protected is in nobody's way, so it has no reason to stop working.
        let is_in_the_way = self.granted.is_some_and(|(since, _)| {
            now - since >= self.longest_stretch
                || self.blocked_since.is_some_and(|since| now - since >= BLOCKED_PATIENCE)
        });
        match self.phase {
            ProtectionPhase::Unprotected { until, .. } if now < until => self.phase,
            // Short calls can go on meanwhile, since a shutdown lets them finish.
            ProtectionPhase::Finishing if is_in_the_way && work.deadline.is_none() => {
                ProtectionPhase::Unprotected { until: now + UNPROTECTED_FOR, is_paused: work.has_long_calls }
            }
            _ if is_in_the_way => ProtectionPhase::Finishing,
            _ => ProtectionPhase::Working,
        }
    }

    /// `asked_at` is the time of the [`step`](Self::step) that asked.
    pub fn answered(&mut self, asked_at: Instant, change: ProtectionChange, answer: Answer) {
        if answer == Answer::Granted {
            (self.blocked_since, self.retry_delay) = (None, FIRST_RETRY);
        } else {
            let next = if change == ProtectionChange::Release {
                &mut self.next_release
            } else {
                &mut self.next_request
            };
            *next = asked_at + self.retry_delay;
            self.retry_delay = LONGEST_RETRY.min(self.retry_delay * 2);
        }
        let ProtectionChange::Protect { minutes } = change else {
            if answer == Answer::Granted {
                (self.granted, self.possibly_until) = (None, None);
            }
            return;
        };
        let until = asked_at + Duration::from_secs(60 * minutes);
        match answer {
            Answer::Granted => {
                self.granted = Some((self.granted.map_or(asked_at, |(since, _)| since), until));
                self.possibly_until = Some(until);
            }
            Answer::Blocked => _ = self.blocked_since.get_or_insert(asked_at),
            Answer::Failed => self.possibly_until = self.possibly_until.max(Some(until)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 3600;

    #[derive(Default)]
    struct Story {
        requests: Vec<(u64, ProtectionChange)>,
        paused: Vec<u64>,
    }

    /// Runs for `seconds`. Unless the worker is paused, a call of `length` starts in each second that `has_work`.
    fn run(
        seconds: u64,
        (length, timeout): (u64, u64),
        has_work: impl Fn(u64) -> bool,
        answer: impl Fn(u64) -> Answer,
    ) -> Story {
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        let mut protection = Protection::new(start, Duration::from_secs(timeout));
        let (mut story, mut last_start) = (Story::default(), None);
        for second in 0..seconds {
            if protection.is_paused() {
                story.paused.push(second);
            } else if has_work(second) {
                last_start = Some(second);
            }
            let deadline =
                last_start.filter(|began| second < began + length).map(|began| at(began + timeout));
            if let Some(change) = protection.step(at(second), Work { deadline, has_long_calls: length > 22 })
            {
                let answer =
                    if change == ProtectionChange::Release { Answer::Granted } else { answer(second) };
                protection.answered(at(second), change, answer);
                story.requests.push((second, change));
            }
        }
        story
    }

    fn blocked_during(seconds: std::ops::Range<u64>) -> impl Fn(u64) -> Answer {
        move |second| if seconds.contains(&second) { Answer::Blocked } else { Answer::Granted }
    }

    #[test]
    fn protection_is_renewed_while_calls_start_and_given_up_when_idle() {
        let has_work = |second| (10..100).contains(&second) && second != 50;
        let protect = ProtectionChange::Protect { minutes: 17 };
        assert_eq!(
            run(300, (1, 900), has_work, |_| Answer::Granted).requests,
            [(10, protect), (71, protect), (104, ProtectionChange::Release)]
        );
    }

    #[test]
    fn one_request_covers_a_long_job_so_that_no_renewal_can_be_refused() {
        let story = run(9 * HOUR, (8 * HOUR, 8 * HOUR), |second| second == 0, blocked_during(1..9 * HOUR));
        assert_eq!(
            story.requests,
            [(0, ProtectionChange::Protect { minutes: 482 }), (8 * HOUR + 4, ProtectionChange::Release)]
        );
    }

    #[test]
    fn a_brief_block_or_one_that_meets_an_unprotected_task_pauses_nothing() {
        for blocked in [0..1, 60..110, 0..2000] {
            assert!(run(3000, (200, 900), |_| true, blocked_during(blocked)).paused.is_empty());
        }
    }

    #[test]
    fn a_lasting_block_makes_the_worker_finish_its_calls_and_give_up_its_protection() {
        let story = run(1000, (200, 900), |_| true, blocked_during(1..1000));
        assert!(story.requests.contains(&(321, ProtectionChange::Release)), "{:?}", story.requests);
        assert_eq!(story.paused, (122..=441).collect::<Vec<_>>());
    }

    #[test]
    fn work_resumes_as_soon_as_the_block_is_over() {
        let story = run(1000, (600, 900), |_| true, blocked_during(1..150));
        assert_eq!((story.paused.first(), story.paused.last()), (Some(&122), Some(&151)));
        assert!(story.requests.iter().all(|&(_, change)| change != ProtectionChange::Release));
    }

    #[test]
    fn after_a_long_stretch_a_worker_with_short_calls_goes_on_unprotected_for_a_while() {
        let story = run(HOUR + 300, (1, 900), |_| true, |_| Answer::Granted);
        let late: Vec<_> = story.requests.into_iter().filter(|&(second, _)| second > HOUR).take(2).collect();
        assert_eq!(
            late,
            [(HOUR + 1, ProtectionChange::Release), (HOUR + 121, ProtectionChange::Protect { minutes: 17 })]
        );
        assert_eq!(story.paused, [HOUR + 1]);
    }

    #[test]
    fn a_request_that_may_have_landed_is_undone_when_idle() {
        let story = run(100, (1, 900), |second| second == 0, |_| Answer::Failed);
        assert_eq!(
            story.requests,
            [(0, ProtectionChange::Protect { minutes: 17 }), (5, ProtectionChange::Release)]
        );
    }
}
