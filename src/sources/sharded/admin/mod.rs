//! The part of the `pollwright` command that is the same for every source with shards.

mod checkpoints;
pub(crate) mod import;
mod resource;
mod scan;

use serde_json::Value;

pub(crate) use resource::find_resource;
pub(crate) use scan::scan;

use super::config::ShardedSettings;
use super::stream::ShardedStream;
use crate::source::MappingSettings;
use crate::source::admin::{CheckFindings, Figures, Grants};

/// What a source's settings add. They then have `check`, `policy`, `status` and `checkpoints`.
pub(crate) trait ShardedAdmin: Clone + 'static {
    type Stream: ShardedStream;

    fn sharded(&self) -> &ShardedSettings;

    /// Allows what a worker needs of the stream itself.
    fn grant_reading(&self, stream: &Self::Stream, mapping: &MappingSettings, grants: &mut Grants);

    /// The KMS key that encrypts the stream's records.
    fn kms_key(stream: &Self::Stream) -> Option<&str>;

    /// What `check` has to say of the stream itself.
    async fn findings(_stream: &Self::Stream, _mapping: &MappingSettings) -> CheckFindings {
        CheckFindings::default()
    }
}

/// The fields of `status` for a stream that cannot be found.
pub(crate) fn blank_figures() -> Figures {
    vec![("lag_s", Value::Null), ("shards", Value::Array(Vec::new()))]
}
