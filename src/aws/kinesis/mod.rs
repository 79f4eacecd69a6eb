//! Finds a stream, for the Kinesis source and for senders, and reads AWS's clock on the way.

mod target;

use aws_sdk_kinesis::types::StreamDescriptionSummary;

use super::{AwsClock, AwsError, Clients, ClockReader, START_DEADLINE, StreamAddress, call, retry_briefly};
use crate::record::Error;

/// A stream, and the client for its region.
#[derive(Debug)]
pub(crate) struct StreamEndpoint {
    pub client: aws_sdk_kinesis::Client,
    pub arn: String,
    pub region: String,
    /// The stream as messages for people name it.
    pub label: String,
}

impl StreamEndpoint {
    /// Takes a name or an ARN.
    pub async fn find(clients: &mut Clients, address: &str) -> Result<Self, Error> {
        Ok(describe(clients, &address.parse().map_err(Error::settings)?).await?.endpoint)
    }
}

pub(crate) struct StreamDescription {
    pub endpoint: StreamEndpoint,
    pub summary: StreamDescriptionSummary,
    pub clock: AwsClock,
}

pub(crate) async fn describe(
    clients: &mut Clients,
    address: &StreamAddress,
) -> Result<StreamDescription, Error> {
    let (arn, region) = address.arn.clone().unzip();
    let (client, region) = clients.kinesis(region.as_deref(), &format!("the stream {}", address.name))?;
    let label = format!("the stream {} in {region}", address.name);
    let request = client
        .describe_stream_summary()
        .set_stream_name(arn.is_none().then(|| address.name.clone()))
        .set_stream_arn(arn);
    let attempt = || async {
        let reader = ClockReader::default();
        let reply =
            call(START_DEADLINE, request.clone().customize().interceptor(reader.clone()).send()).await?;
        reply
            .stream_description_summary
            .zip(reader.clock())
            .ok_or_else(|| AwsError::transient("the reply was empty"))
    };
    let found = retry_briefly(&mut clients.rng, attempt).await;
    let (summary, clock) = found.map_err(|error| error.to_error("kinesis:DescribeStreamSummary", &label))?;
    let endpoint = StreamEndpoint { client, arn: summary.stream_arn.clone(), region, label };
    Ok(StreamDescription { endpoint, summary, clock })
}
