//! One pass over the dead letters in a queue or a bucket.
//!
//! SQS cannot be browsed, so a letter that stays is kept hidden until the pass ends, and then shown
//! again. Its receipt waits in a temporary file. If the command is killed, it comes back by itself.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, Seek, Write};
use std::time::Duration;

use super::letter::Letter;
use crate::aws::{self, Class, Fault, retry_briefly};
use crate::cli::Fallible;
use crate::cli::resources::{self, LiveQueue};
use crate::settings::address::Destination;
use crate::{Error, sqs};

/// Long enough for a batch to be sent on, retries included.
const IN_HAND: Duration = Duration::from_secs(45);
const SET_ASIDE: Duration = Duration::from_secs(15 * 60);
const DEADLINE: Duration = Duration::from_secs(30);

pub(super) enum Shelf {
    Queue {
        queue: Box<LiveQueue>,
        seen: HashSet<u64>,
        hasher: RandomState,
        set_aside: std::fs::File,
        has_waited: bool,
    },
    Bucket {
        client: aws_sdk_s3::Client,
        name: String,
        prefix: String,
        after: Option<String>,
    },
}

impl Shelf {
    pub async fn open(place: &str) -> Fallible<Self> {
        let mut clients = resources::clients().await;
        Ok(match place.parse().map_err(Error::Settings)? {
            Destination::Bucket { name, prefix } => {
                Self::Bucket { client: clients.s3(None)?, name, prefix, after: None }
            }
            Destination::Queue(_) => {
                let queue = Box::new(resources::queue(&mut clients, place).await?);
                Self::Queue {
                    queue,
                    seen: HashSet::new(),
                    hasher: RandomState::new(),
                    set_aside: tempfile::tempfile()?,
                    has_waited: false,
                }
            }
        })
    }

    /// About how many letters there were at the start, if that is known.
    pub fn depth(&self) -> Option<u64> {
        let Self::Queue { queue, .. } = self else { return None };
        Some(queue.about.depth.iter().sum())
    }

    /// The one queue whose redrive policy names this one, for letters that do not say where they are from.
    pub async fn only_source(&self) -> Option<String> {
        let Self::Queue { queue, .. } = self else { return None };
        let request = queue.endpoint.client.list_dead_letter_source_queues().queue_url(&queue.endpoint.url);
        <[String; 1]>::try_from(aws::call(DEADLINE, request.send()).await.ok()?.queue_urls)
            .ok()
            .map(|[url]| url)
    }

    /// Up to `count` letters that this pass has not met. None means that it is over.
    pub async fn next(&mut self, count: usize) -> Fallible<Vec<Letter>> {
        let (mut letters, rng) = (Vec::new(), &mut fastrand::Rng::new());
        match self {
            Self::Queue { queue, seen, hasher, has_waited, .. } => {
                let (endpoint, arn, mut repeats) =
                    (queue.endpoint.clone(), queue.about.arn.as_str().into(), Vec::new());
                while letters.is_empty() {
                    let receive = || {
                        sqs::receive(
                            &endpoint,
                            &arn,
                            count.min(sqs::MAX_ENTRIES),
                            Duration::from_secs(1),
                            IN_HAND,
                            None,
                        )
                    };
                    let received = retry_briefly(rng, receive)
                        .await
                        .map_err(|fault| fault.explain("sqs:ReceiveMessage", &endpoint.label))?;
                    // One empty reply can be chance.
                    if std::mem::replace(has_waited, received.is_empty()) && received.is_empty() {
                        break;
                    }
                    for letter in received.into_iter().map(|received| {
                        Letter::from_queue(
                            std::sync::Arc::unwrap_or_clone(received.message),
                            received.receipt,
                        )
                    }) {
                        if seen.insert(hasher.hash_one(&letter.id)) { &mut letters } else { &mut repeats }
                            .push(letter);
                    }
                }
                self.keep(&repeats).await?;
            }
            Self::Bucket { client, name, prefix, after } => {
                let label = &format!("the bucket {name}");
                let failed = |permission| move |fault: Fault| fault.explain(permission, label);
                let list = client
                    .list_objects_v2()
                    .bucket(&*name)
                    .prefix(&*prefix)
                    .max_keys(count as i32)
                    .set_start_after(after.clone());
                let page = retry_briefly(rng, || aws::call(DEADLINE, list.clone().send()))
                    .await
                    .map_err(failed("s3:ListBucket"))?;
                for (object, key) in page.contents().iter().filter_map(|object| Some((object, object.key()?)))
                {
                    let get = || async {
                        let reply =
                            aws::call(DEADLINE, client.get_object().bucket(&*name).key(key).send()).await?;
                        let body = tokio::time::timeout(DEADLINE, reply.body.collect())
                            .await
                            .ok()
                            .and_then(|body| body.ok());
                        body.map(|body| body.to_vec())
                            .ok_or_else(|| Fault::transient("the download broke off"))
                    };
                    // No letter is this large, so whatever it is stays unread.
                    let json = if object.size > Some(32 << 20) {
                        Vec::new()
                    } else {
                        retry_briefly(rng, get).await.map_err(failed("s3:GetObject"))?
                    };
                    letters.push(Letter::from_stream(
                        &json,
                        key.into(),
                        object.last_modified.and_then(|time| time.try_into().ok()),
                    ));
                    *after = Some(key.into());
                }
            }
        }
        Ok(letters)
    }

