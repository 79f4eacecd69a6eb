//! What a worker needs to start, and what it says when that is missing.

use std::time::Duration;

use pollwright::{Binary, OnExhausted, RabbitMq, Record};
use serde_json::json;

use super::queue::{AmqpQueue, CLASSIC, QUORUM};
use super::{Calls, later, number, until};
use crate::brokers::{Product, Server, ca_file, site};
use crate::support::{Process, unique};

/// A user who may read everything, and configure and write what matches the pattern.
pub async fn url_of_new_user(server: &Server, pattern: &str) -> String {
    let user = unique("user");
    server.manage(&format!("users/{user}"), json!({ "password": "test", "tags": "" })).await;
    let permissions = json!({ "configure": pattern, "write": pattern, "read": ".*" });
    server.manage(&format!("permissions/%2F/{user}"), permissions).await;
    server.product.url(false, &format!("{user}:test@"), &server.address())
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn each_mistake_stops_the_start_with_a_message_that_names_it() {
    let server = Server::shared(Product::RabbitMq);
    let queue = AmqpQueue::declare(&server, CLASSIC, &json!({})).await;
    let ordered = AmqpQueue::declare(&server, CLASSIC, &json!({ "x-single-active-consumer": true })).await;
    let stream = AmqpQueue::declare(&server, "stream", &json!({})).await;
    let dropping = AmqpQueue::declare(&server, QUORUM, &json!({ "x-delivery-limit": 0 })).await;
    let (absent, url) = (unique("absent"), &queue.url);
    for (mapping, words) in [
        (RabbitMq::new(url, &absent), format!("no queue '{absent}'")),
        // The look at the first did not create it.
        (queue.mapping().dead_letter(&absent), format!("the dead-letter queue \"{absent}\"")),
        (RabbitMq::new(format!("{url}/shop"), &queue.name), "the virtual host \"shop\"".into()),
        (RabbitMq::new(url.replace("amqp:", "amqps:"), &queue.name), "port for TLS".into()),
        (RabbitMq::new(server.url_at(&server.tls_address()), &queue.name), "speaks TLS".into()),
        (queue.mapping().handler_timeout(Duration::from_mins(30)), "`consumer_timeout` of 1800s".into()),
        (queue.mapping().max_attempts(3), "set `dead_letter`".into()),
        (queue.mapping().on_exhausted(OnExhausted::Hold), "keeps order".into()),
        (ordered.mapping().ordered(false), "single active consumer".into()),
        (stream.mapping(), "is a stream".into()),
        (dropping.mapping(), "`x-delivery-limit`".into()),
    ] {
        let error =
            Calls::default().worker(mapping, |_| (0, Ok(()))).start().await.err().unwrap().to_string();
        assert!(error.contains(&words) && !error.contains("test:test"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn a_worker_needs_nothing_of_aws_and_takes_its_password_and_authority_from_the_file() {
    let server = Server::shared(Product::RabbitMq);
    let queue = AmqpQueue::declare(&server, CLASSIC, &json!({})).await;
    queue.send_bodies([json!({ "id": "a" }).to_string()].into_iter()).await;
    let site = site(&format!(
        "[[mapping]]\nhandler = 'drill'\n[mapping.rabbitmq]\nurl = 'amqps://{}'\nqueue = '{}'\nusername = 'test'\n\
         password = '${{PASSWORD}}'\nsecret = '${{SECRET:-}}'\nca_file = 'ca.pem'",
        server.tls_address(),
        queue.name
    ));
    std::fs::copy(ca_file(), site.folder.path().join("ca.pem")).unwrap();
    let aws = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    aws.set_nonblocking(true).unwrap();
    let endpoint = format!("http://{}", aws.local_addr().unwrap());
    let mut command = site.command();
    for name in ["AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"] {
        command.env_remove(name);
    }
    command.envs([
        ("AWS_ENDPOINT_URL", &*endpoint),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &endpoint),
        ("PASSWORD", "test"),
    ]);
    let worker = Process(command.spawn().unwrap());
    site.until_events("ok", 1).await;
    worker.terminate().await;
    assert!(aws.accept().is_err() && !site.log().contains("ERROR"), "{}", site.log());
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn a_user_who_may_only_read_keeps_order_unless_told_otherwise_and_loses_nothing() {
    let server = Server::shared(Product::RabbitMq);
    let queue = AmqpQueue::declare(&server, QUORUM, &json!({})).await;
    let mapping = RabbitMq::new(url_of_new_user(&server, "^$").await, &queue.name);
    let calls = Calls::default();
    queue.send_numbers(0..1).await;
    let worker = calls.start(mapping.clone(), |_| (0, Ok(()))).await;
    calls.until(1).await;
    worker.shutdown().await.unwrap();
    assert_eq!(calls.0.lock()[0].ordering_key(), Some(&*queue.name));

    queue.send_numbers(1..51).await;
    let worker = calls
        .start(mapping.ordered(false), |record| (0, if number(record) <= 40 { later(600.0) } else { Ok(()) }))
        .await;
    calls.until(51).await;
    worker.shutdown().await.unwrap();
    queue.until_ready(40).await;
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn a_message_whose_copy_is_refused_in_a_short_pause_runs_again_after_it() {
    let server = Server::shared(Product::RabbitMq);
    let queue = AmqpQueue::declare(&server, QUORUM, &json!({})).await;
    let mapping = RabbitMq::new(url_of_new_user(&server, "^$").await, &queue.name).ordered(false);
    let calls = Calls::default();
    queue.send_numbers(0..2).await;
    // The long call keeps the channel open through the pause.
    let behaviour =
        |record: &Record<Binary>| if number(record) == 0 { (600_000, Ok(())) } else { (0, later(0.2)) };
    let worker = calls.worker(mapping.breaker(false), behaviour).shutdown_grace(Duration::from_secs(2));
    let worker = worker.start().await.unwrap();
    calls.until(3).await;
    worker.pause();
    until(async || worker.health().mappings[0].held == 1).await;
    // Nothing shows when the broker has refused the copy.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let before = calls.numbers().len();
    worker.resume();
    calls.until(before + 1).await;
    assert_eq!(calls.numbers()[before], 1);
}
