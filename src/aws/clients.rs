//! The engine's SDK clients, and finding a queue, which either kind of source may need.

use std::collections::BTreeMap;

use aws_smithy_json::protocol::aws_json_rpc::AwsJsonRpcProtocol;

use super::{Aws, DirectCall, QueueAddress, START_DEADLINE, call, may_be_aws, retry_briefly};
use crate::record::Error;

#[derive(Clone)]
pub(crate) struct Clients {
    aws: Aws,
    /// One a region, so that mappings share connections.
    sqs: BTreeMap<String, aws_sdk_sqs::Client>,
    pub rng: fastrand::Rng,
}

/// A queue, and the client for its region.
#[derive(Debug, Clone)]
pub(crate) struct QueueEndpoint {
    pub client: aws_sdk_sqs::Client,
    pub url: String,
    pub region: String,
    pub is_fifo: bool,
    /// The queue as messages for people name it.
    pub label: String,
    pub(super) receives: DirectCall,
    pub(super) deletes: DirectCall,
}

impl QueueEndpoint {
    /// One queue has several URLs, but they all end in its account and name.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.region == other.region && self.url.rsplit('/').take(2).eq(other.url.rsplit('/').take(2))
    }

    /// SQS gives its own URL for a queue, even through a proxy. Its isolated regions have other domains, and HTTPS.
    pub fn is_emulated(&self) -> bool {
        self.url.starts_with("http://") && !may_be_aws(&self.url)
    }
}

impl Clients {
    pub fn new(aws: Aws, rng: fastrand::Rng) -> Self {
        Self { aws, sqs: BTreeMap::new(), rng }
    }

    #[cfg(feature = "cli")]
    pub fn aws(&self) -> &Aws {
        &self.aws
    }

    pub async fn queue(&mut self, address: &QueueAddress) -> Result<QueueEndpoint, Error> {
        let queue = self.endpoint(address, "queue", None)?;
        if address.url.is_some() { Ok(queue) } else { self.look_up(queue, address).await }
    }

    /// Nothing else touches a dead-letter queue at start, so it is looked up even if its URL is known.
    pub async fn dead_letter_queue(
        &mut self,
        address: &QueueAddress,
        source_region: Option<&str>,
    ) -> Result<QueueEndpoint, Error> {
        let queue = self.endpoint(address, "dead-letter queue", source_region)?;
        self.look_up(queue, address).await
    }

    /// The queue as far as its address tells, with no call.
    pub fn endpoint(
        &mut self,
        address: &QueueAddress,
        role: &str,
        fallback_region: Option<&str>,
    ) -> Result<QueueEndpoint, Error> {
        let region = address.region.as_deref().or(self.aws.default_region()).or(fallback_region);
        let config = self.aws.in_region(region, &format!("the {role} {}", address.name))?;
        let region = region.unwrap_or_default().to_owned();
        let client = self.sqs.entry(region.clone()).or_insert_with(|| {
            // The protocol is named, so that direct calls stay JSON even if the SDK's default changes.
            let json = AwsJsonRpcProtocol::aws_json_1_0().with_default_namespace("com.amazonaws.sqs");
            aws_sdk_sqs::Client::from_conf(aws_sdk_sqs::config::Builder::from(&config).protocol(json).build())
        });
        let owner =
            address.account.as_ref().map(|account| format!(" of account {account}")).unwrap_or_default();
        let label = format!("the {role} {}{owner} in {region}", address.name);
        Ok(QueueEndpoint {
            client: client.clone(),
            url: address.url.clone().unwrap_or_default(),
            region,
            is_fifo: address.is_fifo(),
            label,
            receives: DirectCall::default(),
            deletes: DirectCall::default(),
        })
    }

