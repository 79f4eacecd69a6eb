//! Three workers with traffic and a stuck key, and `pollwright ui` to watch and steer them: `cargo demo-ui`.

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use pollwright::sim::{NewMessage, Sim};
use pollwright::{Failure, Record, Sources, Text, Worker};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;
use tokio::time::sleep;

const FOLDER: &str = env!("CARGO_MANIFEST_DIR");
const TICK: Duration = Duration::from_millis(200);
/// The simulator keeps all that it is sent, so the traffic ends after an hour.
const TICKS: u32 = 18_000;

#[derive(Deserialize)]
struct Order {
    item: String,
    quantity: u32,
}

#[derive(Deserialize)]
struct Payment {
    currency: String,
}

async fn work(milliseconds: std::ops::Range<u64>) {
    sleep(Duration::from_millis(fastrand::u64(milliseconds))).await;
}

async fn ship(order: Record<Order>) -> Result<(), Failure> {
    work(80..400).await;
    match &order.body {
        Order { quantity: 0, .. } => Err(Failure::reject("nobody can ship nothing")),
        Order { item, .. } if item == "unicorn" => Err(Failure::reject("the warehouse has no such item")),
        _ if fastrand::u8(..25) == 0 => Err("the courier did not answer".into()),
        _ => Ok(()),
    }
}

async fn charge(payment: Record<Payment>) -> Result<(), Failure> {
    work(150..600).await;
    match &*payment.body.currency {
        "EUR" => Ok(()),
        other => Err(format!("the bank has no rate for {other}").into()),
    }
}

async fn track(_: Record<Text>) -> Result<(), Failure> {
    work(5..40).await;
    Ok(())
}

async fn send_traffic(sim: &Sim) {
    let [orders, payments] = ["orders", "payments.fifo"].map(|name| sim.queue(name));
    let scans = sim.stream("scans", 4);
    for tick in 0..TICKS {
        let busy = 3.0 + 2.0 * (f64::from(tick) / 40.0).sin();
        for number in 0..busy.round() as u32 {
            let id = 10 * tick + number;
            let item = if id % 970 == 20 { "unicorn" } else { "teapot" };
            orders.send_json(&json!({ "id": id, "item": item, "quantity": u32::from(id % 610 != 10) }));
            scans.put(&*format!("parcel-{}", fastrand::u16(..)), "at the depot");
        }
        // The eighth payment can never pass, and holds up the rest of its customer's.
        let currency = if tick == 7 { "XDR" } else { "EUR" };
        let payment = NewMessage::new(json!({ "cents": 100 + tick, "currency": currency }).to_string());
        payments.send(payment.group(format!("customer-{}", tick % 60)).deduplication_id(tick.to_string()));
        sleep(TICK).await;
    }
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    if let Some(code) = pollwright::run_subcommand(&Sources::new()) {
        return Ok(code);
    }
    tokio::runtime::Runtime::new()?.block_on(run())?;
    Ok(ExitCode::SUCCESS)
}

async fn run() -> Result<(), Box<dyn Error>> {
    let sim = Sim::new();
    let _ = sim.queue("orders").with_redrive(100);
    let _ = sim.queue("payments.fifo").with_redrive(100);
    sim.queue("scans-dlq");
    sim.stream("scans", 4);
    let mut workers = Vec::new();
    for _ in 0..3 {
        let worker = Worker::new().register("ship", ship).register("charge", charge).register("track", track);
        workers.push(sim.start(worker.settings_file(format!("{FOLDER}/worker.toml"))).await?);
    }

    println!(
        "The payments of customer-7 are stuck, and count as blocked after a minute. Ctrl-C ends the demo."
    );
    // The page is this same program, as a command that is pointed at the simulator.
    let server = sim.serve().await?;
    let mut page = Command::new(std::env::current_exe()?);
    page.args(["ui", "--config", "worker.toml"]).current_dir(FOLDER).kill_on_drop(true).env_clear().envs([
        ("AWS_ENDPOINT_URL", &*server.endpoint_url()),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ACCESS_KEY_ID", "demo"),
        ("AWS_SECRET_ACCESS_KEY", "demo"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        // The user's own profile may name an endpoint or a role.
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ]);
    let mut page = page.spawn()?;
    tokio::spawn(async move { send_traffic(&sim).await });
    let ended = page.wait().await?;
    if ended.success() { Ok(()) } else { Err(format!("the page has stopped: {ended}").into()) }
}
