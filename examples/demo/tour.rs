//! Four orders and a stream of scans go through a real worker, against the simulator: `cargo demo`.

use std::time::Duration;

use pollwright::sim::{Operation, Sim};
use pollwright::{Failure, Queue, Record, StartingPosition, Stream, Text, Worker};
use serde::{Deserialize, Serialize};
use tracing::info;

#[derive(Serialize, Deserialize)]
struct Order {
    item: String,
    quantity: u32,
}

async fn ship(order: Record<Order>) -> Result<(), Failure> {
    let item = order.body.item.as_str();
    if order.body.quantity == 0 {
        return Err(Failure::reject("nobody can ship nothing"));
    }
    if item == "teapot" && order.attempt() == 1 {
        return Err("the courier did not answer".into());
    }
    if item == "piano" {
        info!("packing a piano takes 7 s, and the queue's visibility timeout is 2 s");
        tokio::time::sleep(Duration::from_secs(7)).await;
    }
    info!("shipped a {item}");
    Ok(())
}

async fn track(scan: Record<Text>) -> Result<(), Failure> {
    info!("the {} is {}", scan.ordering_key().unwrap_or("parcel"), scan.body.0);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), pollwright::Error> {
    let colours = std::io::IsTerminal::is_terminal(&std::io::stdout());
    tracing_subscriber::fmt().with_target(false).without_time().with_ansi(colours).init();
    let sim = Sim::new();
    let orders = sim.queue("orders").with_visibility_timeout(Duration::from_secs(2)).with_redrive(5);
    let queue = Queue::new("orders").backoff(Duration::from_secs(1), Duration::from_secs(10));
    let scans = sim.stream("scans", 1);
    let stream = Stream::new("scans").consumer("tracking").starting_position(StartingPosition::Latest);
    let worker = sim
        .start(
            Worker::new()
                .map(queue, ship)
                .map(stream.dead_letter("orders-dlq"), track)
                .shutdown_grace(Duration::from_secs(4)),
        )
        .await?;

    for (scene, item, quantity) in [
        ("A success: the message is deleted.", "book", 1),
        ("A retry: the message comes back after a backoff.", "teapot", 1),
        ("A slow job: the message stays hidden, and runs once.", "piano", 1),
        ("A dead letter: the message moves, with its reason.", "unicorn", 0),
    ] {
        println!("\n{scene}");
        let changes_before = sim.calls(Operation::ChangeVisibility);
        orders.send_json(&Order { item: item.into(), quantity });
        orders.drained().await;
        println!("      visibility changes: {}", sim.calls(Operation::ChangeVisibility) - changes_before);
    }
    for letter in orders.dead_letters() {
        let reason = letter.failure().map(|note| note.reason).unwrap_or_default();
        println!("      in orders-dlq: {} because {reason:?}\n", letter.body);
    }
    println!("A stream: each parcel's scans stay in order, while the shard splits under them.");
    for place in ["collected", "at the depot", "delivered"] {
        for parcel in ["book", "piano"] {
            scans.put(parcel, place);
        }
        if place == "collected" {
            scans.split(0);
        }
    }
    scans.drained("tracking").await;
    worker.shutdown().await
}
