//! Finds a mapping's queues, and settles what the settings left to them.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::QueueAttributeName as Attribute;
use aws_smithy_json::protocol::aws_json_rpc::AwsJsonRpcProtocol;
use tracing::{info, warn};

use super::api::{Api, Endpoint};
use super::ledger::Ledger;
use super::polls::Polls;
use super::source::QueueSource;
use super::{MAX_ENTRIES, QueueAddress};
use crate::aws::{self, Aws, RawReplies, START_DEADLINE, retry_at_start};
use crate::observe::Journal;
use crate::settings::MappingSettings;
use crate::source::{Exhaustion, Share};
use crate::{Error, OnExhausted};

const DEFAULT_MAX_ATTEMPTS: u32 = 5;
const DEFAULT_MAX_RECEIVE_COUNT: u32 = 10;
const DEFAULT_VISIBILITY: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// One SQS client a region, so that mappings share connections and credentials.
pub(crate) struct Clients {
    aws: Aws,
    by_region: BTreeMap<Option<String>, Client>,
    rng: fastrand::Rng,
}

struct Description {
    arn: String,
    visibility: Duration,
    redrive: Option<Redrive>,
}

struct Redrive {
    target: String,
    max_receive_count: u32,
}

/// Opens the mapping's queue. Its polls will end within `poll_limit`.
pub(crate) async fn open(
    clients: &mut Clients,
    settings: &MappingSettings,
    poll_limit: Duration,
    budget: Share,
    journal: &Journal,
) -> Result<(QueueSource, Exhaustion), Error> {
    let queue = clients.find(&settings.queue, "queue", None).await?;
    let Description { arn, visibility, redrive } = clients.describe(&queue).await?;
    let exhaustion = exhaustion(settings, &queue, redrive.as_ref())?;

    let target = settings.dead_letter.as_ref().or(redrive.as_ref().map(|redrive| &redrive.target));
    let mut dead_letter = None;
    if let (Some(target), Exhaustion::DeadLetterAfter(_)) = (target, exhaustion) {
        let target = clients.find(target, "dead-letter queue", Some(&queue)).await?;
        if target.is_same_as(&queue) {
            return Err(
                settings.mistake("dead_letter", "`dead_letter` is the queue itself; name another queue")
            );
        }
        dead_letter = Some(target);
    }

    let mapping = journal.mapping();
    let mut visibility = settings.visibility_timeout.unwrap_or(visibility);
    if visibility.is_zero() {
        warn!(mapping, "the queue's visibility timeout of 0 would hide nothing, so this worker uses 30 s");
        visibility = DEFAULT_VISIBILITY;
    }
    let last_receive = redrive.map(|redrive| redrive.max_receive_count);
    warn_of_risks(mapping, settings, last_receive);
    let dead_letter_label = dead_letter.as_ref().map(|target| target.url.clone());
    info!(
        mapping,
        queue = arn,
        dead_letter = dead_letter_label,
        visibility_s = visibility.as_secs(),
        "consuming"
    );

    // With native redrive a failure gives its whole group back, which must not spend others' receives.
    let most_per_poll = if queue.is_fifo && settings.native_redrive { 1 } else { MAX_ENTRIES };
    let polls = Polls::new(most_per_poll, Duration::from_secs(poll_limit.as_secs().max(1)).min(LONGEST_WAIT));
    let ledger =
        Ledger::new(visibility, last_receive, dead_letter_label.unwrap_or_default(), journal.clone());
    let api = Api { queue, arn: arn.into(), visibility, dead_letter };
    Ok((QueueSource::new(api, polls, ledger, budget, journal, &mut clients.rng), exhaustion))
}

fn exhaustion(
    settings: &MappingSettings,
    queue: &Endpoint,
    redrive: Option<&Redrive>,
) -> Result<Exhaustion, Error> {
    let holds = settings.on_exhausted == OnExhausted::Hold;
    let has_destination = settings.dead_letter.is_some() || redrive.is_some();
    if holds && !queue.is_fifo {
        let message = "`on_exhausted = \"hold\"` keeps order, which only a FIFO queue has; remove it";
        return Err(settings.mistake("on_exhausted", message));
    }
    if settings.native_redrive && redrive.is_none() {
        let message =
            "`native_redrive` needs a redrive policy on the queue; add one, or set `dead_letter` instead";
        return Err(settings.mistake("native_redrive", message));
    }
    if settings.max_attempts.is_some() && !has_destination {
        let message = "`max_attempts` needs somewhere to dead-letter; set `dead_letter`, or give the queue a redrive policy";
        return Err(settings.mistake("max_attempts", message));
    }
    let max_attempts = settings.max_attempts.or(redrive.map(|redrive| redrive.max_receive_count));
    Ok(match (settings.native_redrive, holds || !has_destination) {
        (true, _) => Exhaustion::LeftToSource,
        (_, true) => Exhaustion::Never,
        _ => Exhaustion::DeadLetterAfter(max_attempts.unwrap_or(DEFAULT_MAX_ATTEMPTS)),
    })
}

