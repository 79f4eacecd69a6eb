//! Whole workers on queues in LocalStack.

use std::collections::{BTreeSet, HashMap};

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{Message, MessageSystemAttributeName, QueueAttributeName as Attribute};
use pollwright::FailureNote;
use serde_json::{Value, json};

use crate::support::{Process, Site, config, config_in, localstack};

/// A queue with a short visibility timeout, and its redrive target.
pub struct Queue {
    client: Client,
    pub url: String,
    pub dead_url: String,
}

impl Queue {
    pub async fn create(suffix: &str) -> Self {
        Self::create_with(Client::new(&config(&localstack())), suffix, 5).await
    }

    pub async fn create_with_backstop() -> Self {
        Self::create_with(Client::new(&config(&localstack())), "", 100).await
    }

    async fn create_with(client: Client, suffix: &str, max_receive_count: u32) -> Self {
        let create = async |mut attributes: HashMap<Attribute, String>| {
            attributes.extend((suffix == ".fifo").then(|| (Attribute::FifoQueue, "true".into())));
            let request = client.create_queue().queue_name(format!("worker-{}{suffix}", fastrand::u64(..)));
            request.set_attributes(Some(attributes)).send().await.unwrap().queue_url.unwrap()
        };
        let dead_url = create(HashMap::new()).await;
        let policy = json!({ "deadLetterTargetArn": attribute(&client, &dead_url, Attribute::QueueArn).await, "maxReceiveCount": max_receive_count });
        let attributes =
            [(Attribute::RedrivePolicy, policy.to_string()), (Attribute::VisibilityTimeout, "4".into())];
        Self { url: create(attributes.into()).await, dead_url, client }
    }

    pub fn name(&self) -> &str {
        self.url.rsplit('/').next().unwrap()
    }

    pub fn site(&self, handler: &str, more: &str) -> Site {
        let name = self.name();
        let mapping = format!(
            "handler = '{handler}'\nqueue = '{name}'\nbackoff = {{ initial = '1s', max = '1s' }}\n{more}"
        );
        Site::new(&localstack(), &format!("shutdown_grace = '6s'\n[[mapping]]\n{mapping}"))
    }

    /// The first letter of the id is the group.
    pub async fn send(&self, body: Value) {
        let id = body["id"].as_str().unwrap_or("x");
        let request = self
            .client
            .send_message()
            .queue_url(&self.url)
            .message_body(body.to_string())
            .message_group_id(&id[..1]);
        request
            .set_message_deduplication_id(self.url.ends_with(".fifo").then(|| id.into()))
            .send()
            .await
            .unwrap();
    }

    pub async fn arn(&self) -> String {
        attribute(&self.client, &self.url, Attribute::QueueArn).await
    }

    async fn count(&self, which: Attribute) -> usize {
        attribute(&self.client, &self.url, which).await.parse().unwrap()
    }

    pub async fn hidden(&self) -> usize {
        self.count(Attribute::ApproximateNumberOfMessagesNotVisible).await
    }

    /// LocalStack counts a message nowhere for a moment as it is received, so one look is not enough.
    pub async fn is_empty(&self) -> bool {
        self.looks_empty().await && self.looks_empty().await && self.looks_empty().await
    }

    async fn looks_empty(&self) -> bool {
        let request = self.client.get_queue_attributes().queue_url(&self.url).attribute_names(Attribute::All);
        let attributes = request.send().await.unwrap().attributes.unwrap();
        [Attribute::ApproximateNumberOfMessages, Attribute::ApproximateNumberOfMessagesNotVisible]
            .iter()
            .all(|name| attributes[name] == "0")
    }

    pub async fn dead_letters(&self) -> Vec<Message> {
        self.receive(&self.dead_url).await
    }

    /// Receives and deletes some messages.
    pub async fn take_from(&self, url: &str) -> Vec<Message> {
        let messages = self.receive(url).await;
        for receipt in messages.iter().filter_map(Message::receipt_handle) {
            self.client.delete_message().queue_url(url).receipt_handle(receipt).send().await.unwrap();
        }
        messages
    }

    async fn receive(&self, url: &str) -> Vec<Message> {
        let request = self.client.receive_message().queue_url(url).max_number_of_messages(10);
        let request = request
            .message_attribute_names("All")
            .message_system_attribute_names(MessageSystemAttributeName::All);
        request.send().await.unwrap().messages.unwrap_or_default()
    }
}

async fn attribute(client: &Client, url: &str, name: Attribute) -> String {
    let reply =
        client.get_queue_attributes().queue_url(url).attribute_names(name.clone()).send().await.unwrap();
    reply.attributes.unwrap().remove(&name).unwrap()
}

fn note(letter: &Message) -> FailureNote {
    serde_json::from_str(letter.message_attributes().unwrap()[FailureNote::ATTRIBUTE].string_value().unwrap())
        .unwrap()
}