    /// Leaves these letters where they are.
    pub async fn keep(&mut self, letters: &[Letter]) -> Fallible<()> {
        let Self::Queue { queue, set_aside, .. } = self else { return Ok(()) };
        let receipts: Vec<&str> = letters.iter().map(|letter| &*letter.handle).collect();
        receipts.iter().try_for_each(|receipt| writeln!(set_aside, "{receipt}"))?;
        change_visibility(queue, &receipts, SET_ASIDE).await
    }

    pub async fn delete(&self, letters: &[Letter]) -> Fallible<()> {
        let (handles, rng): (Vec<&str>, _) =
            (letters.iter().map(|letter| &*letter.handle).collect(), &mut fastrand::Rng::new());
        match self {
            Self::Queue { queue, .. } => {
                for receipts in handles.chunks(sqs::MAX_ENTRIES) {
                    let delete = || async {
                        sqs::delete(&queue.endpoint, receipts).await?.into_iter().collect::<Result<(), _>>()
                    };
                    retry_briefly(rng, delete)
                        .await
                        .map_err(|fault| fault.explain("sqs:DeleteMessage", &queue.endpoint.label))?;
                }
            }
            Self::Bucket { client, name, .. } => {
                for key in handles {
                    let deleted = retry_briefly(rng, || {
                        aws::call(DEADLINE, client.delete_object().bucket(name).key(key).send())
                    })
                    .await;
                    deleted
                        .map_err(|fault| fault.explain("s3:DeleteObject", &format!("the bucket {name}")))?;
                }
            }
        }
        Ok(())
    }

    /// Shows again every letter that was kept.
    pub async fn close(self) -> Fallible<()> {
        let Self::Queue { queue, mut set_aside, .. } = self else { return Ok(()) };
        set_aside.rewind()?;
        let mut lines = BufReader::new(set_aside).lines().peekable();
        while lines.peek().is_some() {
            let receipts: Vec<String> =
                lines.by_ref().take(sqs::MAX_ENTRIES).collect::<std::io::Result<_>>()?;
            change_visibility(
                &queue,
                &receipts.iter().map(String::as_str).collect::<Vec<_>>(),
                Duration::ZERO,
            )
            .await?;
        }
        Ok(())
    }
}

async fn change_visibility(queue: &LiveQueue, receipts: &[&str], timeout: Duration) -> Fallible<()> {
    for receipts in receipts.chunks(sqs::MAX_ENTRIES) {
        let entries: Vec<_> = receipts.iter().map(|&receipt| (receipt, timeout)).collect();
        let change = || async {
            let results = sqs::change_visibility(&queue.endpoint, &entries, DEADLINE).await?;
            results
                .into_iter()
                .filter_map(|result| result.err())
                .find(|fault| fault.class != Class::Lost)
                .map_or(Ok(()), Err)
        };
        retry_briefly(&mut fastrand::Rng::new(), change)
            .await
            .map_err(|fault| fault.explain("sqs:ChangeMessageVisibility", &queue.endpoint.label))?;
    }
    Ok(())
}
