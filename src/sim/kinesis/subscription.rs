//! Enhanced fan-out: a shard's records, pushed as an event stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::actions::RecordsReply;
use super::store::StreamStore;
use crate::sim::reply::{Refusal, ReplyBody, SimResponse};
use crate::sim::{Fault, Sim};

const LIFE: Duration = Duration::from_secs(5 * 60);
/// The longest between two events, and the shortest between two subscriptions.
const PULSE: Duration = Duration::from_secs(5);
const RECORDS_PER_EVENT: usize = 1000;

pub(super) fn subscribe(
    sim: &Sim,
    stream: &mut StreamStore,
    name: &str,
    consumer: &str,
    shard: usize,
    mut from: u64,
    fault: Option<Fault>,
) -> Result<SimResponse, Refusal> {
    let began = Instant::now();
    let subscriptions =
        stream.consumers.get_mut(consumer).ok_or_else(|| Refusal::not_found("such consumer"))?;
    if subscriptions.get(&shard).is_some_and(|&last| began - last < PULSE) {
        return Err(Refusal::new(400, "ResourceInUseException", "Another subscription has just begun."));
    }
    subscriptions.insert(shard, began);

    let (sender, receiver) = mpsc::channel(1);
    let sim = sim.clone();
    let name = name.to_owned();
    let consumer = consumer.to_owned();
    let changed = Arc::clone(&stream.changed);
    tokio::spawn(async move {
        sender.send(event("initial-response", b"{}".into())).await.ok()?;
        while began.elapsed() < LIFE {
            if fault == Some(Fault::FallSilent) || sim.is_cut_off.load(Relaxed) {
                sender.closed().await;
            }
            let notified = changed.notified();
            let (payload, next, is_behind) = {
                let world = &mut *sim.world.lock();
                let now = Instant::now();
                // A later subscription takes this one over.
                let stream = world.streams.get_mut(&name).filter(|stream| {
                    stream.consumers.get(&consumer).and_then(|all| all.get(&shard)) == Some(&began)
                })?;
                stream.shard(now, shard).ok()?;
                let page = stream.shards[shard].page(now, from, RECORDS_PER_EVENT);
                (
                    serde_json::to_vec(&RecordsReply::new(stream, shard, &page, world.clock)).ok()?,
                    page.next,
                    !page.behind.is_zero(),
                )
            };
            sender.send(event("SubscribeToShardEvent", payload)).await.ok()?;
            from = next?;
            if !is_behind {
                let _ = timeout(PULSE, notified).await;
            }
        }
        Some(())
    });
    let head = http::Response::builder().header("content-type", "application/vnd.amazon.eventstream");
    Ok(head.body(ReplyBody::Events(receiver)).expect("the headers are valid"))
}

fn event(kind: &'static str, payload: Vec<u8>) -> Bytes {
    let headers =
        [(":message-type", "event"), (":event-type", kind), (":content-type", "application/x-amz-json-1.1")];
    let headers = headers.map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
    let mut frame = Vec::new();
    write_message_to(&Message::new_from_parts(headers.into(), payload), &mut frame)
        .expect("an event fits in a frame");
    frame.into()
}
