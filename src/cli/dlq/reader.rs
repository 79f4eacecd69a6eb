//! The dead letters in a queue or a bucket, read once through.

use super::bucket::BucketReader;
use super::queue::QueueReader;
use super::{DlqMessage, DlqSelection};
use crate::cli::{CliResult, CommandResult, resources};
use crate::dead_letter::Destination;
use crate::record::Error;

pub(super) enum DlqReader {
    Queue(Box<QueueReader>),
    Bucket(BucketReader),
}

impl DlqReader {
    /// Reads no letter yet.
    pub async fn open(selection: &DlqSelection, deletes: bool) -> CliResult<Self> {
        let mut clients = resources::clients().await;
        Ok(match selection.queue.parse().map_err(Error::settings)? {
            Destination::Bucket { name, prefix } => {
                Self::Bucket(BucketReader::new(clients.s3(None)?, name, prefix))
            }
            Destination::Queue(_) => {
                Self::Queue(Box::new(QueueReader::open(&mut clients, selection, deletes).await?))
            }
        })
    }

    pub fn queue(&self) -> Option<&QueueReader> {
        match self {
            Self::Queue(queue) => Some(queue),
            Self::Bucket(_) => None,
        }
    }

    /// About how many letters there were at the start, if that is known.
    pub fn depth(&self) -> Option<u64> {
        self.queue().map(QueueReader::depth)
    }

    /// The depth, if the letters cannot all be held at once to be counted.
    pub fn uncountable_depth(&self) -> Option<u64> {
        self.queue().filter(|queue| queue.is_uncountable()).map(QueueReader::depth)
    }

    /// Whether this may be live work, which must not be deleted.
    pub fn doubts(&self, letter: &DlqMessage) -> bool {
        self.queue().is_some_and(|queue| queue.doubts(letter))
    }

    /// Refuses a pass that would do harm. `leaves_up_to` is how many letters it may read and leave.
    pub async fn begin(&mut self, leaves_up_to: Option<usize>) -> CliResult<()> {
        match self {
            Self::Queue(queue) => queue.begin(leaves_up_to).await,
            Self::Bucket(_) => Ok(()),
        }
    }

    /// Up to `count` letters that this pass has not met. None means that it is over.
    pub async fn next(&mut self, count: usize) -> CliResult<Vec<DlqMessage>> {
        match self {
            Self::Queue(queue) => queue.next(count).await,
            Self::Bucket(bucket) => bucket.next(count).await,
        }
    }

    /// Leaves these letters where they are.
    pub async fn keep(&self, ids: &[String]) -> CliResult<()> {
        match self {
            Self::Queue(queue) => queue.keep(ids).await,
            Self::Bucket(_) => Ok(()),
        }
    }

    pub async fn delete(&mut self, ids: &[String]) -> CliResult<()> {
        match self {
            Self::Queue(queue) => queue.delete(ids).await,
            Self::Bucket(bucket) => bucket.delete(ids).await,
        }
    }

    /// Gives back every letter that was not deleted. False if some are left at risk.
    pub async fn close(self) -> CommandResult {
        match self {
            Self::Queue(queue) => queue.close().await,
            Self::Bucket(_) => Ok(true),
        }
    }
}
