//! The peak memory of a function's processes, where Linux tells it.

use std::fs::read_to_string;
use std::time::Duration;

use tokio::time::Instant;

/// A reading costs the worker about as much as the rest of a quick call, so such calls share one.
const READING_GAP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct PeakMemory(Option<(Instant, Option<u64>)>);

impl PeakMemory {
    pub fn mib(&mut self, process: u32) -> Option<u64> {
        self.0.take_if(|(read_at, _)| read_at.elapsed() >= READING_GAP);
        self.0.get_or_insert_with(|| (Instant::now(), peak_mib(process))).1
    }
}

/// Counts its descendants too, since a `bootstrap` script or `npx` runs the function as a child.
fn peak_mib(process: u32) -> Option<u64> {
    let mut pending = vec![process];
    let mut total_kib = None;
    while let Some(id) = pending.pop() {
        let status = read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
        let peak = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
        if let Some(kib) = peak.and_then(|kib| kib.parse::<u64>().ok()) {
            *total_kib.get_or_insert(0) += kib;
        }
        let children = read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap_or_default();
        pending.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
    }
    total_kib.map(|kib| kib.div_ceil(1024))
}
