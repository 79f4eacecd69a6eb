//! All that a seed fixes before the run: the source, its records, and each worker's settings.

use std::time::Duration;

use fastrand::Rng;

/// The workers that a run may start, one after another. Up to five are up at once.
const WORKERS: usize = 60;

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Standard,
    Fifo,
    Stream,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Climate {
    /// Only deploys, scaling and resharding, which must repeat nothing.
    Fair,
    /// Single calls go wrong too.
    Showers,
    /// There are also outages, and workers are killed, frozen and cut off.
    Storms,
}

/// Where a record goes that keeps failing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Nowhere,
    Hold,
    DeadLetter { max_attempts: u32 },
    RedrivePolicy { max_receives: u32, is_native: bool },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Success,
    Retry,
    RetryAfter,
    Reject,
    Unavailable,
    Panic,
    /// It never ends, and has to be timed out.
    Hang,
}

#[derive(Debug)]
pub struct RecordPlan {
    pub key: Option<String>,
    pub is_filtered_out: bool,
    pub takes: Duration,
    /// How its first runs end, and how many they are.
    pub failure: (Outcome, usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Single,
    /// A batch, with an outcome for each record.
    Itemised,
    /// A batch that fails whole at its first failure.
    AllOrNothing,
}

#[derive(Debug)]
pub struct WorkerPlan {
    pub style: Style,
    pub concurrency: usize,
    pub batch_size: usize,
    pub batching_window: Duration,
    pub handler_timeout: Duration,
    pub backoff: Duration,
    pub rate_limit: Option<u32>,
    pub breaker: bool,
    pub grace: Duration,
    pub parallelism: u32,
    pub fan_out: bool,
}

#[derive(Debug)]
pub struct Scenario {
    pub seed: u64,
    pub kind: Kind,
    pub climate: Climate,
    pub exit: Exit,
    pub visibility: Duration,
    pub shards: usize,
    pub max_record_age: Option<Duration>,
    /// The longest that a request or a reply is on its way, faults aside.
    pub latency: Duration,
    pub body_size: usize,
    pub max_buffer: usize,
    pub most_workers: usize,
    /// How many records wait at the start.
    pub backlog: usize,
    pub records: Vec<RecordPlan>,
    pub workers: Vec<WorkerPlan>,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed).fork();
        let kind = [Kind::Standard, Kind::Fifo, Kind::Stream][seed as usize % 3];
        let exit = match rng.u8(..8) {
            0 => Exit::Nowhere,
            1 if kind != Kind::Standard => Exit::Hold,
            2..=5 if kind != Kind::Stream => {
                Exit::RedrivePolicy { max_receives: rng.u32(3..10), is_native: rng.u8(..4) == 0 }
            }
            _ => Exit::DeadLetter { max_attempts: rng.u32(1..6) },
        };
        let can_expire = kind == Kind::Stream && matches!(exit, Exit::DeadLetter { .. });
        // Some backlogs are several times the memory that a worker may use.
        let (body_size, max_buffer) = if rng.u8(..10) == 0 { (32 << 10, 1 << 20) } else { (64, 128 << 20) };
        let (count, keys, trouble) = (rng.usize(30..160), rng.usize(1..16), one_of(rng, &[0, 5, 10, 25]));
        Self {
            seed,
            kind,
            climate: one_of(rng, &[Climate::Fair, Climate::Showers, Climate::Storms, Climate::Storms]),
            exit,
            visibility: secs(one_of(rng, &[2, 5, 12, 30, 30, 60])),
            shards: rng.usize(1..5),
            max_record_age: (can_expire && rng.u8(..6) == 0).then(|| secs(rng.u64(5..60))),
            latency: millis(one_of(rng, &[1, 10, 60])),
            body_size,
            max_buffer,
            most_workers: rng.usize(1..=5),
            backlog: rng.usize(..count),
            records: (0..count).map(|_| RecordPlan::new(rng, kind, keys, trouble)).collect(),
            workers: (0..WORKERS).map(|_| WorkerPlan::new(rng)).collect(),
        }
    }

    pub fn body(&self, record: usize) -> String {
        let wanted = !self.records[record].is_filtered_out;
        format!(r#"{{"record":{record},"wanted":{wanted},"padding":"{}"}}"#, "x".repeat(self.body_size))
    }
}

impl RecordPlan {
    /// `trouble` is the percentage of records that fail.
    fn new(rng: &mut Rng, kind: Kind, keys: usize, trouble: u8) -> Self {
        let has_key = kind == Kind::Fifo || (kind == Kind::Stream && rng.u8(..20) > 0);
        let failure = match rng.u8(..16) {
            0 => (Outcome::Retry, usize::MAX),
            1..=3 => (Outcome::Reject, usize::MAX),
            4 | 5 => (Outcome::Panic, rng.usize(1..3)),
            6 => (Outcome::Hang, 1),
            7 | 8 => (Outcome::RetryAfter, 1),
            _ => (Outcome::Retry, rng.usize(1..4)),
        };
        Self {
            key: has_key.then(|| format!("key-{}", rng.usize(..keys))),
            is_filtered_out: rng.u8(..15) == 0,
            takes: if rng.u8(..50) == 0 { secs(rng.u64(..35)) } else { millis(rng.u64(..300)) },
            failure: if rng.u8(..100) < trouble { failure } else { (Outcome::Success, 0) },
        }
    }
}

impl WorkerPlan {
    fn new(rng: &mut Rng) -> Self {
        let style = one_of(rng, &[Style::Single, Style::Single, Style::Itemised, Style::AllOrNothing]);
        let batched = style != Style::Single;
        Self {
            style,
            concurrency: one_of(rng, &[1, 2, 5, 10, 50]),
            batch_size: if batched { one_of(rng, &[1, 3, 10, 40]) } else { 1 },
            batching_window: millis(if batched { one_of(rng, &[0, 0, 500, 4000]) } else { 0 }),
            handler_timeout: secs(rng.u64(36..60)),
            backoff: millis(one_of(rng, &[50, 1000, 4000])),
            rate_limit: (rng.u8(..8) == 0).then(|| rng.u32(2..30)),
            breaker: rng.u8(..4) > 0,
            grace: secs(one_of(rng, &[5, 25, 25, 90])),
            parallelism: if batched { rng.u32(1..4) } else { 1 },
            fan_out: rng.u8(..4) == 0,
        }
    }
}
