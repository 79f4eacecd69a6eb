//! The stored start of a consumer, which the first of its workers decides.

use super::{Lease, LeaseTable, WriteCondition};
use crate::aws::{AwsError, retry_briefly};
use crate::record::Error;
use crate::sources::sharded::stream::Start;

impl LeaseTable {
    /// `None` if no worker has run yet.
    ///
    /// It also reads the leases and tries a delete, so that rows of a newer format or a missing permission
    /// stop the worker before it takes a shard.
    pub async fn read_start(&self, rng: &mut fastrand::Rng) -> Result<Option<Start>, Error> {
        let failed = |error| self.start_error(error);
        retry_briefly(rng, || self.read::<Lease>()).await.map_err(failed)?;
        retry_briefly(rng, || self.delete::<Lease>("none")).await.map_err(failed)?;
        let mut stored = retry_briefly(rng, || self.read::<Start>()).await.map_err(failed)?;
        Ok(stored.pop())
    }

    /// Stores this start unless there is one, and returns the one that holds.
    pub async fn store_start(&self, wanted: Start, rng: &mut fastrand::Rng) -> Result<Start, Error> {
        let failed = |error| self.start_error(error);
        retry_briefly(rng, || self.write(&wanted, WriteCondition::Absent)).await.map_err(failed)?;
        let mut stored = retry_briefly(rng, || self.read::<Start>()).await.map_err(failed)?;
        Ok(stored.pop().unwrap_or(wanted))
    }

    fn start_error(&self, error: AwsError) -> Error {
        error.to_error("dynamodb:Query", &self.label())
    }
}
