//! Pollwright beside the loop that people write by hand: `cargo bench`, or `cargo bench -- drain`.
//!
//! This process serves the simulator on loopback, on one core. It starts itself again, on another, as
//! each consumer in turn, so both have the same profile and allocator. Linux only.

mod brokers;
mod commands;
mod consumers;
mod deliveries;
mod fleets;
mod own_source;
mod queues;
mod routed;
mod shapes;
mod sinks;
mod soak;
mod streams;
mod tables;
mod tls;
mod trial;

use std::process::ExitCode;

fn main() -> ExitCode {
    if let Some(consumer) = consumers::Consumer::from_env() {
        return consumer.run();
    }
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    trial::pin_endpoint();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    // It takes half an hour, so it runs only by name.
    if filter == "soak" {
        return if runtime.block_on(soak::soak()) { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let wanted = |name: &str| name.contains(&filter);
    runtime.block_on(async {
        if wanted("drain") {
            queues::drain().await;
        }
        if wanted("tls") {
            queues::tls().await;
        }
        if wanted("batch") {
            queues::batch().await;
        }
        if wanted("router") {
            queues::router().await;
        }
        if wanted("peer") {
            queues::peer().await;
        }
        if wanted("options") {
            queues::options().await;
        }
        if wanted("function") {
            queues::function().await;
        }
        if wanted("latency") {
            queues::latency().await;
        }
        if wanted("short") {
            queues::short().await;
        }
        if wanted("jump") {
            queues::jump().await;
        }
        if wanted("trickle") {
            queues::trickle().await;
        }
        if wanted("idle") {
            queues::idle().await;
        }
        if wanted("backlog") {
            queues::backlog().await;
        }
        if wanted("commands") {
            commands::commands().await;
        }
        if wanted("consumer") {
            own_source::consumer().await;
        }
        if wanted("shapes") {
            shapes::shapes().await;
        }
        // These install and start real brokers, so they run only by name.
        if filter == "rabbitmq" {
            brokers::rabbitmq().await;
        }
        if filter == "activemq" {
            brokers::activemq().await;
        }
        if wanted("shards") {
            streams::shards().await;
        }
        if wanted("wide") {
            streams::wide().await;
        }
        if wanted("fresh") {
            streams::fresh().await;
        }
        if wanted("sinks") {
            sinks::sinks().await;
        }
        if wanted("deliveries") {
            deliveries::deliveries().await;
        }
        if wanted("table") {
            tables::table().await;
        }
        if wanted("slow") {
            streams::slow_shards().await;
        }
    });
    for (name, scenario) in
        [("scaling", fleets::scaling as fn()), ("groups", fleets::groups), ("leases", fleets::leases)]
    {
        if wanted(name) {
            scenario();
        }
    }
    ExitCode::SUCCESS
}
