//! The settings that every source with shards has, and their checks.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::{StartingPosition, WindowScope};
use crate::config::check::{FIFTEEN_MINUTES, SECOND, parses, plain_name, refuse, whole_seconds, within};
use crate::config::{Backoff, Checked, OnExhausted, SharedSettings, SourceDefaults, TableReader, settings};
use crate::dead_letter::Destination;
use crate::record::Error;

const LONGEST_RETENTION: Duration = Duration::from_hours(365 * 24);
/// Much longer, and a shard that waits for its next read would be reported as behind.
const POLL_INTERVALS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(20);
const TABLE_NAME_LENGTHS: RangeInclusive<usize> = 3..=255;

pub(super) const FUNCTION_NEEDS_SHARDS: &str = "a Lambda function's window event names one shard, so its windows \
    cannot span the stream; remove `window_scope`, or use a Rust handler";

pub(crate) const DEFAULTS: SourceDefaults = SourceDefaults {
    batch_size: 100,
    // A failed record holds up its key, so a stream retries sooner than a queue.
    backoff: Backoff { initial: SECOND, max: Duration::from_mins(1) },
    ..SourceDefaults::USUAL
};

settings! {
    struct ShardedSettings {}

    keys, with builder methods in sharded_methods! {
        /// The application's name. Workers that share it share the shards and the checkpoints.
        consumer: Option<String> = None,
            fn(name: impl Into<String>) => Some(name.into()),
            check plain_name(1..=128);

        /// Where to begin, the first time that this consumer reads this stream.
        starting_position: Option<StartingPosition> = None,
            fn(position: StartingPosition) => Some(position),
            check kcl_table_name;

        /// The DynamoDB table for leases and checkpoints, created if missing. `pollwright-leases` by default.
        lease_table: String = "pollwright-leases".into(),
            fn(table: impl Into<String>) => table.into(),
            check plain_name(TABLE_NAME_LENGTHS);

        /// The least time between reads of a shard that has no backlog. 500 ms by default, from 100 ms to 20 s.
        /// The service's limits on reads still apply.
        poll_interval: Option<Duration> = None,
            fn(interval: Duration) => Some(interval),
            check within(POLL_INTERVALS);

        /// A batch handler's calls at once in one shard, each with its own keys. 1 by default, up to 100.
        parallelism: u32 = 1,
            fn(batches: u32) => batches,
            check within(1..=100);

        /// Whether a batch that fails whole is halved, to find the record at fault. On by default. With `false`,
        /// it is retried whole and then dead-lettered whole, so that halving repeats no side effect.
        bisect: bool = true,
            fn(on: bool) => on;

        /// Records older than this are dead-lettered instead of run. Needs [`dead_letter`](Self::dead_letter).
        max_record_age: Option<Duration> = None,
            fn(age: Duration) => Some(age),
            check within(SECOND..=LONGEST_RETENTION);

        /// Groups records into windows of this length, for a [`windowed`](crate::windowed) handler.
        tumbling_window: Option<Duration> = None,
            fn(length: Duration) => Some(length),
            check within(SECOND..=FIFTEEN_MINUTES),
            check whole_seconds;

        /// Whether a [`tumbling_window`](Self::tumbling_window) spans one shard, which is the default, or the stream.
        window_scope: Option<WindowScope> = None,
            fn(scope: WindowScope) => Some(scope),
            read read_window_scope;
    }
}

/// These keys, and then a source's own. `N` is how many there are in all.
pub(crate) const fn keys_with<const N: usize>(own: &[&'static str]) -> [&'static str; N] {
    let mut keys = [""; N];
    let (shared, rest) = keys.split_at_mut(ShardedSettings::KEYS.len());
    shared.copy_from_slice(ShardedSettings::KEYS);
    rest.copy_from_slice(own);
    keys
}

/// A query runs once a window, over the whole stream.
fn read_window_scope(
    table: &mut TableReader<'_>,
    key: &'static str,
    scope: &mut Option<WindowScope>,
) -> Result<(), Error> {
    if table.has("sql") && table.has("tumbling_window") {
        *scope = Some(WindowScope::Stream);
    }
    table.set(key, scope)
}

fn kcl_table_name(key: &'static str, position: &Option<StartingPosition>) -> Checked {
    match position {
        Some(StartingPosition::Kcl(table)) => plain_name(key, table, TABLE_NAME_LENGTHS),
        _ => Ok(()),
    }
}

impl ShardedSettings {
    /// `noun` is what the mapping reads, such as "stream".
    pub fn validate(&self, shared: &SharedSettings, noun: &str) -> Checked {
        parses::<Destination>("dead_letter", &shared.dead_letter)?;
        self.check_keys()?;
        if self.consumer.is_none() {
            let message = format!("a {noun} needs a `consumer`; add one, with this application's name");
            return refuse("consumer", message);
        }
        let Some(position) = &self.starting_position else {
            let message = format!(
                "a {noun} needs a `starting_position`; add \"trim_horizon\", \"latest\" or a timestamp"
            );
            return refuse("starting_position", message);
        };
        if self.tumbling_window.is_some() && self.parallelism > 1 {
            return refuse("parallelism", "`tumbling_window` needs `parallelism = 1`; remove one of the two");
        }
        if matches!(position, StartingPosition::Kcl(table) if *table == self.lease_table) {
            return refuse("lease_table", "the KCL's table is only read; name another `lease_table`");
        }
        if shared.max_attempts.is_some() && shared.dead_letter.is_none() {
            return refuse(
                "max_attempts",
                "`max_attempts` needs somewhere to dead-letter; set `dead_letter`",
            );
        }
        if self.max_record_age.is_some() && shared.dead_letter.is_none() {
            let message = "`max_record_age` needs somewhere to dead-letter; set `dead_letter`";
            return refuse("max_record_age", message);
        }
        if self.max_record_age.is_some() && shared.on_exhausted == OnExhausted::Hold {
            let message = "`on_exhausted = \"hold\"` lets no record leave its place, however old; remove one of the two";
            return refuse("max_record_age", message);
        }
        self.validate_window_scope(shared)
    }

    fn validate_window_scope(&self, shared: &SharedSettings) -> Checked {
        if shared.sql.is_some() && self.window_scope == Some(WindowScope::Shard) {
            return refuse("window_scope", "`sql` runs over the whole stream; remove `window_scope`");
        }
        if self.window_scope != Some(WindowScope::Stream) {
            return Ok(());
        }
        if self.stream_window().is_none() {
            let message = "`window_scope` needs a `tumbling_window`; set one, or remove `window_scope`";
            return refuse("window_scope", message);
        }
        // With `sql`, a command is only a transform.
        if shared.has_command() && shared.sql.is_none() {
            return refuse("window_scope", FUNCTION_NEEDS_SHARDS);
        }
        if self.max_record_age.is_some() {
            let message = "`max_record_age` could take records out of a whole stream's window when that is \
                replayed; remove `max_record_age`";
            return refuse("max_record_age", message);
        }
        Ok(())
    }

    /// The length of a window, if windows span the stream.
    pub fn stream_window(&self) -> Option<Duration> {
        self.tumbling_window.filter(|_| self.window_scope == Some(WindowScope::Stream))
    }

    /// `other` is of a mapping that may read the same stream.
    pub fn validate_beside(&self, other: &Self) -> Checked {
        if other.consumer == self.consumer && other.lease_table == self.lease_table {
            let message = "another mapping has this `consumer`, so each would get only some of the stream; \
                rename one, or if these are two streams, write the ARN of each";
            return refuse("consumer", message);
        }
        Ok(())
    }
}
