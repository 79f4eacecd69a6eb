//! Finds the stream that a mapping reads.

use super::api::KinesisApi;
use crate::aws::kinesis::{self, StreamDescription};
use crate::aws::{AwsClock, Clients, StreamAddress};
use crate::record::Error;

/// Also returns AWS's clock, and the stream's region.
pub(super) async fn describe(
    clients: &mut Clients,
    address: &StreamAddress,
) -> Result<(KinesisApi, AwsClock, String), Error> {
    let StreamDescription { endpoint, summary, clock } = kinesis::describe(clients, address).await?;
    let api = KinesisApi::new(endpoint.client, &summary, endpoint.label);
    Ok((api, clock, endpoint.region))
}
