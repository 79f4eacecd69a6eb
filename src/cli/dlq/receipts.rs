//! The dead letters that a command has in flight, and the calls that delete, keep or release them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::waves::MOST_CALLS;
use crate::aws::sqs::{MAX_ENTRIES, consume};
use crate::aws::{AwsError, ErrorKind, QueueEndpoint, retry_briefly};

const DEADLINE: Duration = Duration::from_secs(30);

pub(super) struct HeldReceipts {
    endpoint: QueueEndpoint,
    by_id: HashMap<String, HeldReceipt>,
    replies: usize,
}

/// The latest receipt of a dead letter. They sort in the order in which they were received.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HeldReceipt {
    reply: usize,
    place: usize,
    handle: Arc<str>,
}

/// The ids and handles of one call.
type ReceiptBatch = (Vec<String>, Vec<Arc<str>>);

impl HeldReceipts {
    pub fn new(endpoint: QueueEndpoint) -> Self {
        Self { endpoint, by_id: HashMap::new(), replies: 0 }
    }

    pub fn add_reply(&mut self, receipts: impl Iterator<Item = (String, Arc<str>)>) {
        self.replies += 1;
        for (place, (id, handle)) in receipts.enumerate() {
            self.by_id.insert(id, HeldReceipt { reply: self.replies, place, handle });
        }
    }

    pub fn contains(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    /// Those that were deleted are no longer held, even if it fails.
    pub async fn delete(&mut self, ids: &[String]) -> Result<(), String> {
        for wave in self.batches(ids).chunks(MOST_CALLS) {
            let results = join_all(wave.iter().map(|(_, handles)| self.delete_batch(handles))).await;
            for ((ids, _), _) in wave.iter().zip(&results).filter(|(_, result)| result.is_ok()) {
                ids.iter().for_each(|id| _ = self.by_id.remove(id));
            }
            self.first_error(results, "sqs:DeleteMessage")?;
        }
        Ok(())
    }

    pub async fn change_visibility(&self, ids: &[String], timeout: Duration) -> Result<(), String> {
        for wave in self.batches(ids).chunks(MOST_CALLS) {
            let results = join_all(wave.iter().map(|(_, handles)| self.change_batch(handles, timeout))).await;
            self.first_error(results, "sqs:ChangeMessageVisibility")?;
        }
        Ok(())
    }

    pub async fn release_all(self) -> Result<(), String> {
        self.change_visibility(&self.by_id.keys().cloned().collect::<Vec<_>>(), Duration::ZERO).await
    }

    /// All that is in flight of a FIFO group came in one reply. No reply is split, so that no call overtakes another
    /// of the same group.
    fn batches(&self, ids: &[String]) -> Vec<ReceiptBatch> {
        let mut held: Vec<_> = ids.iter().filter_map(|id| Some((self.by_id.get(id)?, id))).collect();
        held.sort_unstable();
        let mut batches = Vec::<ReceiptBatch>::new();
        for reply in held.chunk_by(|(one, _), (next, _)| one.reply == next.reply) {
            let entries = reply.iter().map(|&(receipt, id)| (id.clone(), Arc::clone(&receipt.handle)));
            match batches.last_mut().filter(|(ids, _)| ids.len() + reply.len() <= MAX_ENTRIES) {
                Some(batch) => batch.extend(entries),
                None => batches.push(entries.collect()),
            }
        }
        batches
    }

    async fn delete_batch(&self, handles: &[Arc<str>]) -> Result<(), AwsError> {
        let handles: Vec<&str> = handles.iter().map(|handle| &**handle).collect();
        let delete = || async { consume::delete(&self.endpoint, &handles).await?.into_iter().collect() };
        retry_briefly(&mut fastrand::Rng::new(), delete).await
    }

    async fn change_batch(&self, handles: &[Arc<str>], timeout: Duration) -> Result<(), AwsError> {
        let entries: Vec<_> = handles.iter().map(|handle| (&**handle, timeout)).collect();
        let change = || async {
            let results = consume::change_visibility(&self.endpoint, &entries, DEADLINE).await?;
            let mut errors = results.into_iter().filter_map(Result::err);
            errors.find(|error| error.kind != ErrorKind::Lost).map_or(Ok(()), Err)
        };
        retry_briefly(&mut fastrand::Rng::new(), change).await
    }

    fn first_error(&self, results: Vec<Result<(), AwsError>>, permission: &str) -> Result<(), String> {
        let all: Result<(), _> = results.into_iter().collect();
        all.map_err(|error| error.explain(permission, &self.endpoint.label))
    }
}
