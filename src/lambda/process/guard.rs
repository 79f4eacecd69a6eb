//! Helper processes that clean up after the worker. Their input closes when it ends, even by `kill -9`.

use std::io;
use std::path::Path;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_current_process_group, kill_process_group};
use tokio::process::Child;

use super::helper;

/// A process group for one function process. Dropping it kills all that is in the group.
///
/// Ctrl-C does not reach the group, so the function can finish its batch.
pub(super) struct Group {
    /// Never waited for while this lives, so the group's id cannot pass to a stranger.
    leader: Child,
}

impl Group {
    pub fn new(sweeper: &Sweeper) -> io::Result<Self> {
        Ok(Self { leader: helper("guard")?.stdout(sweeper.0.try_clone()?).process_group(0).spawn()? })
    }

    pub fn id(&self) -> i32 {
        self.leader.id().unwrap_or_default() as i32
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(group) = Pid::from_raw(self.id()) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

pub(super) fn guard_group() -> io::Result<()> {
    if rustix::process::getpgrp() != rustix::process::getpid() {
        return Err(io::Error::other("a guard leads a group of its own"));
    }
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(kill_current_process_group(Signal::KILL)?)
}

/// Removes a folder once the worker and every guard have ended, so that no function sees its files go.
pub(super) struct Sweeper(io::PipeWriter);

impl Sweeper {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let (input, lifeline) = io::pipe()?;
        let mut sweeper = helper("sweep")?;
        sweeper
            .arg(folder)
            .stdin(input)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self(lifeline))
    }
}

pub(super) fn sweep(folder: &Path) -> io::Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    std::fs::remove_dir_all(folder)
}
