//! A worker with every example handler. Run it with `--config FILE`.

use std::process::ExitCode;
use std::sync::Arc;

use pollwright::Worker;
use pollwright_handlers::drill::Drill;
use pollwright_handlers::receipts::Receipts;

fn main() -> ExitCode {
    pollwright::main(async {
        let drill = Arc::new(Drill::from_env()?);
        let folder = std::env::var_os("RECEIPTS_FOLDER").unwrap_or_else(|| "receipts".into()).into();
        Ok(Worker::new()
            .register("drill", Arc::clone(&drill))
            .register_batch("drill_batch", drill)
            .register("receipts", Receipts { folder }))
    })
}
