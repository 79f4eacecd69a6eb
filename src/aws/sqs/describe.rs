//! What SQS says about a queue.

use std::time::Duration;

use aws_sdk_sqs::types::QueueAttributeName as Attribute;

use crate::aws::{self, Clients, QueueEndpoint, START_DEADLINE, retry_briefly};
use crate::record::Error;

const DEFAULT_MAX_RECEIVE_COUNT: u32 = 10;

#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command reads some of it"))]
pub(crate) struct QueueDescription {
    pub arn: String,
    pub visibility: Duration,
    /// How long each new message stays hidden.
    pub delay: Duration,
    pub redrive: Option<RedrivePolicy>,
    pub retention: Duration,
    /// About how many messages are visible, in flight and delayed.
    pub depth: [u64; 3],
    pub kms_key: Option<String>,
}

pub(crate) struct RedrivePolicy {
    pub target: String,
    pub max_receive_count: u32,
}

/// A queue that exists, and what SQS said about it.
#[cfg(feature = "cli")]
pub(crate) struct LiveQueue {
    pub endpoint: QueueEndpoint,
    pub about: QueueDescription,
}

#[cfg(feature = "cli")]
impl LiveQueue {
    /// Takes a name, URL or ARN.
    pub async fn find(clients: &mut Clients, address: &str) -> Result<Self, Error> {
        Self::at(clients, &address.parse().map_err(Error::settings)?).await
    }

    pub async fn at(clients: &mut Clients, address: &aws::QueueAddress) -> Result<Self, Error> {
        let endpoint = clients.queue(address).await?;
        Ok(Self { about: describe(clients, &endpoint).await?, endpoint })
    }
}

pub(crate) async fn describe(
    clients: &mut Clients,
    queue: &QueueEndpoint,
) -> Result<QueueDescription, Error> {
    let request = queue.client.get_queue_attributes().queue_url(&queue.url).attribute_names(Attribute::All);
    let reply = retry_briefly(&mut clients.rng, || aws::call(START_DEADLINE, request.clone().send())).await;
    let attributes =
        reply.map_err(|error| error.to_error("sqs:GetQueueAttributes", &queue.label))?.attributes;
    let attribute = |name| {
        attributes.as_ref().and_then(|attributes| attributes.get(&name)).filter(|text| !text.is_empty())
    };
    let unreadable = |what| Error::aws(format!("cannot read the {what} of {}", queue.label));
    let seconds = attribute(Attribute::VisibilityTimeout).and_then(|seconds| seconds.parse().ok());
    let number = |name| attribute(name).and_then(|number| number.parse().ok()).unwrap_or(0);
    Ok(QueueDescription {
        delay: Duration::from_secs(number(Attribute::DelaySeconds)),
        retention: Duration::from_secs(number(Attribute::MessageRetentionPeriod)),
        depth: [
            Attribute::ApproximateNumberOfMessages,
            Attribute::ApproximateNumberOfMessagesNotVisible,
            Attribute::ApproximateNumberOfMessagesDelayed,
        ]
        .map(number),
        kms_key: attribute(Attribute::KmsMasterKeyId).cloned(),
        arn: attribute(Attribute::QueueArn).ok_or_else(|| unreadable("ARN"))?.clone(),
        visibility: Duration::from_secs(seconds.ok_or_else(|| unreadable("visibility timeout"))?),
        redrive: attribute(Attribute::RedrivePolicy)
            .map(|policy| RedrivePolicy::parse(policy).ok_or_else(|| unreadable("redrive policy")))
            .transpose()?,
    })
}

impl RedrivePolicy {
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
