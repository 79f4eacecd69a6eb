//! `sink = { queue = … }`, `{ stream = … }` and `{ topic = … }`

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{INTO_ITSELF, PipeSink};
use crate::aws::kinesis::{self, StreamEndpoint};
use crate::aws::sns::{self, TopicEndpoint};
use crate::aws::sqs::LiveQueue;
use crate::aws::{Clients, QueueAddress, SEND_KEY_ACTIONS, SendTarget, StreamAddress};
use crate::config::check::parses;
use crate::config::{Checked, KeyError, TableReader};
use crate::dead_letter::is_aws_address;
use crate::payload::FieldPath;
use crate::record::Error;
use crate::sender::Sender;
use crate::sinks::OpenSink;
use crate::sinks::settings::{SinkBatching, SinkConfig, SinkContext, SinkGrants, SinkInput, SinkKind};
use crate::source::MappingSettings;
use crate::source::admin::Emulator;

pub(crate) const QUEUE: SinkKind = SinkKind { key: "queue", read: |table| read(table, PipeTarget::Queue) };
pub(crate) const STREAM: SinkKind = SinkKind { key: "stream", read: |table| read(table, PipeTarget::Stream) };
pub(crate) const TOPIC: SinkKind = SinkKind { key: "topic", read: |table| read(table, PipeTarget::Topic) };

const INTO_DEAD_LETTERS: &str = "the sink is the queue for the mapping's dead letters, so records that failed \
                                 would mix with those that passed; name another queue";

#[derive(Debug, Clone, Copy)]
enum PipeTarget {
    Queue,
    Stream,
    Topic,
}

impl PipeTarget {
    fn key(self) -> &'static str {
        match self {
            Self::Queue => QUEUE.key,
            Self::Stream => STREAM.key,
            Self::Topic => TOPIC.key,
        }
    }
}

#[derive(Debug)]
struct PipeSettings {
    target: PipeTarget,
    address: String,
    key_field: Option<FieldPath>,
}

fn read(table: &mut TableReader<'_>, target: PipeTarget) -> Result<Box<dyn SinkConfig>, Error> {
    let mut pipe = PipeSettings { target, address: String::new(), key_field: None };
    table.set(target.key(), &mut pipe.address)?;
    table.set("key_field", &mut pipe.key_field)?;
    Ok(Box::new(pipe))
}

impl PipeSettings {
    fn parsed<T: std::str::FromStr<Err = String>>(&self) -> Result<T, Error> {
        self.address.parse().map_err(Error::settings)
    }

