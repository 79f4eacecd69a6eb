//! Functions in any language: processes that are fed through the Lambda Runtime API.

mod instance;
mod runtime_api;

use std::pin::pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::function::{Context, Function, Invoke};
use crate::aws::retry_delay;
use crate::{BatchHandler, Binary, Error, Failure, Signals};
use instance::Instance;
pub(crate) use instance::guard;

/// A function that started once may fail to for a passing reason, but not this often in a row.
const START_TRIES: u32 = 3;

/// Starts one process now, to see that it can start. Further ones start as calls need them.
pub(crate) async fn start(
    name: &str,
    command: Vec<String>,
) -> Result<impl BatchHandler<Binary> + use<>, Error> {
    let name: String = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    let first = Instance::start(&name, &command).await.map_err(Error::Function)?;
    Ok(Function(Pool { name, command, idle: Mutex::new(vec![first]), losses: AtomicU32::new(0) }))
}

struct Pool {
    name: String,
    command: Vec<String>,
    idle: Mutex<Vec<Instance>>,
    /// Processes lost since one last answered.
    losses: AtomicU32,
}

/// Counts a lost process unless it is forgotten. A call that overruns is dropped, and this with it.
struct Loss<'a>(&'a AtomicU32);

impl Drop for Loss<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl Pool {
    async fn ready_instance(&self) -> Result<Instance, Failure> {
        // One may have ended while it was idle, which is no batch's fault.
        while let Some(mut instance) = { self.idle.lock().pop() } {
            if instance.wait_until_ready().await.is_ok() {
                return Ok(instance);
            }
        }
        let mut problem = String::new();
        for tries in 0..START_TRIES {
            let losses = self.losses.load(Relaxed) + tries;
            if losses > 0 {
                tokio::time::sleep(retry_delay(losses, Duration::from_secs(10), &mut fastrand::Rng::new()))
                    .await;
            }
            match Instance::start(&self.name, &self.command).await {
                Ok(instance) => return Ok(instance),
                Err(reason) => problem = reason,
            }
        }
        Err(Failure::fatal(problem))
    }
}

#[async_trait]
impl Invoke for Pool {
    async fn invoke(&self, event: Vec<u8>, source_arn: &str, signals: &Signals) -> Result<Bytes, Failure> {
        // As in Lambda, the time that a process takes to start is not the handler's.
        let mut starting = pin!(self.ready_instance());
        let mut instance = loop {
            let started = tokio::time::timeout(signals.timeout() / 4, &mut starting).await;
            signals.restart_clock();
            if let Ok(instance) = started {
                break instance?;
            }
        };
        let loss = Loss(&self.losses);
        let answer = instance.invoke(event, Context::new(&self.name, source_arn, signals)).await?;
        std::mem::forget(loss);
        self.losses.store(0, Relaxed);
        self.idle.lock().push(instance);
        Ok(answer?)
    }
}
