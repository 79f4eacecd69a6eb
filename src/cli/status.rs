//! `status`

use std::io::IsTerminal;
use std::time::Duration;

use serde_json::{Value, json};

use super::resources::{self, Config, LiveSource};
use super::{Outcome, Output, output};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    config: Config,
    /// Show it again every five seconds
    #[arg(long)]
    watch: bool,
}

pub(super) async fn run(arguments: &Arguments, out: Output) -> Outcome {
    let (mappings, mut clients) = (arguments.config.read()?.1, resources::clients().await);
    loop {
        let (mut rows, mut all_shards) = (Vec::new(), Vec::new());
        for mapping in &mappings {
            let live = resources::find(&mut clients, mapping).await?;
            let mut row = json!({ "mapping": mapping.name(), "dead_letters": live.dead_letter_queue.map(|queue| queue.about.depth.iter().sum::<u64>()) });
            match live.source {
                LiveSource::Queue(queue) => {
                    [row["visible"], row["in_flight"], row["delayed"]] = queue.about.depth.map(Value::from)
                }
                LiveSource::Stream(consumer) => {
                    let shards = consumer.shards(mapping.name()).await?;
                    row["lag_s"] = shards.iter().filter_map(|shard| shard["lag_s"].as_u64()).max().into();
                    row["shards"] = shards.clone().into();
                    all_shards.extend(shards);
                }
            }
            rows.push(row);
        }
        if arguments.watch && !out.json && std::io::stdout().is_terminal() {
            output::print("\x1b[2J\x1b[H")?;
        }
        out.table(&["mapping", "visible", "in_flight", "delayed", "lag_s", "dead_letters"], &rows)?;
        if !out.json && !all_shards.is_empty() {
            output::print("")?;
            out.table(&["mapping", "shard", "state", "owner", "lag_s"], &all_shards)?;
        }
        if !arguments.watch {
            return Ok(true);
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}
