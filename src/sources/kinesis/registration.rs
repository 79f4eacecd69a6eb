//! A consumer's registration for enhanced fan-out.

use std::time::Duration;

use aws_sdk_kinesis::types::ConsumerStatus;
use tokio::time::{Instant, sleep};

use super::api::KinesisApi;
use crate::aws::{self, AwsError, ErrorKind, START_DEADLINE, retry_briefly};
use crate::record::Error;

const REGISTRATION_PATIENCE: Duration = Duration::from_secs(120);

/// Registers the fan-out consumer if need be, and returns its ARN once it is active.
pub(super) async fn register(api: &KinesisApi, name: &str, rng: &mut fastrand::Rng) -> Result<String, Error> {
    let failed = |permission, error: AwsError| error.to_error(permission, &api.label);
    let give_up_at = Instant::now() + REGISTRATION_PATIENCE;
    let mut last_refusal = None;
    while Instant::now() < give_up_at {
        let describe = api.client.describe_stream_consumer().stream_arn(&*api.arn).consumer_name(name);
        match retry_briefly(rng, || aws::call(START_DEADLINE, describe.clone().send()))
            .await
            .map(|reply| reply.consumer_description)
        {
            Ok(Some(consumer)) if consumer.consumer_status == ConsumerStatus::Active => {
                return Ok(consumer.consumer_arn);
            }
            Ok(_) => {}
            Err(error) if error.kind == ErrorKind::Missing => {
                let register =
                    api.client.register_stream_consumer().stream_arn(&*api.arn).consumer_name(name);
                last_refusal = aws::call(START_DEADLINE, register.send()).await.err();
                if last_refusal.as_ref().is_some_and(|error| !error.kind.is_retryable()) {
                    break;
                }
            }
            Err(error) => return Err(failed("kinesis:DescribeStreamConsumer", error)),
        }
        sleep(Duration::from_secs(1)).await;
    }
    let error = last_refusal.unwrap_or_else(|| {
        AwsError::transient(format!("the consumer {name} is not active after two minutes"))
    });
    Err(failed("kinesis:RegisterStreamConsumer", error))
}
