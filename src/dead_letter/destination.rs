//! Finds the queue or bucket that a mapping's `dead_letter` names.

use std::sync::Arc;

use super::Destination;
use crate::aws::Clients;
use crate::record::Error;
use crate::source::{DeadLetterDestination, MappingSettings};

/// `source_region` stands in if neither the address nor the environment has a region.
pub(crate) async fn open_destination(
    clients: &mut Clients,
    settings: &MappingSettings,
    source_region: Option<&str>,
) -> Result<Option<Arc<dyn DeadLetterDestination>>, Error> {
    let Some(destination) = &settings.dead_letter else { return Ok(None) };
    match destination.parse().map_err(Error::settings)? {
        Destination::Queue(address) => {
            Ok(Some(Arc::new(clients.dead_letter_queue(&address, source_region).await?)))
        }
        #[cfg(feature = "s3")]
        Destination::Bucket { name, prefix } => {
            clients.check_bucket(&name, source_region).await?;
            let client = clients.s3(source_region)?;
            Ok(Some(Arc::new(super::bucket::DeadLetterBucket { client, name, prefix })))
        }
        #[cfg(not(feature = "s3"))]
        Destination::Bucket { .. } => {
            Err(settings
                .config_error("dead_letter", "this worker was built without pollwright's `s3` feature"))
        }
    }
}
