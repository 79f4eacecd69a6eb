//! A test's own queue. Each operation has a connection of its own, so the server may restart between them.

use std::ops::Range;

use lapin::message::Delivery;
use lapin::options::{BasicGetOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection};
use pollwright::RabbitMq;
use serde_json::{Value, json};

use super::until;
use crate::brokers::{Product, Server, TestQueue};
use crate::support::unique;

pub const CLASSIC: &str = "classic";
pub const QUORUM: &str = "quorum";

pub struct AmqpQueue {
    pub name: String,
    pub url: String,
    arguments: FieldTable,
}

pub fn table(fields: &Value) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in fields.as_object().unwrap() {
        let value = match value {
            Value::Bool(switch) => AMQPValue::Boolean(*switch),
            Value::String(text) => AMQPValue::LongString(text.as_str().into()),
            number => AMQPValue::LongLongInt(number.as_i64().unwrap()),
        };
        table.insert(name.as_str().into(), value);
    }
    table
}

/// Runs a test on a classic and a quorum queue of both versions, all at once.
pub async fn each_kind(arguments: Value, test: impl AsyncFn(AmqpQueue)) {
    let run = async |product, kind| {
        test(AmqpQueue::declare(&Server::shared(product), kind, &arguments).await).await
    };
    tokio::join!(
        run(Product::RabbitMq, CLASSIC),
        run(Product::RabbitMq, QUORUM),
        run(Product::RabbitMq3, CLASSIC),
        run(Product::RabbitMq3, QUORUM),
    );
}

impl AmqpQueue {
    pub async fn declare(server: &Server, kind: &str, arguments: &Value) -> Self {
        let mut arguments = table(arguments);
        arguments.insert("x-queue-type".into(), AMQPValue::LongString(kind.into()));
        let queue = Self { name: unique(kind), url: server.url(), arguments };
        queue.declare_again().await;
        queue
    }

    /// A plain queue on the same server.
    pub async fn sibling(&self) -> Self {
        let queue = Self { name: unique("letters"), url: self.url.clone(), arguments: FieldTable::default() };
        queue.declare_again().await;
        queue
    }

    pub fn mapping(&self) -> RabbitMq {
        RabbitMq::new(&self.url, &self.name)
    }

    pub async fn on_channel<T>(&self, work: impl AsyncFnOnce(&Channel) -> T) -> T {
        let connection = Connection::connect(&self.url, Default::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        let result = work(&channel).await;
        connection.close(200, "".into()).await.unwrap();
        result
    }

    /// Returns how many messages are ready.
    pub async fn declare_again(&self) -> u32 {
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        let declare = async |channel: &Channel| {
            channel.queue_declare(self.name.as_str().into(), options, self.arguments.clone()).await
        };
        self.on_channel(declare).await.unwrap().message_count()
    }

    pub async fn until_ready(&self, messages: u32) {
        until(async || self.declare_again().await == messages).await;
    }

    pub async fn delete(&self) {
        let delete = async |channel: &Channel| {
            channel.queue_delete(self.name.as_str().into(), Default::default()).await
        };
        self.on_channel(delete).await.unwrap();
    }

    pub async fn publish(&self, messages: impl IntoIterator<Item = (Vec<u8>, BasicProperties)>) {
        self.on_channel(async |channel| {
            channel.confirm_select(Default::default()).await.unwrap();
            let mut confirms = Vec::new();
            for (body, properties) in messages {
                let (queue, options) = (self.name.as_str().into(), BasicPublishOptions::default());
                confirms
                    .push(channel.basic_publish("".into(), queue, options, &body, properties).await.unwrap());
            }
            for confirm in confirms {
                assert!(confirm.await.unwrap().is_ack());
            }
        })
        .await;
    }

    pub async fn send_bodies(&self, bodies: impl Iterator<Item = String>) {
        self.publish(bodies.map(|body| (body.into(), BasicProperties::default().with_delivery_mode(2))))
            .await;
    }

    pub async fn send_numbers(&self, numbers: Range<u32>) {
        self.send_bodies(numbers.map(|number| number.to_string())).await;
    }

    pub async fn take(&self) -> Vec<Delivery> {
        self.on_channel(async |channel| {
            let mut taken = Vec::new();
            let options = BasicGetOptions { no_ack: true };
            while let Some(message) = channel.basic_get(self.name.as_str().into(), options).await.unwrap() {
                taken.push(message.delivery);
            }
            taken
        })
        .await
    }
}

impl TestQueue for AmqpQueue {
    const PRODUCT: Product = Product::RabbitMq;

    async fn create(server: &Server) -> Self {
        Self::declare(server, QUORUM, &json!({})).await
    }

    fn name(&self) -> &str {
        &self.name
    }

    async fn send(&self, bodies: &[String]) {
        self.send_bodies(bodies.iter().cloned()).await;
    }

    async fn take_all(&self) -> Vec<Vec<u8>> {
        self.take().await.into_iter().map(|delivery| delivery.data).collect()
    }
}
