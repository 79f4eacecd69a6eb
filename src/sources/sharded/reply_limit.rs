//! Bounds the memory of replies on their way in.
//!
//! A poll asks for a number of records, and their size is a guess, so any reply may be 10 MiB and a third
//! more as JSON. One that is larger than what was set aside for it borrows the difference from a spare
//! that the worker's streams share. If that is in use, the reply is dropped before its body is read.

use std::sync::Arc;

use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::SPARE_BYTES;
use super::stream::PageError;
use crate::aws::{self, AwsError};

/// Room for a reply or an event that has few records or none.
pub(crate) const LEAST_REPLY: usize = 16 << 10;

/// The memory of one reply. What it borrowed goes back when it is dropped.
#[derive(Debug, Clone)]
pub(crate) struct ReplyLimit {
    own_bytes: usize,
    pub spare: Arc<Semaphore>,
    state: Arc<Mutex<ReplyLoan>>,
}

#[derive(Debug, Default)]
struct ReplyLoan {
    loan: Option<OwnedSemaphorePermit>,
    refused_bytes: Option<usize>,
}

impl ReplyLimit {
    /// For a reply whose records are expected to take so many bytes.
    pub fn new(record_bytes: usize, spare: Arc<Semaphore>) -> Self {
        Self { own_bytes: record_bytes / 3 * 4 + LEAST_REPLY, spare, state: Arc::default() }
    }

    /// If the reply was dropped, about how many bytes of records it had.
    fn refused_bytes(&self) -> Option<usize> {
        self.state.lock().refused_bytes
    }

    /// What became of the read that had this limit.
    pub fn judge<T>(&self, result: Result<T, AwsError>) -> Result<T, PageError> {
        match self.refused_bytes() {
            Some(bytes) => Err(PageError::TooLarge(bytes)),
            None => result.map_err(PageError::Aws),
        }
    }

    /// Reads a reply, if there is memory for it.
    pub async fn read(&self, body: SdkBody) -> Result<Bytes, AwsError> {
        if !self.admits(body.content_length().unwrap_or(0) as usize) {
            return Err(AwsError::transient("there is no memory for this reply"));
        }
        aws::read_body(body).await
    }

    fn admits(&self, length: usize) -> bool {
        let excess = length.saturating_sub(self.own_bytes).min(SPARE_BYTES);
        if excess == 0 {
            return true;
        }
        let state = &mut *self.state.lock();
        state.loan = Arc::clone(&self.spare).try_acquire_many_owned(excess as u32).ok();
        state.refused_bytes = state.loan.is_none().then_some(length / 4 * 3);
        state.loan.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_reply_is_dropped_only_while_another_has_the_spare() {
        let spare = Arc::new(Semaphore::new(SPARE_BYTES));
        let limit = || ReplyLimit::new(3 << 20, Arc::clone(&spare));
        let first = limit();
        let second = limit();
        assert!(first.admits(13 << 20) && limit().admits(4 << 20) && !second.admits(12 << 20));
        assert_eq!((first.refused_bytes(), second.refused_bytes()), (None, Some(9 << 20)));
        drop(first);
        assert!(limit().admits(100 << 20));
    }
}
