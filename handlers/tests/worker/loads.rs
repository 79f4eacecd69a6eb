//! Bad work beside good work, on whole workers in LocalStack.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::queues::Queue;

async fn send_all(queue: &Queue, prefix: &str, count: usize, orders: Value) {
    for number in 0..count {
        let mut body = orders.clone();
        body["id"] = format!("{prefix}{number}").into();
        queue.send(body).await;
    }
}

async fn dead_ids(queue: &Queue) -> BTreeSet<String> {
    let mut ids = BTreeSet::new();
    loop {
        let letters = queue.take_from(&queue.dead_url).await;
        if letters.is_empty() {
            return ids;
        }
        let bodies =
            letters.iter().map(|letter| serde_json::from_str::<Value>(letter.body().unwrap()).unwrap());
        ids.extend(bodies.map(|body| body["id"].as_str().unwrap().to_owned()));
    }
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn good_messages_pass_a_run_of_bad_ones_and_a_tenant_that_is_down() {
    let queue = Queue::create("").await;
    send_all(&queue, "bad", 50, json!({ "fail_times": 9999 })).await;
    send_all(&queue, "down", 50, json!({ "unavailable": true })).await;
    send_all(&queue, "good", 100, json!({})).await;
    let site = queue.site("drill", "max_attempts = 3");
    let worker = site.start();
    site.until_events("ok", 100).await;
    site.until(async || site.log().matches("\"dead-lettered\"").count() >= 50).await;
    worker.terminate().await;
    assert_eq!(dead_ids(&queue).await, (0..50).map(|number| format!("bad{number}")).collect());
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn a_message_that_aborts_the_process_is_dead_lettered_and_its_neighbours_are_handled() {
    let queue = Queue::create_with_backstop().await;
    queue.send(json!({ "id": "killer", "sleep_ms": 100, "abort": true })).await;
    send_all(&queue, "good", 3, json!({ "sleep_ms": 500 })).await;
    let site = queue.site("drill", "max_attempts = 1\nvisibility_timeout = '3s'");
    let is_done =
        async || site.ids("ok").into_iter().collect::<BTreeSet<_>>().len() == 3 && queue.is_empty().await;
    for crashes in 0.. {
        // About ten, and more if a dead worker's poll swallows the receive at which it would be blamed.
        assert!(crashes < 40, "the worker is still crashing");
        let mut worker = site.start();
        tokio::select! {
            _ = worker.0.wait() => {}
            () = site.until(is_done) => break,
        }
    }
    assert_eq!(dead_ids(&queue).await, ["killer".to_owned()].into());
}
