//! `--probe`

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::CommandResult;
use crate::config::WorkerSettings;

#[derive(clap::Args)]
pub(super) struct ProbeArgs {
    /// Where the worker listens. The default is the file's `listen`, or POLLWRIGHT_LISTEN
    pub address: Option<SocketAddr>,
    /// The worker's settings file
    #[arg(long, value_name = "FILE", env = "POLLWRIGHT_CONFIG")]
    pub config: Option<PathBuf>,
}

pub(super) async fn run(address: Option<SocketAddr>, config: Option<&Path>) -> CommandResult {
    crate::worker::probe(address, config, WorkerSettings::of_deployment()?).await?;
    Ok(true)
}
