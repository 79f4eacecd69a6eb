//! How the reading of one shard stands: its reader, the read under way, and what the last page showed.

use futures_util::future::AbortHandle;

use crate::sources::sharded::stream::ShardedStream;
use crate::sources::sharded::throttle::ReadThrottle;

enum ReaderState<R> {
    Idle(R),
    /// The read under way has the reader, and so many bytes are set aside for its page.
    Busy {
        abort: AbortHandle,
        reserved_bytes: usize,
    },
    Stopped,
}

pub(crate) struct ReadState<S: ShardedStream> {
    reader: ReaderState<S::Reader>,
    pub throttle: ReadThrottle,
    /// The reads that have failed since the last page.
    pub failures: u32,
    /// The last page reached the newest record.
    pub is_caught_up: bool,
    /// No page will follow.
    pub is_at_end: bool,
    /// The record to resume from has expired.
    pub restarts_at_oldest: bool,
    pub loss_is_reported: bool,
    /// What a record of the last page cost.
    pub record_size: Option<usize>,
    pub has_aggregates: bool,
    /// The memory beyond its allowance that the shard was lent for its latest read.
    pub loan: usize,
}

impl<S: ShardedStream> ReadState<S> {
    pub fn new(throttle: ReadThrottle) -> Self {
        Self {
            reader: ReaderState::Idle(S::Reader::default()),
            throttle,
            failures: 0,
            is_caught_up: false,
            is_at_end: false,
            restarts_at_oldest: false,
            loss_is_reported: false,
            record_size: None,
            has_aggregates: false,
            loan: 0,
        }
    }

    /// Whether a read could start.
    pub fn is_idle(&self) -> bool {
        matches!(self.reader, ReaderState::Idle(_))
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.reader, ReaderState::Busy { .. })
    }

    pub fn reserved_bytes(&self) -> usize {
        match self.reader {
            ReaderState::Busy { reserved_bytes, .. } => reserved_bytes,
            ReaderState::Idle(_) | ReaderState::Stopped => 0,
        }
    }

    /// Lends the reader to a read, which `abort` can stop.
    pub fn begin_read(&mut self, abort: AbortHandle, reserved_bytes: usize) -> S::Reader {
        match std::mem::replace(&mut self.reader, ReaderState::Busy { abort, reserved_bytes }) {
            ReaderState::Idle(reader) => reader,
            _ => unreachable!("only an idle shard is due for a read"),
        }
    }

    /// Takes the reader back, and returns what was set aside for the read. `None` if reading has stopped.
    pub fn end_read(&mut self, reader: S::Reader) -> Option<usize> {
        let ReaderState::Busy { reserved_bytes, .. } = self.reader else { return None };
        self.reader = ReaderState::Idle(reader);
        Some(reserved_bytes)
    }

    /// The next read starts after the last record that was kept, and not where the reader has got to.
    pub fn rewind(&mut self) {
        if let ReaderState::Idle(reader) = &mut self.reader {
            S::rewind(reader);
        }
    }

    /// As [`rewind`](Self::rewind), also from the shard's end.
    pub fn read_again(&mut self) {
        if std::mem::take(&mut self.is_at_end) {
            self.reader = ReaderState::Idle(S::Reader::default());
        }
        self.is_caught_up = false;
        self.rewind();
    }

    /// What was handled is still skipped.
    pub fn restart_at_oldest(&mut self) {
        if !self.restarts_at_oldest {
            self.restarts_at_oldest = true;
            self.rewind();
        }
    }

    /// What is in the shard's buffer is still handled.
    pub fn reach_end(&mut self) {
        self.stop();
        self.is_at_end = true;
    }

    pub fn stop(&mut self) {
        if let ReaderState::Busy { abort, .. } = &self.reader {
            abort.abort();
        }
        self.reader = ReaderState::Stopped;
    }
}
