//! One table's stream, and how it is found.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_dynamodb::types::TableDescription;
use aws_sdk_dynamodbstreams::Client;
use aws_sdk_dynamodbstreams::types::{StreamStatus, StreamViewType};
use parking_lot::Mutex;

use super::address::TableAddress;
use super::listing::ListingPasses;
use crate::aws::{
    self, AwsClock, AwsError, Clients, ClockReader, DirectCall, ErrorKind, START_DEADLINE, retry_briefly,
};
use crate::record::Error;
use crate::sources::sharded::stream::{FoundStream, ShardedStream};

pub(super) const DEADLINE: Duration = Duration::from_secs(5);
pub(super) const RETENTION: Duration = Duration::from_hours(24);

pub(crate) struct TableStreamApi {
    pub(super) client: Client,
    pub(super) reads: DirectCall,
    pub(super) arn: Arc<str>,
    pub(super) table: String,
    /// The stream as messages for people name it.
    pub(super) label: String,
    pub(super) clock: AwsClock,
    pub(super) view: Option<StreamViewType>,
    pub(super) key_names: Vec<String>,
    /// What the lease table knows it by.
    pub(super) identity: String,
    /// It took no more changes when it was found.
    pub(super) is_disabled: bool,
    /// Known only if the mapping names the table.
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    pub(super) kms_key: Option<String>,
    pub(super) passes: Mutex<ListingPasses>,
}

/// A table, and the client for its region.
pub(super) struct TableEndpoint {
    pub client: aws_sdk_dynamodb::Client,
    /// Its name or ARN.
    pub address: String,
    pub label: String,
}

impl TableEndpoint {
    pub fn new(clients: &Clients, address: &str) -> Result<Self, Error> {
        let table: TableAddress = address.parse().map_err(Error::settings)?;
        let region = clients.region(table.region.as_deref(), &format!("the table {}", table.name))?;
        let label = format!("the table {} in {region}", table.name);
        Ok(Self { client: clients.dynamodb(&region)?, address: address.into(), label })
    }

    pub async fn describe(&self, rng: &mut fastrand::Rng) -> Result<TableDescription, Error> {
        let describe = || async {
            let request = self.client.describe_table().table_name(&self.address);
            let reply = aws::call(START_DEADLINE, request.send()).await?;
            reply.table.ok_or_else(|| AwsError::transient("the reply was empty"))
        };
        let described = retry_briefly(rng, describe).await;
        described.map_err(|error| error.to_error("dynamodb:DescribeTable", &self.label))
    }
}

pub(super) async fn find(clients: &mut Clients, address: &str) -> Result<FoundStream<TableStreamApi>, Error> {
    let mut arn = address.to_owned();
    let mut kms_key = None;
    if address.parse::<TableAddress>().map_err(Error::settings)?.stream_label.is_none() {
        let endpoint = TableEndpoint::new(clients, address)?;
        let table = endpoint.describe(&mut clients.rng).await?;
        // The ARN of a disabled stream stays in the description.
        let is_enabled = table.stream_specification.is_some_and(|stream| stream.stream_enabled);
        arn = table.latest_stream_arn.filter(|_| is_enabled).ok_or_else(|| {
            Error::aws(format!(
                "{} has no stream; turn one on, with the view type NEW_AND_OLD_IMAGES",
                endpoint.label
            ))
        })?;
        kms_key = table.sse_description.and_then(|encryption| encryption.kms_master_key_arn);
    }
    let mut found = find_stream(clients, &arn).await?.ok_or_else(|| {
        Error::aws(format!("the stream {arn} does not exist, or is not visible to these credentials"))
    })?;
    found.stream.kms_key = kms_key;
    Ok(found)
}

/// `None` if there is no such stream, as a day after it was disabled.
pub(super) async fn find_stream(
    clients: &mut Clients,
    arn: &str,
) -> Result<Option<FoundStream<TableStreamApi>>, Error> {
    let TableAddress { name: table, region, stream_label, .. } = arn.parse().map_err(Error::settings)?;
    let region = clients.region(region.as_deref(), &format!("the table {table}"))?;
    let client = clients.dynamodb_streams(&region)?;
    let label = format!("the stream of the table {table} in {region}");
    let describe = || async {
        let reader = ClockReader::default();
        let request =
            client.describe_stream().stream_arn(arn).limit(1).customize().interceptor(reader.clone());
        let reply = aws::call(START_DEADLINE, request.send()).await?;
        reply.stream_description.zip(reader.clock()).ok_or_else(|| AwsError::transient("the reply was empty"))
    };
    let (description, clock) = match retry_briefly(&mut clients.rng, describe).await {
        Ok(described) => described,
        Err(error) if error.kind == ErrorKind::Missing => return Ok(None),
        Err(error) => return Err(error.to_error(TableStreamApi::LIST_PERMISSION, &label)),
    };
    // DynamoDB's label is the time at which the stream was turned on. An emulator may reuse a word, such as `latest`.
    let is_dated = stream_label.is_some_and(|label| label.starts_with(|first: char| first.is_ascii_digit()));
    let mut identity = arn.to_owned();
    if !is_dated {
        let description = TableEndpoint::new(clients, &table)?.describe(&mut clients.rng).await?;
        identity.extend(description.creation_date_time.map(|time| format!(" {}", time.secs())));
    }
    let stream = TableStreamApi {
        identity,
        key_names: description.key_schema().iter().map(|key| key.attribute_name.clone()).collect(),
        client,
        reads: DirectCall::default(),
        arn: arn.into(),
        table,
        label,
        clock,
        view: description.stream_view_type,
        is_disabled: description.stream_status == Some(StreamStatus::Disabled),
        kms_key: None,
        passes: Mutex::default(),
    };
    Ok(Some(FoundStream { stream, clock, region }))
}