    async fn look_up(
        &mut self,
        queue: QueueEndpoint,
        address: &QueueAddress,
    ) -> Result<QueueEndpoint, Error> {
        let account = address.account.as_deref().or(queue.url.rsplit('/').nth(1));
        let request = queue
            .client
            .get_queue_url()
            .queue_name(&address.name)
            .set_queue_owner_aws_account_id(account.map(str::to_owned));
        let reply = retry_briefly(&mut self.rng, || call(START_DEADLINE, request.clone().send())).await;
        let url = reply.map_err(|error| error.to_error("sqs:GetQueueUrl", &queue.label))?.queue_url;
        let url = url
            .ok_or_else(|| Error::aws(format!("the endpoint gave no URL for {}; is it SQS?", queue.label)))?;
        Ok(QueueEndpoint { url, ..queue })
    }
}

#[cfg(feature = "kinesis")]
impl Clients {
    /// The client for a stream, and its region.
    pub fn kinesis(
        &self,
        region: Option<&str>,
        resource: &str,
    ) -> Result<(aws_sdk_kinesis::Client, String), Error> {
        let config = self.aws.in_region(region, resource)?;
        let json = AwsJsonRpcProtocol::aws_json_1_1().with_default_namespace("com.amazonaws.kinesis");
        let builder = aws_sdk_kinesis::config::Builder::from(&config).protocol(json);
        Ok((
            aws_sdk_kinesis::Client::from_conf(builder.build()),
            config.region().map(ToString::to_string).unwrap_or_default(),
        ))
    }
}

#[cfg(feature = "dynamodb")]
impl Clients {
    /// Leases live in the stream's region, so that workers in any region find the same ones.
    #[cfg(any(feature = "kinesis", feature = "dynamodb-streams"))]
    pub fn dynamodb(&self, region: &str) -> Result<aws_sdk_dynamodb::Client, Error> {
        self.dynamodb_in(Some(region), "the lease table")
    }

    /// In `region`, or else the default region.
    pub fn dynamodb_in(&self, region: Option<&str>, table: &str) -> Result<aws_sdk_dynamodb::Client, Error> {
        self.aws.dynamodb(region, table)
    }
}

#[cfg(feature = "dynamodb-streams")]
impl Clients {
    /// The region of an ARN, or else the default.
    pub fn region(&self, named: Option<&str>, resource: &str) -> Result<String, Error> {
        let config = self.aws.in_region(named, resource)?;
        Ok(config.region().map(ToString::to_string).unwrap_or_default())
    }

    pub fn dynamodb_streams(&self, region: &str) -> Result<aws_sdk_dynamodbstreams::Client, Error> {
        let config = self.aws.in_region(Some(region), "the table")?;
        // Like DynamoDB's own client, it has to be told again not to retry.
        let builder = aws_sdk_dynamodbstreams::config::Builder::from(&config)
            .retry_config(aws_config::retry::RetryConfig::disabled());
        Ok(aws_sdk_dynamodbstreams::Client::from_conf(builder.build()))
    }
}

#[cfg(any(feature = "activemq", feature = "rabbitmq", feature = "sns"))]
impl Clients {
    /// The configuration for a client that only one source or target needs, in `region` or else the default region.
    pub fn config_in(&self, region: Option<&str>, resource: &str) -> Result<aws_config::SdkConfig, Error> {
        self.aws.in_region(region, resource)
    }
}

#[cfg(feature = "s3")]
impl Clients {
    pub fn s3(&self, fallback_region: Option<&str>) -> Result<aws_sdk_s3::Client, Error> {
        let config = self.aws.in_region(self.aws.default_region().or(fallback_region), "the bucket")?;
        // An emulator has no host name for each bucket.
        let builder =
            aws_sdk_s3::config::Builder::from(&config).force_path_style(config.endpoint_url().is_some());
        Ok(aws_sdk_s3::Client::from_conf(builder.build()))
    }

    /// Using a bucket does not need the permission to look for it, so a refusal proves nothing.
    pub async fn check_bucket(&mut self, name: &str, fallback_region: Option<&str>) -> Result<(), Error> {
        let request = self.s3(fallback_region)?.head_bucket().bucket(name);
        match retry_briefly(&mut self.rng, || call(START_DEADLINE, request.clone().send())).await {
            Err(error) if error.kind != super::ErrorKind::Denied => {
                Err(error.to_error("s3:ListBucket", &format!("the bucket {name}")))
            }
            _ => Ok(()),
        }
    }
}
