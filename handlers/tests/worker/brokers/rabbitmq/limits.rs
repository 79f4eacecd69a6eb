//! The broker's delivery limit and `consumer_timeout`.

use std::time::Duration;

use pollwright::{Binary, FailureNote, MappingState, RabbitMq, Record};
use serde_json::json;

use super::letters::note;
use super::queue::{AmqpQueue, QUORUM, each_kind};
use super::{Calls, later, number, until};
use crate::brokers::{Product, Server, site};
use crate::proxy::Mode;

async fn quorum_queue(arguments: serde_json::Value) -> AmqpQueue {
    AmqpQueue::declare(&Server::shared(Product::RabbitMq), QUORUM, &arguments).await
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn more_retries_than_the_default_limit_drop_nothing() {
    let (queue, calls) = (quorum_queue(json!({})).await, Calls::default());
    queue.send_numbers(0..1).await;
    let worker = calls
        .start(queue.mapping(), |record| (0, if record.attempt() < 30 { later(0.001) } else { Ok(()) }))
        .await;
    calls.until(30).await;
    worker.shutdown().await.unwrap();
    assert!(queue.take().await.is_empty());
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn more_pauses_than_the_default_limit_drop_nothing() {
    let run = async |arguments| {
        let (queue, calls) = (quorum_queue(arguments).await, Calls::default());
        queue.send_numbers(0..3).await;
        let worker = calls.start(queue.mapping(), |_| (0, later(600.0))).await;
        for _ in 0..23 {
            until(async || worker.health().mappings[0].held > 0).await;
            worker.pause();
            until(async || worker.health().mappings[0].backlog.is_none()).await;
            worker.resume();
        }
        worker.shutdown().await.unwrap();
        queue.until_ready(3).await;
    };
    tokio::join!(run(json!({})), run(json!({ "x-single-active-consumer": true })));
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn more_cut_connections_than_the_limit_drop_nothing() {
    let server = Server::shared(Product::RabbitMq);
    let (queue, calls) = (quorum_queue(json!({ "x-delivery-limit": 3 })).await, Calls::default());
    let (letters, proxy) = (queue.sibling().await, server.proxy().await);
    queue.send_numbers(0..1).await;
    let mapping = RabbitMq::new(server.url_at(proxy.address()), &queue.name).dead_letter(&letters.name);
    let worker = calls.start(mapping.max_attempts(100), |_| (0, later(600.0))).await;
    for cuts in 1..=5 {
        calls.until(cuts).await;
        proxy.set(Mode::Forward);
    }
    calls.until(6).await;
    worker.shutdown().await.unwrap();
    assert!(letters.take().await.is_empty());
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn a_message_that_kills_its_worker_is_dead_lettered_and_its_neighbours_are_not() {
    let queue = quorum_queue(json!({})).await;
    let letters = queue.sibling().await;
    queue
        .send_bodies(
            (0..6).map(|id| json!({ "id": id.to_string(), "sleep_ms": 20, "abort": id == 2 }).to_string()),
        )
        .await;
    let (url, name) = (&queue.url, &queue.name);
    let site = site(&format!(
        "[[mapping]]\nhandler = 'drill'\nrabbitmq = {{ url = '{url}', queue = '{name}' }}\ndead_letter = '{}'",
        letters.name
    ));
    let worker = parking_lot::Mutex::new(site.start());
    site.until(async || {
        let has_ended = worker.lock().0.try_wait().unwrap().is_some();
        if has_ended {
            *worker.lock() = site.start();
        }
        site.log().contains("dead-lettered")
            && ["0", "1", "3", "4", "5"].iter().all(|id| site.ids("ok").contains(&id.to_string()))
    })
    .await;
    let dead = letters.take().await;
    let FailureNote { reason, .. } = note(&dead[0]);
    assert!(
        dead.len() == 1
            && String::from_utf8_lossy(&dead[0].data).contains("true")
            && reason.contains("kills")
    );
}

/// The test servers look for timeouts twice a second.
#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn a_backoff_longer_than_the_consumer_timeout_keeps_its_length_its_attempt_and_the_channel() {
    let run = async |is_ordered: bool| {
        let arguments = json!({ "x-consumer-timeout": 8000, "x-single-active-consumer": is_ordered });
        each_kind(arguments, async |queue| {
            queue.send_numbers(0..2).await;
            let calls = Calls::default();
            let mapping = queue.mapping().consumer_timeout(Duration::from_secs(8)).concurrency(1);
            let behaviour = |record: &Record<Binary>| {
                (0, if (number(record), record.attempt()) == (0, 1) { later(10.0) } else { Ok(()) })
            };
            let worker = calls.start(mapping.handler_timeout(Duration::from_secs(3)), behaviour).await;
            until(async || {
                assert_ne!(worker.health().mappings[0].state, MappingState::SourceFailing);
                calls.numbers().len() == 3
            })
            .await;
            worker.shutdown().await.unwrap();
            assert_eq!(calls.numbers(), if is_ordered { [0, 0, 1] } else { [0, 1, 0] });
            let tries: Vec<_> = calls.0.lock().iter().filter(|record| number(record) == 0).cloned().collect();
            assert!(
                tries[1].attempt() == 2 && tries[1].deadline() - tries[0].deadline() > Duration::from_secs(9)
            );
        })
        .await;
    };
    tokio::join!(run(false), run(true));
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn a_channel_that_a_lower_timeout_closes_shows_in_health_and_is_opened_again() {
    let (queue, calls) = (quorum_queue(json!({ "x-consumer-timeout": 4000 })).await, Calls::default());
    queue.send_numbers(0..1).await;
    let behaviour = |record: &Record<Binary>| (0, if record.attempt() == 1 { later(600.0) } else { Ok(()) });
    let worker = calls.start(queue.mapping(), behaviour).await;
    until(async || worker.health().mappings[0].state == MappingState::SourceFailing).await;
    calls.until(2).await;
    until(async || worker.health().is_ready()).await;
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn a_message_that_waits_long_goes_back_as_a_copy_that_handlers_cannot_tell_apart() {
    let (queue, calls) = (quorum_queue(json!({})).await, Calls::default());
    let properties =
        lapin::BasicProperties::default().with_headers(super::queue::table(&json!({ "tenant": "ab" })));
    queue.publish([(b"0".into(), properties)]).await;
    let mapping =
        queue.mapping().consumer_timeout(Duration::from_secs(6)).handler_timeout(Duration::from_secs(1));
    let worker =
        calls.start(mapping, |record| (0, if record.attempt() == 1 { later(6.0) } else { Ok(()) })).await;
    calls.until(2).await;
    worker.shutdown().await.unwrap();
    let [first, second] = &calls.0.lock().clone()[..] else { panic!("it ran more than twice") };
    assert!(super::letters::details(second).redelivered);
    assert_eq!((second.id(), second.attempt(), second.attributes()), (first.id(), 2, first.attributes()));
}
