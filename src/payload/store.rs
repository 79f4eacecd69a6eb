//! Where large payloads are kept.

use async_trait::async_trait;
use bytes::Bytes;

use crate::record::{Failure, Pointer};

#[async_trait]
pub(crate) trait PayloadStore: Send + Sync {
    /// Runs on the handlers' runtime. It rejects a payload above `max_size`. Otherwise it notes the size
    /// in the pointer, and reads the body only if `make_room` finds memory for that many bytes.
    async fn get(
        &self,
        pointer: &Pointer,
        max_size: usize,
        make_room: &mut (dyn FnMut(usize) -> bool + Send),
    ) -> Result<Fetched, Failure>;

    /// Runs on the engine's thread. The error is a sentence for the log.
    async fn delete(&self, pointer: &Pointer) -> Result<(), String>;
}

#[cfg_attr(not(feature = "s3"), expect(dead_code))]
pub(crate) enum Fetched {
    Body(Bytes),
    /// There is no room for this many bytes, so it was left unread.
    NoRoom(usize),
}
