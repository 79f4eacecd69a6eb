//! SQS.

use std::collections::HashMap;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::error::ProvideErrorMetadata;
use aws_sdk_sqs::primitives::Blob;
use aws_sdk_sqs::types::{
    DeleteMessageBatchRequestEntry, Message, MessageAttributeValue, MessageSystemAttributeName as System,
    QueueAttributeName,
};
use tokio::time::Instant;

use crate::support::{millis, sleep};

contract![
    a_message_arrives_whole_with_the_attributes_asked_for,
    a_long_poll_waits_and_returns_at_the_first_message,
    a_message_is_hidden_until_its_timeout_and_counts_its_receives,
    visibility_can_be_extended_and_given_up,
    an_old_receipt_still_deletes_on_a_standard_queue,
    an_expired_receipt_is_refused_on_a_fifo_queue,
    a_batch_reports_each_entry,
    a_batch_has_one_to_ten_entries,
    the_redrive_policy_moves_a_message_after_its_last_receive,
    a_fifo_group_is_locked_while_a_message_is_in_flight,
    a_fifo_queue_drops_a_repeated_send,
    a_message_over_the_queues_size_is_refused,
    a_missing_queue_has_its_own_error,
];

struct Queue {
    client: Client,
    url: String,
}

impl Queue {
    async fn create(client: &Client, suffix: &str, attributes: &[(&str, &str)]) -> Self {
        let fifo = (suffix == ".fifo").then_some(&("FifoQueue", "true"));
        let attributes = attributes.iter().chain(fifo).map(|&(name, value)| (name.into(), value.to_owned()));
        let request = client.create_queue().queue_name(format!("contract-{}{suffix}", fastrand::u64(..)));
        let url = request.set_attributes(Some(attributes.collect())).send().await.unwrap().queue_url.unwrap();
        Self { client: client.clone(), url }
    }

    async fn attributes(&self) -> HashMap<QueueAttributeName, String> {
        let request =
            self.client.get_queue_attributes().queue_url(&self.url).attribute_names(QueueAttributeName::All);
        request.send().await.unwrap().attributes.unwrap()
    }

    /// On a FIFO queue, the body's first letter is its group, and the body is its deduplication id.
    async fn send(&self, body: &str) {
        let fifo = |value: &str| self.url.ends_with(".fifo").then(|| value.to_owned());
        let request = self.client.send_message().queue_url(&self.url).message_body(body);
        request
            .set_message_group_id(fifo(&body[..1]))
            .set_message_deduplication_id(fifo(body))
            .send()
            .await
            .unwrap();
    }

    async fn receive(&self, count: i32, wait: i32) -> Vec<Message> {
        let request = self
            .client
            .receive_message()
            .queue_url(&self.url)
            .max_number_of_messages(count)
            .wait_time_seconds(wait);
        let request = request
            .message_system_attribute_names(System::ApproximateReceiveCount)
            .message_attribute_names("All");
        request.send().await.unwrap().messages.unwrap_or_default()
    }

    async fn bodies(&self, count: i32) -> Vec<String> {
        self.receive(count, 0).await.into_iter().filter_map(|message| message.body).collect()
    }

    async fn hide(&self, message: &Message, seconds: i32) {
        let request =
            self.client.change_message_visibility().queue_url(&self.url).visibility_timeout(seconds);
        request.receipt_handle(message.receipt_handle().unwrap()).send().await.unwrap();
    }

    /// The ids and codes of the entries that failed, or the code of the whole call.
    async fn delete(&self, receipts: &[&str]) -> Result<Vec<(String, String)>, String> {
        let entry = |(id, receipt): (usize, &&str)| {
            DeleteMessageBatchRequestEntry::builder().id(id.to_string()).receipt_handle(*receipt).build()
        };
        let entries = receipts.iter().enumerate().map(entry).collect::<Result<_, _>>().unwrap();
        let reply =
            self.client.delete_message_batch().queue_url(&self.url).set_entries(Some(entries)).send().await;
        let reply = reply.map_err(|error| error.code().unwrap().to_owned())?;
        assert_eq!(reply.successful.len() + reply.failed.len(), receipts.len());
        Ok(reply.failed.into_iter().map(|entry| (entry.id, entry.code)).collect())
    }
}

fn receive_count(message: &Message) -> &str {
    &message.attributes().unwrap()[&System::ApproximateReceiveCount]
}

async fn a_message_arrives_whole_with_the_attributes_asked_for(client: Client) {
    let queue = Queue::create(&client, "", &[]).await;
    let value = MessageAttributeValue::builder;
    let attributes = HashMap::from([
        ("price".to_owned(), value().data_type("Number.float").string_value("1.5").build().unwrap()),
        ("blob".to_owned(), value().data_type("Binary").binary_value(Blob::new([0, 255])).build().unwrap()),
    ]);
    let request = client.send_message().queue_url(&queue.url).message_body("\"é\"\t🦀\r\n");
    let sent = request.set_message_attributes(Some(attributes.clone())).send().await.unwrap();

    let message = queue.receive(1, 1).await.remove(0);
    assert_eq!((message.message_id(), message.body()), (sent.message_id(), Some("\"é\"\t🦀\r\n")));
    assert_eq!(
        (message.md5_of_body(), message.message_attributes()),
        (sent.md5_of_message_body(), Some(&attributes))
    );
    assert_eq!(message.attributes().unwrap().len(), 1);
}