fn sorted(mut ids: Vec<String>) -> Vec<String> {
    ids.sort();
    ids
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn every_kind_of_outcome_is_settled() {
    for handler in ["drill", "drill_batch"] {
        let queue = Queue::create("").await;
        for body in [
            json!({ "id": "fine" }),
            json!({ "id": "flaky", "fail_times": 1 }),
            json!({ "id": "broken", "fail_times": 99 }),
            json!({ "id": "invalid", "reject": true }),
            json!({ "no": "id" }),
        ] {
            queue.send(body).await;
        }
        let site = queue.site(handler, "max_attempts = 2");
        let worker = site.start();
        site.until(async || queue.is_empty().await).await;
        worker.terminate().await;

        assert_eq!(sorted(site.ids("ok")), ["fine", "flaky"]);
        let letters = queue.dead_letters().await;
        let described = letters.iter().map(|letter| {
            format!("{} {} {}", letter.body().unwrap(), note(letter).attempts, note(letter).reason)
        });
        assert_eq!(
            sorted(described.collect()),
            [
                r#"{"fail_times":99,"id":"broken"} 2 drill: told to fail"#,
                r#"{"id":"invalid","reject":true} 1 drill: told to reject"#,
                r#"{"no":"id"} 1 the body does not decode: missing field `id` at line 1 column 11"#,
            ]
        );
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn slow_and_blocking_jobs_run_once_beside_a_rival_worker() {
    let queue = Queue::create("").await;
    queue.send(json!({ "id": "slow", "sleep_ms": 9000 })).await;
    queue.send(json!({ "id": "blocking", "block_ms": 9000 })).await;
    let site = queue.site("drill", "");
    let workers = [site.start(), site.start()];
    site.until(async || queue.is_empty().await).await;
    for worker in workers {
        worker.terminate().await;
    }
    assert_eq!(sorted(site.ids("start")), ["blocking", "slow"]);
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn fifo_order_holds_through_failures_a_dead_letter_and_a_deploy() {
    for handler in ["drill", "drill_batch"] {
        let queue = Queue::create(".fifo").await;
        let ids: Vec<String> =
            (10..30).flat_map(|number| ['a', 'b', 'c'].map(|group| format!("{group}{number}"))).collect();
        for id in &ids {
            queue.send(json!({ "id": id, "sleep_ms": 40, "fail_times": u8::from(id.ends_with('3')), "reject": id == "b15" })).await;
        }
        let site = queue.site(handler, "");
        let first = site.start();
        site.until_events("ok", 12).await;
        let second = site.start();
        first.terminate().await;
        site.until_events("ok", ids.len() - 1).await;
        site.until(async || queue.is_empty().await).await;
        second.terminate().await;

        let mut finished = site.ids("ok");
        finished.sort_by_key(|id| id.chars().next());
        assert_eq!(finished, sorted(ids.into_iter().filter(|id| id != "b15").collect()));
        let letter = queue.dead_letters().await.remove(0);
        assert_eq!(letter.attributes().unwrap()[&MessageSystemAttributeName::MessageGroupId], "b");
        assert_eq!(
            letter.attributes().unwrap()[&MessageSystemAttributeName::MessageDeduplicationId],
            note(&letter).message_id
        );
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_deploy_strands_and_repeats_nothing_and_a_crash_loses_nothing() {
    let queue = Queue::create("").await;
    for number in 0..300 {
        queue.send(json!({ "id": format!("m{number}"), "sleep_ms": 200 })).await;
    }
    let site = queue.site("drill", "");
    let deployed = site.start();
    site.until_events("ok", 30).await;
    deployed.terminate().await;
    let finished = site.ids("ok").len();
    assert_eq!((site.ids("start").len(), queue.hidden().await), (finished, 0));
    assert_eq!(queue.count(Attribute::ApproximateNumberOfMessages).await, 300 - finished);

    let crashing = site.start();
    site.until_events("ok", finished + 30).await;
    crashing.signal("KILL").await;
    let last = site.start();
    site.until(async || BTreeSet::from_iter(site.ids("ok")).len() == 300).await;
    site.until(async || queue.is_empty().await).await;
    last.terminate().await;
    assert!(queue.dead_letters().await.is_empty());
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_queue_in_another_account_and_region_works_by_url_or_arn() {
    let queue =
        Queue::create_with(Client::new(&config_in(&localstack(), "eu-west-1", "111122223333")), "", 5).await;
    for address in [queue.url.clone(), queue.arn().await] {
        queue.send(json!({ "id": "fine" })).await;
        queue.send(json!({ "id": "invalid", "reject": true })).await;
        let site = Site::new(
            &localstack(),
            &format!("shutdown_grace = '5s'\n[[mapping]]\nhandler = 'drill'\nqueue = '{address}'"),
        );
        let worker = Process(site.command().env_remove("AWS_REGION").spawn().unwrap());
        site.until(async || queue.is_empty().await).await;
        worker.terminate().await;
        assert_eq!((site.ids("ok"), queue.dead_letters().await.len()), (vec!["fine".to_owned()], 1));
    }
}
