//! The logs of a worker binary: readable on a terminal, JSON lines elsewhere.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

/// The SDK narrates its search for a region and credentials, which the worker reports itself.
const DEFAULT_FILTER: &str = "info,aws_config=error,aws_smithy_runtime=error,aws_runtime=error";

/// Sends logs and panics to standard error, unless the program already has a subscriber.
pub(crate) fn install_logs() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(DEFAULT_FILTER));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
    let installed = if stderr().is_terminal() {
        logs.with_target(false).try_init()
    } else {
        logs.json().flatten_event(true).with_span_list(false).try_init()
    };
    if installed.is_ok() {
        std::panic::set_hook(Box::new(|panic| {
            let backtrace = std::backtrace::Backtrace::capture();
            let captured = backtrace.status() == std::backtrace::BacktraceStatus::Captured;
            let (location, backtrace) =
                (panic.location().map(ToString::to_string), captured.then(|| backtrace.to_string()));
            tracing::error!(reason = panic.payload_as_str(), location, backtrace, "panicked");
        }));
    }
}
