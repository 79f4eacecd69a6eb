//! The logs of a worker binary: readable on a terminal, JSON lines elsewhere.

use std::io::{IsTerminal, stderr};

use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, fmt};

use super::span_fields::SpanFields;

/// The SDK narrates its search for a region and credentials, which the worker reports itself.
const QUIET_SDK: &str = "aws_config=error,aws_smithy_runtime=error,aws_runtime=error";

/// Sends the last spans when it is dropped.
pub(crate) struct Logs {
    #[cfg(feature = "otel")]
    traces: Option<opentelemetry_sdk::trace::SdkTracerProvider>,
}

/// Sends logs and panics to standard error, unless the program already has a subscriber.
pub(crate) fn install_logs(default_level: &str) -> Logs {
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| EnvFilter::new(format!("{default_level},{QUIET_SDK}")));
    let lines = match stderr().is_terminal() {
        true => fmt::layer().with_writer(stderr).with_target(false).boxed(),
        false => fmt::layer()
            .with_writer(stderr)
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .fmt_fields(SpanFields)
            .boxed(),
    };
    let subscriber = tracing_subscriber::registry().with(lines).with(filter);
    #[cfg(feature = "otel")]
    let (subscriber, traces) =
        {
            use opentelemetry::trace::TracerProvider;
            let traces = super::otel::provider();
            let provider = traces.as_ref().ok().and_then(Option::as_ref);
            (
                subscriber.with(provider.map(|provider| {
                    tracing_opentelemetry::layer().with_tracer(provider.tracer("pollwright"))
                })),
                traces,
            )
        };
    if subscriber.try_init().is_ok() {
        std::panic::set_hook(Box::new(log_panic));
    }
    Logs {
        #[cfg(feature = "otel")]
        traces: traces
            .inspect_err(|error| tracing::error!(reason = error.to_string(), "spans cannot be exported"))
            .unwrap_or_default(),
    }
}

fn log_panic(panic: &std::panic::PanicHookInfo<'_>) {
    let backtrace = std::backtrace::Backtrace::capture();
    let captured = backtrace.status() == std::backtrace::BacktraceStatus::Captured;
    let (location, backtrace) =
        (panic.location().map(ToString::to_string), captured.then(|| backtrace.to_string()));
    tracing::error!(reason = panic.payload_as_str(), location, backtrace, "panicked");
}

#[cfg(feature = "otel")]
impl Drop for Logs {
    fn drop(&mut self) {
        self.traces.as_ref().map(|traces| traces.shutdown_with_timeout(std::time::Duration::from_secs(2)));
    }
}
