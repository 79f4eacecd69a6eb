//! The same numbers in CloudWatch's embedded metric format, on standard output.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::stdio::{self, STDOUT};
use super::{Count, Timing, Vitals};

const PERIOD: Duration = Duration::from_secs(60);

/// Prints a line for each mapping each minute, and once more when it is dropped.
pub(crate) struct Emf {
    namespace: String,
    /// Each mapping, and its counts as last printed.
    mappings: Vec<(Vitals, [u64; Count::ALL.len()])>,
}

impl Emf {
    pub fn new(namespace: String, vitals: &[Vitals]) -> Self {
        Self {
            namespace,
            mappings: vitals.iter().map(|vitals| (vitals.clone(), Default::default())).collect(),
        }
    }

    pub async fn run(mut self) {
        loop {
            tokio::time::sleep(PERIOD).await;
            self.print();
        }
    }

    fn print(&mut self) {
        for (vitals, printed) in &mut self.mappings {
            let (meters, mut figures) = (vitals.journal().meters(), Vec::<(String, _, Value)>::new());
            for (&(count, _, name), printed) in Count::ALL.iter().zip(printed) {
                let total = meters.get(count);
                figures.push((name.into(), "Count", (total - std::mem::replace(printed, total)).into()));
            }
            figures.extend(
                vitals.read().gauges().map(|(_, name, unit, value)| (name.into(), unit, value.into())),
            );
            for (name, (mean, max)) in
                Timing::ALL.iter().filter_map(|&(timing, _, name)| Some((name, meters.take(timing)?)))
            {
                figures.extend([
                    (name.into(), "Seconds", mean.into()),
                    (format!("{name}Max"), "Seconds", max.into()),
                ]);
            }

            let metrics: Vec<Value> =
                figures.iter().map(|(name, unit, _)| json!({ "Name": name, "Unit": unit })).collect();
            // Each combination of dimensions is a billed metric, so there is only the one.
            let directive =
                json!({ "Namespace": self.namespace, "Dimensions": [["mapping"]], "Metrics": metrics });
            let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
            let mut line = json!({ "_aws": { "Timestamp": now_ms, "CloudWatchMetrics": [directive] }, "mapping": vitals.journal().mapping() });
            figures.into_iter().for_each(|(name, _, value)| line[name] = value);
            stdio::print(&STDOUT, format!("{line}\n"));
        }
    }
}

impl Drop for Emf {
    fn drop(&mut self) {
        self.print();
    }
}