fn warn_of_risks(mapping: &str, settings: &MappingSettings, max_receive_count: Option<u32>) {
    match (max_receive_count, settings.on_exhausted) {
        (None, OnExhausted::DeadLetter) if settings.dead_letter.is_none() => {
            warn!(
                mapping,
                "no dead-letter queue: a message that keeps failing is retried for ever, until it expires"
            );
        }
        (Some(max_receive_count), OnExhausted::Hold) => {
            warn!(
                mapping,
                max_receive_count,
                "the queue's redrive policy can still move a held message: each restart counts as a receive"
            );
        }
        (Some(max_receive_count @ ..5), _) => {
            warn!(
                mapping,
                max_receive_count,
                "maxReceiveCount is under 5: SQS counts every receive, so a few deploys can dead-letter a good message"
            );
        }
        _ => {}
    }
}

/// The protocol is named, so that replies stay JSON even if the SDK's default changes.
fn new_client(config: &SdkConfig) -> Client {
    let protocol = AwsJsonRpcProtocol::aws_json_1_0().with_default_namespace("com.amazonaws.sqs");
    Client::from_conf(
        aws_sdk_sqs::config::Builder::from(config).protocol(protocol).interceptor(RawReplies).build(),
    )
}

impl Endpoint {
    /// One queue has several URLs, but they all end in its account and name.
    fn is_same_as(&self, other: &Self) -> bool {
        self.client.config().region() == other.client.config().region()
            && self.url.rsplit('/').take(2).eq(other.url.rsplit('/').take(2))
    }
}

impl Clients {
    pub fn new(aws: Aws, rng: fastrand::Rng) -> Self {
        Self { aws, by_region: BTreeMap::new(), rng }
    }

    /// With no region in its address and no default, a queue is looked for in the region of `near`.
    async fn find(&mut self, address: &str, role: &str, near: Option<&Endpoint>) -> Result<Endpoint, Error> {
        let address: QueueAddress = address.parse().map_err(Error::Settings)?;
        let nearby = near.and_then(|queue| queue.client.config().region()).map(AsRef::as_ref);
        let region = address.region.as_deref().or(self.aws.default_region()).or(nearby);
        let config = self.aws.in_region(region, &format!("the {role} {}", address.name))?;
        let owner =
            address.account.as_ref().map(|account| format!(" of account {account}")).unwrap_or_default();
        let label = format!("the {role} {}{owner} in {}", address.name, region.unwrap_or_default());
        let client =
            self.by_region.entry(region.map(str::to_owned)).or_insert_with(|| new_client(&config)).clone();

        let is_fifo = address.is_fifo();
        // Nothing else touches a dead-letter queue at start, so its URL is looked up even when given.
        if let (Some(url), None) = (&address.url, near) {
            return Ok(Endpoint { client, url: url.clone(), is_fifo, label });
        }
        let account =
            address.account.as_deref().or(address.url.as_ref().and_then(|url| url.rsplit('/').nth(1)));
        let request = client
            .get_queue_url()
            .queue_name(&address.name)
            .set_queue_owner_aws_account_id(account.map(str::to_owned));
        let reply = retry_at_start(&mut self.rng, || aws::call(START_DEADLINE, request.clone().send())).await;
        let url = reply.map_err(|fault| Error::Aws(fault.explain("sqs:GetQueueUrl", &label)))?.queue_url;
        let url =
            url.ok_or_else(|| Error::Aws(format!("the endpoint gave no URL for {label}; is it SQS?")))?;
        Ok(Endpoint { client, url, is_fifo, label })
    }

    async fn describe(&mut self, queue: &Endpoint) -> Result<Description, Error> {
        let request =
            queue.client.get_queue_attributes().queue_url(&queue.url).attribute_names(Attribute::All);
        let reply = retry_at_start(&mut self.rng, || aws::call(START_DEADLINE, request.clone().send())).await;
        let attributes = reply
            .map_err(|fault| Error::Aws(fault.explain("sqs:GetQueueAttributes", &queue.label)))?
            .attributes;
        let attribute = |name| {
            attributes.as_ref().and_then(|attributes| attributes.get(&name)).filter(|text| !text.is_empty())
        };
        let unreadable = |what| Error::Aws(format!("cannot read the {what} of {}", queue.label));
        let seconds = attribute(Attribute::VisibilityTimeout).and_then(|seconds| seconds.parse().ok());
        Ok(Description {
            arn: attribute(Attribute::QueueArn).ok_or_else(|| unreadable("ARN"))?.clone(),
            visibility: Duration::from_secs(seconds.ok_or_else(|| unreadable("visibility timeout"))?),
            redrive: attribute(Attribute::RedrivePolicy)
                .map(|policy| Redrive::parse(policy).ok_or_else(|| unreadable("redrive policy")))
                .transpose()?,
        })
    }
}

impl Redrive {
    fn parse(policy: &str) -> Option<Self> {
        let policy: serde_json::Value = serde_json::from_str(policy).ok()?;
        // The count comes back as it was written, which may be a number or a string.
        let max_receive_count = match &policy["maxReceiveCount"] {
            serde_json::Value::Null => DEFAULT_MAX_RECEIVE_COUNT,
            count => count.to_string().trim_matches('"').parse().ok()?,
        };
        Some(Self { target: policy["deadLetterTargetArn"].as_str()?.into(), max_receive_count })
    }
}
