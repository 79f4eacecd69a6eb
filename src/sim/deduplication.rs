//! How a FIFO queue or topic knows a repeat.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use md5::{Digest, Md5};
use tokio::time::Instant;

const WINDOW: Duration = Duration::from_mins(5);

/// The deduplication ids of the last five minutes.
#[derive(Default)]
pub(super) struct RecentSends {
    message_ids: HashMap<String, String>,
    oldest_first: VecDeque<(Instant, String)>,
}

impl RecentSends {
    /// Notes a message. If it is a repeat, returns the id of the message that it repeats.
    pub fn note(&mut self, now: Instant, deduplication_id: &str, message_id: &str) -> Option<String> {
        while let Some((_, expired)) = self.oldest_first.pop_front_if(|(then, _)| now - *then >= WINDOW) {
            self.message_ids.remove(&expired);
        }
        if let Some(earlier) = self.message_ids.get(deduplication_id) {
            return Some(earlier.clone());
        }
        self.message_ids.insert(deduplication_id.into(), message_id.into());
        self.oldest_first.push_back((now, deduplication_id.into()));
        None
    }
}

/// A body's MD5 in hexadecimal, which also serves as its content-based deduplication id.
pub(super) fn digest(body: &str) -> String {
    hex::encode(Md5::digest(body))
}