async fn a_long_poll_waits_and_returns_at_the_first_message(client: Client) {
    let queue = Queue::create(&client, "", &[]).await;
    let began = Instant::now();
    assert!(queue.receive(10, 1).await.is_empty() && began.elapsed() >= millis(950));

    let later = async {
        sleep(millis(200)).await;
        queue.send("a").await;
    };
    assert_eq!(tokio::join!(queue.receive(10, 20), later).0.len(), 1);
    assert!(began.elapsed() < millis(20_000));
}

async fn a_message_is_hidden_until_its_timeout_and_counts_its_receives(client: Client) {
    let queue = Queue::create(&client, "", &[("VisibilityTimeout", "3")]).await;
    queue.send("a").await;
    let first = queue.receive(1, 1).await.remove(0);
    assert!(queue.bodies(1).await.is_empty());
    let second = queue.receive(1, 20).await.remove(0);
    assert_eq!((receive_count(&first), receive_count(&second)), ("1", "2"));
    assert!(first.message_id == second.message_id && first.receipt_handle != second.receipt_handle);
}

async fn visibility_can_be_extended_and_given_up(client: Client) {
    let queue = Queue::create(&client, "", &[("VisibilityTimeout", "2")]).await;
    queue.send("a").await;
    let message = queue.receive(1, 1).await.remove(0);
    queue.hide(&message, 60).await;
    assert!(queue.receive(1, 4).await.is_empty());
    queue.hide(&message, 0).await;
    assert_eq!(queue.bodies(1).await, ["a"]);
}

async fn an_old_receipt_still_deletes_on_a_standard_queue(client: Client) {
    let queue = Queue::create(&client, "", &[]).await;
    queue.send("a").await;
    let old = queue.receive(1, 1).await.remove(0);
    queue.hide(&old, 0).await;
    assert_eq!(queue.bodies(1).await, ["a"]);
    for _ in 0..2 {
        assert_eq!(queue.delete(&[old.receipt_handle().unwrap()]).await, Ok(vec![]));
    }
    assert_eq!(queue.attributes().await[&QueueAttributeName::ApproximateNumberOfMessagesNotVisible], "0");
}

async fn an_expired_receipt_is_refused_on_a_fifo_queue(client: Client) {
    let queue = Queue::create(&client, ".fifo", &[("VisibilityTimeout", "1")]).await;
    queue.send("a").await;
    let message = queue.receive(1, 1).await.remove(0);
    sleep(millis(2500)).await;
    let failed = queue.delete(&[message.receipt_handle().unwrap()]).await.unwrap();
    // LocalStack adds `Exception` to the code.
    assert!(failed[0].1.starts_with("InvalidParameterValue"), "{failed:?}");
}

async fn a_batch_reports_each_entry(client: Client) {
    let queue = Queue::create(&client, "", &[]).await;
    queue.send("a").await;
    let message = queue.receive(1, 1).await.remove(0);
    let failed = queue.delete(&[message.receipt_handle().unwrap(), "nonsense"]).await.unwrap();
    assert_eq!(failed, [("1".into(), "ReceiptHandleIsInvalid".into())]);
}

async fn a_batch_has_one_to_ten_entries(client: Client) {
    let queue = Queue::create(&client, "", &[]).await;
    assert_eq!(queue.delete(&[]).await.unwrap_err(), "AWS.SimpleQueueService.EmptyBatchRequest");
    assert_eq!(
        queue.delete(&["r"; 11]).await.unwrap_err(),
        "AWS.SimpleQueueService.TooManyEntriesInBatchRequest"
    );
}

async fn the_redrive_policy_moves_a_message_after_its_last_receive(client: Client) {
    let dead = Queue::create(&client, "", &[]).await;
    let arn = &dead.attributes().await[&QueueAttributeName::QueueArn];
    let policy = serde_json::json!({ "deadLetterTargetArn": arn, "maxReceiveCount": "2" }).to_string();
    let queue = Queue::create(&client, "", &[("RedrivePolicy", &policy)]).await;
    queue.send("a").await;
    for _ in 0..2 {
        queue.hide(&queue.receive(1, 1).await[0], 0).await;
    }
    assert!(queue.bodies(1).await.is_empty());
    assert_eq!(dead.bodies(1).await, ["a"]);
}

async fn a_fifo_group_is_locked_while_a_message_is_in_flight(client: Client) {
    let queue = Queue::create(&client, ".fifo", &[]).await;
    for body in ["a1", "a2", "a3", "b1"] {
        queue.send(body).await;
    }
    let head = queue.receive(1, 1).await.remove(0);
    assert_eq!((head.body(), queue.bodies(10).await), (Some("a1"), vec!["b1".to_owned()]));
    queue.delete(&[head.receipt_handle().unwrap()]).await.unwrap();
    assert_eq!(queue.bodies(10).await, ["a2", "a3"]);
}

async fn a_fifo_queue_drops_a_repeated_send(client: Client) {
    let queue = Queue::create(&client, ".fifo", &[]).await;
    for body in ["a1", "a1", "a2"] {
        queue.send(body).await;
    }
    assert_eq!(queue.bodies(10).await, ["a1", "a2"]);
}

async fn a_message_over_the_queues_size_is_refused(client: Client) {
    let queue = Queue::create(&client, "", &[("MaximumMessageSize", "1024")]).await;
    queue.send(&"x".repeat(1024)).await;
    let error =
        client.send_message().queue_url(&queue.url).message_body("x".repeat(1025)).send().await.unwrap_err();
    assert_eq!(error.code(), Some("InvalidParameterValue"));
}

async fn a_missing_queue_has_its_own_error(client: Client) {
    let error = client.get_queue_url().queue_name("absent").send().await.unwrap_err();
    assert_eq!(error.code(), Some("AWS.SimpleQueueService.NonExistentQueue"));
}
