//! Filling a queue of RabbitMQ, and the loop that people write on lapin.

use futures_util::StreamExt;
use lapin::options::QueueDeclareOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection};

use super::{BrokerLoad, PREFETCH, QueueKind};

async fn connect(load: BrokerLoad) -> (Connection, Channel) {
    let connection = Connection::connect(&load.url(), Default::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    (connection, channel)
}

pub async fn fill(load: BrokerLoad) {
    let (connection, channel) = connect(load).await;
    let mut arguments = FieldTable::default();
    let kind = if load.kind == QueueKind::Quorum { "quorum" } else { "classic" };
    arguments.insert("x-queue-type".into(), AMQPValue::LongString(kind.into()));
    let durable = QueueDeclareOptions { durable: true, ..Default::default() };
    channel.queue_declare(load.queue().into(), durable, arguments).await.unwrap();
    channel.confirm_select(Default::default()).await.unwrap();
    let mut confirms = Vec::new();
    for body in load.bodies() {
        let persistent = BasicProperties::default().with_delivery_mode(2);
        let publish = channel.basic_publish(
            "".into(),
            load.queue().into(),
            Default::default(),
            body.as_bytes(),
            persistent,
        );
        confirms.push(publish.await.unwrap());
    }
    for confirm in confirms {
        assert!(confirm.await.unwrap().is_ack());
    }
    connection.close(200, "".into()).await.unwrap();
}

/// Acknowledges each message as it finishes.
pub async fn hand_written(load: BrokerLoad) {
    let (_connection, channel) = connect(load).await;
    channel.basic_qos(PREFETCH, Default::default()).await.unwrap();
    let consume =
        channel.basic_consume(load.queue().into(), "".into(), Default::default(), Default::default());
    let deliveries = consume.await.unwrap().map(Result::unwrap);
    let handled = load.handle_each(deliveries, |delivery| &delivery.data);
    handled
        .for_each_concurrent(None, async |delivery| assert!(delivery.ack(Default::default()).await.unwrap()))
        .await;
}
