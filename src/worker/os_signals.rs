//! SIGTERM and Ctrl-C.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

#[cfg(unix)]
pub(super) struct OsSignals(Signal, Signal);

#[cfg(windows)]
pub(super) struct OsSignals(tokio::signal::windows::CtrlShutdown, tokio::signal::windows::CtrlC);

impl OsSignals {
    #[cfg(unix)]
    pub fn listen() -> io::Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    #[cfg(windows)]
    pub fn listen() -> io::Result<Self> {
        Ok(Self(tokio::signal::windows::ctrl_shutdown()?, tokio::signal::windows::ctrl_c()?))
    }

    /// Waits for the next signal, or for ever if nothing listens.
    pub async fn next(signals: &mut Option<Self>) {
        let Some(Self(terminate, interrupt)) = signals else { return std::future::pending().await };
        tokio::select! {
            biased;
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
