//! Lets a command finish what is under way on Ctrl-C, SIGTERM or SIGHUP. Signals reach the whole process, and so does this.

use std::sync::{LazyLock, Once};

use tokio::sync::watch;

use super::output::warn;
use crate::worker::os_signals::{OsSignals, Stop};

static HAS_COME: LazyLock<watch::Sender<bool>> = LazyLock::new(|| watch::Sender::new(false));

/// From now on, only a second signal ends the process.
pub(super) fn listen() {
    static LISTENING: Once = Once::new();
    LISTENING.call_once(|| {
        let mut signals = OsSignals::listen().ok();
        tokio::spawn(async move {
            while OsSignals::next(&mut signals).await == Stop::Drain {
                HAS_COME.send_replace(true);
            }
            warn("stopped at once by a second signal");
            std::process::exit(130);
        });
    });
}

pub(super) fn has_come() -> bool {
    *HAS_COME.borrow()
}

pub(super) async fn wait() {
    listen();
    let _ = HAS_COME.subscribe().wait_for(|&has_come| has_come).await;
}
