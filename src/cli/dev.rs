//! `dev up`

use std::collections::HashMap;

use aws_sdk_kinesis::types::StreamStatus;
use aws_sdk_sqs::types::QueueAttributeName as Attribute;
use serde_json::{Value, json};

use super::resources::{self, Config};
use super::{Outcome, Output, config_error};
use crate::aws::{self, AwsError, Clients, ErrorKind, QueueAddress, START_DEADLINE, StreamAddress};
use crate::config::DEFAULT_MAX_ATTEMPTS;
use crate::dead_letter::Destination;
use crate::record::Error;
use crate::source::MappingSettings;
use crate::sources::SourceSettings;

const FOURTEEN_DAYS: &str = "1209600";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Create the file's queues, dead-letter queues, streams and buckets in an emulator
    Up(Config),
}

pub(super) async fn run(Command::Up(config): Command, out: Output) -> Outcome {
    let mappings = config.read()?.1;
    refuse_aws().await?;
    let mut emulator = Emulator { clients: resources::clients().await, rows: Vec::new() };
    for mapping in &mappings {
        emulator.provide(mapping).await?;
    }
    out.table(&["kind", "name", "state"], &emulator.rows)?;
    Ok(true)
}

/// A variable for one service wins over the general one, so each has to lead away from AWS.
async fn refuse_aws() -> Result<(), Error> {
    let general = resources::environment().await.endpoint_url().map(str::to_owned);
    let special =
        ["SQS", "KINESIS", "S3"].map(|service| std::env::var(format!("AWS_ENDPOINT_URL_{service}")).ok());
    let is_aws = |url: &String| {
        url::Url::parse(url).ok().and_then(|url| Some(url.host_str()?.to_owned())).is_none_or(|host| {
            host.trim_end_matches('.')
                .split('.')
                .any(|label| matches!(label, "amazonaws" | "amazonwebservices"))
                || host.trim_end_matches('.').ends_with(".aws")
        })
    };
    if general.is_none() || general.iter().chain(special.iter().flatten()).any(is_aws) {
        return Err(config_error(
            "`dev up` works only on an emulator; set AWS_ENDPOINT_URL, as to http://127.0.0.1:4566",
        ));
    }
    Ok(())
}

/// SQS counts deploys and outages too, so its limit is only a backstop, unless it is all that there is.
fn max_receive_count(mapping: &MappingSettings) -> u32 {
    match mapping.source.view() {
        SourceSettings::Queue(queue) if queue.native_redrive => DEFAULT_MAX_ATTEMPTS,
        _ => (4 * mapping.max_attempts.unwrap_or(0)).clamp(crate::sources::sqs::BACKSTOP, 1000),
    }
}

struct Emulator {
    clients: Clients,
    rows: Vec<Value>,
}

impl Emulator {
    async fn provide(&mut self, mapping: &MappingSettings) -> Result<(), Error> {
        let destination = mapping
            .dead_letter
            .as_ref()
            .map(|text| text.parse::<Destination>())
            .transpose()
            .map_err(Error::Settings)?;
        let lasting = || HashMap::from([(Attribute::MessageRetentionPeriod, FOURTEEN_DAYS.into())]);
        match &destination {
            Some(Destination::Queue(address)) => _ = self.queue(address, lasting()).await?,
            Some(Destination::Bucket { name, .. }) => self.bucket(name).await?,
            None => {}
        }
        if let Some(bucket) = &mapping.payload_bucket {
            self.bucket(bucket).await?;
        }
        if let SourceSettings::Stream(_) = mapping.source.view() {
            return self.stream(&mapping.address.parse().map_err(Error::Settings)?).await;
        }

        let address: QueueAddress = mapping.address.parse().map_err(Error::Settings)?;
        let (mut attributes, stem) = (HashMap::new(), address.name.trim_end_matches(".fifo"));
        if destination.is_none() {
            let name = format!("{}-dlq{}", &stem[..stem.len().min(71)], &address.name[stem.len()..]);
            let target = self.queue(&QueueAddress { name, url: None, ..address.clone() }, lasting()).await?;
            let policy =
                json!({ "deadLetterTargetArn": target, "maxReceiveCount": max_receive_count(mapping) });
            attributes.insert(Attribute::RedrivePolicy, policy.to_string());
        }
        self.queue(&address, attributes).await.map(drop)
    }

    /// Notes what became of a resource. One that exists is left as it is.
    fn note(&mut self, kind: &str, name: &str, created: Result<(), AwsError>) -> Result<(), Error> {
        let state = match created {
            Ok(()) => "created",
            Err(fault) if fault.class == ErrorKind::Busy => "exists",
            Err(fault) => return Err(Error::Aws(fault.explain("creating", &format!("the {kind} {name}")))),
        };
        self.rows.push(json!({ "kind": kind, "name": name, "state": state }));
        Ok(())
    }

    /// Returns the queue's ARN.
    async fn queue(
        &mut self,
        address: &QueueAddress,
        mut attributes: HashMap<Attribute, String>,
    ) -> Result<String, Error> {
        let address = QueueAddress { url: None, ..address.clone() };
        let client = self.clients.endpoint(&address, "queue", None)?.client;
        attributes.extend(address.is_fifo().then(|| (Attribute::FifoQueue, "true".into())));
        let created =
            match aws::call(START_DEADLINE, client.get_queue_url().queue_name(&address.name).send()).await {
                Ok(_) => Err(AwsError::new(ErrorKind::Busy, "")),
                Err(_) => aws::call(
                    START_DEADLINE,
                    client.create_queue().queue_name(&address.name).set_attributes(Some(attributes)).send(),
                )
                .await
                .map(drop),
            };
        self.note("queue", &address.name, created)?;
        let endpoint = self.clients.queue(&address).await?;
        Ok(crate::aws::sqs::describe(&mut self.clients, &endpoint).await?.arn)
    }

    async fn bucket(&mut self, name: &str) -> Result<(), Error> {
        let client = self.clients.s3(None)?;
        let region = client.config().region().map(ToString::to_string).filter(|region| region != "us-east-1");
        let place = region.map(|region| {
            aws_sdk_s3::types::CreateBucketConfiguration::builder()
                .location_constraint((&*region).into())
                .build()
        });
        let created = match self.clients.check_bucket(name, None).await {
            Ok(()) => Err(AwsError::new(ErrorKind::Busy, "")),
            Err(_) => aws::call(
                START_DEADLINE,
                client.create_bucket().bucket(name).set_create_bucket_configuration(place).send(),
            )
            .await
            .map(drop),
        };
        self.note("bucket", name, created)
    }

    async fn stream(&mut self, address: &StreamAddress) -> Result<(), Error> {
        let (client, _) =
            self.clients.kinesis(address.arn.as_ref().map(|(_, region)| &**region), "the stream")?;
        // An emulator may take a while to start its Kinesis.
        let created = aws::call(
            3 * START_DEADLINE,
            client.create_stream().stream_name(&address.name).shard_count(2).send(),
        )
        .await;
        self.note("stream", &address.name, created.map(drop))?;
        for _ in 0..120 {
            let describe = client.describe_stream_summary().stream_name(&address.name).send();
            let reply = aws::call(START_DEADLINE, describe)
                .await
                .map_err(|fault| Error::Aws(fault.explain("kinesis:DescribeStreamSummary", "the stream")))?;
            let status = reply.stream_description_summary.map(|summary| summary.stream_status);
            if status != Some(StreamStatus::Creating) {
                return Ok(());
            }
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
        Err(Error::Aws(format!("the stream {:?} is still being created after a minute", address.name)))
    }
}