    /// Whether it is the mapping's `dead_letter`, or the target of its queue's redrive policy.
    async fn gets_dead_letters(
        &self,
        clients: &mut Clients,
        mapping: &MappingSettings,
    ) -> Result<bool, Error> {
        let PipeTarget::Queue = self.target else { return Ok(false) };
        let own: QueueAddress = self.parsed()?;
        let admin = mapping.source.admin();
        let redrive = match admin.and_then(|admin| admin.consumed_queue(mapping)) {
            Some(source) => LiveQueue::find(clients, source).await?.about.redrive,
            None => None,
        };
        let redrive_target = redrive.as_ref().map(|policy| policy.target.as_str());
        // On a broker, a plain name is that of one of the broker's own queues.
        let is_broker = admin.is_some_and(|admin| admin.native_queues().is_some());
        let dead_letter = mapping.dead_letter.as_deref().filter(|name| !is_broker || is_aws_address(name));
        let targets = dead_letter.into_iter().chain(redrive_target);
        for target in targets.filter_map(|target| target.parse::<QueueAddress>().ok()) {
            if target.name == own.name
                && clients.queue(&target).await?.is_same_as(&clients.queue(&own).await?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `None` if it is the mapping's own source, however each of them is named.
    async fn find(
        &self,
        clients: &mut Clients,
        mapping: &MappingSettings,
    ) -> Result<Option<Box<dyn SendTarget>>, Error> {
        let admin = mapping.source.admin();
        Ok(match self.target {
            PipeTarget::Queue => {
                let queue = clients.queue(&self.parsed()?).await?;
                let is_source = match admin.and_then(|admin| admin.consumed_queue(mapping)) {
                    Some(source) => {
                        clients.queue(&source.parse().map_err(Error::settings)?).await?.is_same_as(&queue)
                    }
                    None => false,
                };
                (!is_source).then(|| Box::new(queue) as _)
            }
            PipeTarget::Stream => {
                let stream = StreamEndpoint::find(clients, &self.address).await?;
                let is_source = match admin.and_then(|admin| admin.consumed_stream(mapping)) {
                    Some(source) => StreamEndpoint::find(clients, source).await?.arn == stream.arn,
                    None => false,
                };
                (!is_source).then(|| Box::new(stream) as _)
            }
            PipeTarget::Topic => Some(Box::new(TopicEndpoint::find(clients, &self.address).await?)),
        })
    }
}

#[async_trait(?Send)]
impl SinkConfig for PipeSettings {
    fn validate(&self, _: SinkInput) -> Checked {
        let key = self.target.key();
        match self.target {
            PipeTarget::Queue => parses::<QueueAddress>(key, &self.address)?,
            PipeTarget::Stream => parses::<StreamAddress>(key, &self.address)?,
            PipeTarget::Topic => {
                sns::parse(&self.address)
                    .map_err(|problem| KeyError::new(key, format!("`{key}`: {problem}")))?;
            }
        }
        self.key_field.as_ref().map_or(Ok(()), |field| field.check("key_field"))
    }

    /// The sender fills its calls from several batches, so none needs to wait.
    fn batching(&self) -> SinkBatching {
        let records = if matches!(self.target, PipeTarget::Stream) { 500 } else { 100 };
        SinkBatching { records, bytes: 4 << 20, window: Duration::ZERO }
    }

    async fn open(&self, context: SinkContext<'_>) -> Result<Arc<dyn OpenSink>, Error> {
        let target = self.find(context.clients, context.mapping).await?;
        let target = target.ok_or_else(|| context.config_error(self.target.key(), INTO_ITSELF))?;
        if self.gets_dead_letters(context.clients, context.mapping).await? {
            return Err(context.config_error(self.target.key(), INTO_DEAD_LETTERS));
        }
        let sink = PipeSink::new(Sender::new(target, context.clients.aws().clone()));
        Ok(Arc::new(PipeSink { key_field: self.key_field.clone(), ..sink }))
    }

    /// A worker does not look up a queue that is named by its URL, since sending does not need that permission.
    async fn problems(&self, context: SinkContext<'_>) -> Vec<String> {
        let PipeTarget::Queue = self.target else { return Vec::new() };
        let found = LiveQueue::find(context.clients, &self.address).await;
        Vec::from_iter(found.err().map(|error| error.to_string()))
    }

    async fn grant(&self, clients: &mut Clients, grants: &mut SinkGrants) -> Result<(), Error> {
        let (arn, kms_key) = match self.target {
            PipeTarget::Queue => {
                let address: QueueAddress = self.parsed()?;
                let queue = LiveQueue::at(clients, &address).await?.about;
                let look_up = address.url.is_none().then_some("sqs:GetQueueUrl");
                grants.allow(&queue.arn, &Vec::from_iter(look_up.into_iter().chain(["sqs:SendMessage"])));
                (queue.arn, queue.kms_key)
            }
            PipeTarget::Stream => {
                let stream = kinesis::describe(clients, &self.parsed()?).await?.summary;
                grants.allow(&stream.stream_arn, &["kinesis:DescribeStreamSummary", "kinesis:PutRecords"]);
                (stream.stream_arn, stream.key_id)
            }
            PipeTarget::Topic => {
                let topic = TopicEndpoint::find(clients, &self.address).await?;
                grants.allow(&topic.arn, &["sns:GetTopicAttributes", "sns:Publish"]);
                if topic.arn != self.address {
                    grants.allow("*", &["sns:ListTopics"]);
                }
                (topic.arn, topic.kms_key)
            }
        };
        if let Some(key) = kms_key {
            grants.allow_key(&arn, &key, SEND_KEY_ACTIONS);
        }
        Ok(())
    }

    async fn provision(&self, emulator: &mut Emulator) -> Result<(), Error> {
        match self.target {
            PipeTarget::Queue => emulator.queue(&self.parsed()?, HashMap::new()).await.map(drop),
            PipeTarget::Stream => emulator.stream(&self.parsed()?).await,
            PipeTarget::Topic => emulator.topic(&self.address).await,
        }
    }
}

impl OpenSink for PipeSink {}
