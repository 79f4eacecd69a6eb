//! Standard output and standard error, written by threads of their own, since a pipe may fill.

use std::io::{self, Write};
use std::time::Duration;

use super::spool::Spool;

// One write a line, so that a line stays whole in a pipe that a function's process shares.
pub(super) static STDOUT: Spool<Vec<u8>> =
    Spool::new("standard output", |line| _ = io::stdout().write_all(&line));
pub(super) static STDERR: Spool<Vec<u8>> =
    Spool::new("standard error", |line| _ = io::stderr().write_all(&line));

/// How long an exit waits for an output that is slow, but not stuck.
pub(crate) fn flush_limit(is_interrupted: bool) -> Duration {
    if is_interrupted { Duration::from_millis(250) } else { Duration::from_secs(5) }
}

pub(super) fn print(stream: &'static Spool<Vec<u8>>, line: impl Into<Vec<u8>>) {
    let line = line.into();
    let size = line.capacity();
    stream.push(line, size);
}

/// The log's writer, which is given a whole line at a time.
pub(super) struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        print(&STDERR, line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
