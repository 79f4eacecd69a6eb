//! SIGTERM, Ctrl-C and SIGHUP.

use std::io;
use std::time::Duration;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::Instant;

/// `timeout` and many wrappers deliver one signal twice, to the process and to its group. A repeat
/// within this time is taken for that.
const ECHO_WITHIN: Duration = Duration::from_millis(500);

/// What a signal asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    Drain,
    AtOnce,
}

pub(crate) struct OsSignals {
    listeners: SignalListeners,
    history: History,
}

#[derive(Default)]
struct History {
    first_at: Option<Instant>,
}

impl History {
    /// A hangup never counts: nobody sends one to hurry, and a closing terminal sends several.
    fn heard(&mut self, now: Instant, is_hangup: bool) -> Stop {
        if is_hangup || now - *self.first_at.get_or_insert(now) < ECHO_WITHIN {
            Stop::Drain
        } else {
            Stop::AtOnce
        }
    }
}

impl OsSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self { listeners: SignalListeners::new()?, history: History::default() })
    }

    /// Waits for the next signal, or for ever if nothing listens.
    pub async fn next(signals: &mut Option<Self>) -> Stop {
        let Some(Self { listeners, history }) = signals else { return std::future::pending().await };
        let is_hangup = tokio::select! {
            biased;
            _ = listeners.terminate.recv() => false,
            _ = listeners.interrupt.recv() => false,
            Some(()) = async { listeners.hangup.as_mut()?.recv().await } => true,
        };
        history.heard(Instant::now(), is_hangup)
    }

    /// Whether one more signal would stop the worker at once.
    pub fn has_heard_one(&self) -> bool {
        self.history.first_at.is_some()
    }
}

#[cfg(unix)]
struct SignalListeners {
    terminate: Signal,
    interrupt: Signal,
    hangup: Option<Signal>,
}

#[cfg(unix)]
impl SignalListeners {
    fn new() -> io::Result<Self> {
        // Asked once, since a worker's own listener changes the answer for good.
        static HANGUP_KILLS: std::sync::LazyLock<bool> = std::sync::LazyLock::new(hangup_kills);
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: HANGUP_KILLS.then(|| signal(SignalKind::hangup())).transpose()?,
        })
    }
}

/// False if SIGHUP is ignored, as under `nohup`, or if the program has its own use for it.
#[cfg(unix)]
fn hangup_kills() -> bool {
    let Ok(status) = std::fs::read_to_string("/proc/self/status") else {
        // Without procfs, a child shows whether the signal is ignored, since it inherits that.
        let child = std::process::Command::new("/bin/sh").args(["-c", "kill -s HUP $$"]).status();
        return !child.is_ok_and(|status| status.success());
    };
    let masks =
        status.lines().filter_map(|line| line.strip_prefix("SigIgn:").or(line.strip_prefix("SigCgt:")));
    // SIGHUP is each mask's lowest bit.
    masks.filter_map(|mask| u128::from_str_radix(mask.trim(), 16).ok()).all(|mask| mask & 1 == 0)
}

#[cfg(windows)]
struct SignalListeners {
    terminate: tokio::signal::windows::CtrlShutdown,
    interrupt: tokio::signal::windows::CtrlC,
    hangup: Option<tokio::signal::windows::CtrlClose>,
}

#[cfg(windows)]
impl SignalListeners {
    fn new() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_c, ctrl_close, ctrl_shutdown};
        Ok(Self { terminate: ctrl_shutdown()?, interrupt: ctrl_c()?, hangup: Some(ctrl_close()?) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_deliberate_second_signal_stops_at_once() {
        let mut history = History::default();
        let start = Instant::now();
        for (millis, is_hangup, stop) in [
            (0, true, Stop::Drain),
            (5000, false, Stop::Drain),
            (5001, false, Stop::Drain),
            (5400, false, Stop::Drain),
            (5600, true, Stop::Drain),
            (5700, false, Stop::AtOnce),
        ] {
            assert_eq!(history.heard(start + Duration::from_millis(millis), is_hangup), stop, "{millis}");
        }
    }
}
