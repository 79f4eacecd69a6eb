use std::process::ExitCode;

use pollwright::{Failure, Record, Worker};

#[derive(serde::Deserialize)]
struct Order {
    id: String,
    quantity: u32,
}

/// `Ok` settles the record. `?` on any error retries it, and a reject dead-letters it at once.
async fn ship(order: Record<Order>) -> Result<(), Failure> {
    if order.body.quantity == 0 {
        return Err(Failure::reject("the order is empty"));
    }
    tracing::info!(order = order.body.id, "shipped");
    Ok(())
}

fn worker() -> Worker {
    Worker::new().register("ship", ship)
}

fn main() -> ExitCode {
    pollwright::main(async { Ok(worker()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The real engine and the real settings, on a simulated AWS and a clock that skips every wait.
    #[tokio::test(start_paused = true)]
    async fn only_an_empty_order_is_dead_lettered() {
        let sim = pollwright::sim::Sim::new();
        let queue = sim.queue("__NAME__").with_redrive(100);
        queue.send(r#"{"id": "a", "quantity": 2}"#);
        queue.send(r#"{"id": "b", "quantity": 0}"#);

        let _worker = sim.start(worker().settings_file("worker.toml")).await.unwrap();
        queue.drained().await;

        let dead = queue.dead_letters();
        assert_eq!(dead.len(), 1);
        assert_eq!(dead[0].failure().unwrap().reason, "the order is empty");
    }
}
