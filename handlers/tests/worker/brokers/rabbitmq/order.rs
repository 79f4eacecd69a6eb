//! Queues with a single active consumer.

use pollwright::{Binary, RabbitMq, Record};
use serde_json::json;

use super::queue::each_kind;
use super::{Calls, later, number};
use crate::proxy::{Mode, Proxy};

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn order_holds_on_default_settings_through_failures_and_deploys_with_a_standby() {
    each_kind(json!({ "x-single-active-consumer": true }), async |queue| {
        queue.send_numbers(0..200).await;
        let (calls, handled) = (Calls::default(), Calls::default());
        let start = async || {
            let handled = handled.clone();
            let behaviour = move |record: &Record<Binary>| {
                if number(record) % 9 == 4 && record.attempt() == 1 {
                    return (1, later(0.02));
                }
                handled.0.lock().push(record.clone());
                (10, Ok(()))
            };
            calls.start(queue.mapping(), behaviour).await
        };
        let mut active = start().await;
        for deploy in 1..=3 {
            handled.until(50 * deploy - 30).await;
            let standby = start().await;
            handled.until(50 * deploy).await;
            std::mem::replace(&mut active, standby).shutdown().await.unwrap();
        }
        handled.until(200).await;
        active.shutdown().await.unwrap();
        assert_eq!(handled.numbers(), (0..200).collect::<Vec<_>>(), "{} on {}", queue.name, queue.url);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
async fn no_message_is_passed_over_when_connections_are_cut() {
    each_kind(json!({ "x-single-active-consumer": true }), async |queue| {
        queue.send_numbers(0..200).await;
        let (login, address) = queue.url.split_once('@').unwrap();
        let (proxy, calls) = (Proxy::start(address).await, Calls::default());
        let mapping = RabbitMq::new(format!("{login}@{}", proxy.address()), &queue.name);
        let _workers = [
            calls.start(mapping.clone(), |_| (10, Ok(()))).await,
            calls.start(mapping, |_| (10, Ok(()))).await,
        ];
        for cut in 1..=3 {
            calls.until(50 * cut).await;
            proxy.set(Mode::Forward);
        }
        super::until(async || calls.numbers().contains(&199)).await;
        // A cut may repeat the last few, from the first that was not acknowledged.
        let numbers = calls.numbers();
        assert!(
            numbers.windows(2).all(|pair| pair[1] <= pair[0] + 1),
            "{} on {}: {numbers:?}",
            queue.name,
            queue.url
        );
    })
    .await;
}
