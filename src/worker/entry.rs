//! A whole `main` for a worker binary.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use super::Worker;
use crate::Error;
use crate::error::with_causes;
use crate::observe::install_logs;

type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// Consumes queues until SIGTERM or Ctrl-C. RUST_LOG sets the log level.
#[derive(Parser)]
struct Flags {
    /// The TOML file that maps queues to this worker's handlers
    #[arg(long, value_name = "FILE", env = "POLLWRIGHT_CONFIG")]
    config: Option<PathBuf>,
}

/// Runs a worker as a program: with `--config FILE` (or `POLLWRIGHT_CONFIG`), logs, a runtime and signals.
///
/// `setup` runs first, and may connect to whatever the handlers need. The exit code is 0 after a
/// shutdown, 2 for a mistake in the settings, 130 after a second signal, and 1 for any other error.
///
/// ```no_run
/// use pollwright::{Failure, Record, Text, Worker};
///
/// async fn greet(name: Record<Text>) -> Result<(), Failure> {
///     tracing::info!("hello, {:?}", name.body.0);
///     Ok(())
/// }
///
/// fn main() -> std::process::ExitCode {
///     pollwright::main(async { Ok(Worker::new().register("greet", greet)) })
/// }
/// ```
pub fn main(setup: impl Future<Output = Result<Worker, AnyError>>) -> ExitCode {
    let flags = match Flags::try_parse() {
        Ok(flags) => flags,
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(usage.exit_code() as u8);
        }
    };
    install_logs();
    let Err(error) = run(flags, setup) else { return ExitCode::SUCCESS };
    let message = with_causes(&*error);
    if std::io::stderr().is_terminal() || !tracing::enabled!(tracing::Level::ERROR) {
        eprintln!("error: {message}");
    } else {
        tracing::error!("{message}");
    }
    ExitCode::from(match error.downcast_ref() {
        Some(Error::Settings(_)) => 2,
        Some(Error::Interrupted) => 130,
        _ => 1,
    })
}

fn run(flags: Flags, setup: impl Future<Output = Result<Worker, AnyError>>) -> Result<(), AnyError> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        let mut worker = setup.await?;
        worker.settings_file = flags.config.or(worker.settings_file);
        Ok(worker.run().await?)
    });
    // Dropping the runtime would wait for a handler that still blocks its thread.
    runtime.shutdown_background();
    result
}
