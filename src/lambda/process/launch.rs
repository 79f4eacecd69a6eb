//! The helper that prepares a process, and then becomes the function.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::Child;

use super::tmp::PrivateTmp;

/// It goes through the helper's input, so that the function's variables cannot affect the helper.
#[derive(Serialize, Deserialize)]
pub(super) struct Launch {
    pub tmp: Option<PrivateTmp>,
    /// `None` only tries `tmp`, and prints why it failed.
    pub function: Option<Exec>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Exec {
    pub program: OsString,
    pub arguments: Vec<String>,
    pub variables: Vec<(OsString, OsString)>,
    pub folder: OsString,
    /// The worker raises its own limit, but programs that use `select` need the usual one.
    pub descriptor_limit: Option<u64>,
    pub runtime_api: SocketAddr,
}

impl Launch {
    pub async fn spawn(&self, helper: &mut tokio::process::Command) -> io::Result<Child> {
        let mut child = helper.spawn()?;
        child.stdin.take().expect("a helper's input is a pipe").write_all(&serde_json::to_vec(self)?).await?;
        Ok(child)
    }
}

pub(super) fn launch() -> io::Result<()> {
    let Launch { tmp, function } = serde_json::from_reader(io::stdin().lock())?;
    let entered = tmp.map_or(Ok(()), |tmp| tmp.enter());
    let Some(function) = function else { return entered.inspect_err(|error| print!("{error}")) };
    let problem = match entered {
        Ok(()) => format!("its program or that program's interpreter does not run: {}", function.exec()),
        Err(error) => format!("it cannot have a /tmp of its own: {error}"),
    };
    report(function.runtime_api, &problem)?;
    Err(io::Error::other(problem))
}

impl Exec {
    fn exec(&self) -> io::Error {
        let limit = Rlimit { current: self.descriptor_limit, ..getrlimit(Resource::Nofile) };
        let _ = setrlimit(Resource::Nofile, limit);
        // The guard cannot reach a process that has left its group.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env_clear().envs(self.variables.iter().cloned());
        command.current_dir(&self.folder).stdin(Stdio::null()).exec()
    }
}

/// Tells the worker in the way that the function itself would.
fn report(runtime_api: SocketAddr, problem: &str) -> io::Result<()> {
    let body =
        serde_json::json!({ "errorType": "Runtime.InvalidEntrypoint", "errorMessage": problem }).to_string();
    let mut stream = TcpStream::connect(runtime_api)?;
    let head = format!("POST /2018-06-01/runtime/init/error HTTP/1.0\r\ncontent-length: {}", body.len());
    write!(stream, "{head}\r\n\r\n{body}")?;
    stream.read_to_end(&mut Vec::new()).map(drop)
}
