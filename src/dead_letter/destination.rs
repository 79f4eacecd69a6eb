//! Sends a stream's dead letters to a queue or a bucket.

use std::time::Duration;

use md5::{Digest, Md5};

use super::StreamLetter;
use crate::aws::sqs::{MAX_MESSAGE_SIZE, send_batch};
use crate::aws::{AwsError, Clients, ErrorKind, QueueEndpoint};
use crate::config::MappingSettings;
use crate::config::address::Destination;
use crate::record::{Error, Outgoing};

/// A letter may run to megabytes.
const DEADLINE: Duration = Duration::from_secs(20);

pub(crate) enum DeadLetters {
    Queue(QueueEndpoint),
    #[cfg(feature = "s3")]
    Bucket {
        client: aws_sdk_s3::Client,
        name: String,
        prefix: String,
    },
}

impl DeadLetters {
    /// Finds the mapping's destination, if it has one.
    pub async fn open(
        clients: &mut Clients,
        settings: &MappingSettings,
        source_region: &str,
    ) -> Result<Option<Self>, Error> {
        let Some(destination) = &settings.dead_letter else { return Ok(None) };
        Ok(Some(match destination.parse().map_err(Error::Settings)? {
            Destination::Queue(address) => {
                Self::Queue(clients.dead_letter_queue(&address, source_region).await?)
            }
            #[cfg(feature = "s3")]
            Destination::Bucket { name, prefix } => {
                clients.check_bucket(&name, Some(source_region)).await?;
                Self::Bucket { client: clients.s3(Some(source_region))?, name, prefix }
            }
            #[cfg(not(feature = "s3"))]
            Destination::Bucket { .. } => {
                return Err(settings
                    .config_error("dead_letter", "this worker was built without pollwright's `s3` feature"));
            }
        }))
    }

    /// The permission that sending needs, and the destination as messages for people name it.
    pub fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Queue(queue) => ("sqs:SendMessage", queue.label.clone()),
            #[cfg(feature = "s3")]
            Self::Bucket { name, .. } => ("s3:PutObject", format!("the dead-letter bucket {name}")),
        }
    }

    /// Sending a letter twice leaves one copy, except in a standard queue.
    pub async fn send(&self, letter: &StreamLetter) -> Result<(), AwsError> {
        match self {
            Self::Queue(queue) => send_to_queue(queue, letter).await,
            #[cfg(feature = "s3")]
            Self::Bucket { client, name, prefix } => {
                let stream = letter.origin.rsplit('/').next().unwrap_or_default();
                let key = format!("{prefix}{}/{stream}/{}", letter.consumer, letter.file_name());
                let request = client.put_object().bucket(name).key(key).content_type("application/json");
                crate::aws::call(DEADLINE, request.body(letter.to_json().into_bytes().into()).send())
                    .await
                    .map(drop)
            }
        }
    }
}

async fn send_to_queue(queue: &QueueEndpoint, letter: &StreamLetter) -> Result<(), AwsError> {
    let body = letter.to_json();
    if body.len() > MAX_MESSAGE_SIZE {
        let advice = "a queue takes 1 MiB; send dead letters to S3 instead";
        return Err(AwsError::new(
            ErrorKind::BadRequest,
            format!("the dead letter has {} bytes, and {advice}", body.len()),
        ));
    }
    let mut message = letter.note().attach_to(Outgoing::new(body));
    if queue.is_fifo {
        // A partition key may be longer than a group id, and have characters that one may not.
        let key = letter.partition_key.as_ref().unwrap_or(&letter.shard_id);
        let is_valid = (1..=128).contains(&key.len()) && key.chars().all(|c| c.is_ascii_graphic());
        message = message
            .key(if is_valid { key.clone() } else { hash(key) })
            .deduplication_id(hash(&format!("{} {} {}", letter.consumer, letter.origin, letter.id())));
    }
    send_batch(queue, &[&message], DEADLINE).await?.remove(0)
}

pub(crate) fn hash(text: &str) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(text).into()))
}
