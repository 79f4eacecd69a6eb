//! Every check on the settings that needs no call to AWS.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use jiff::SignedDuration;

use super::address::{Destination, QueueAddress, StreamAddress, is_plain_name};
use super::{
    FunctionAddress, MappingSettings, OnExhausted, QueueSettings, SourceSettings, StartingPosition,
    StreamSettings, WorkerSettings,
};
use crate::payload::Filters;
use crate::record::Error;

const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const TWELVE_HOURS: Duration = Duration::from_secs(12 * 60 * 60);

/// The key at fault, and what to do about it.
type Checked = Result<(), (&'static str, String)>;

pub(crate) fn check<'a>(
    worker: &WorkerSettings,
    mappings: impl IntoIterator<Item = &'a MappingSettings>,
) -> Result<(), Error> {
    check_worker(worker).map_err(|(key, message)| worker.origin.config_error(key, message))?;
    let (mut names, mut consumers) = (BTreeSet::new(), BTreeMap::<_, Vec<Option<(String, String)>>>::new());
    for mapping in mappings {
        check_shared(mapping)
            .and_then(|()| match &mapping.source {
                SourceSettings::Queue(queue) => check_queue(mapping, queue),
                SourceSettings::Stream(stream) => check_stream(mapping, stream),
            })
            .map_err(|(key, message)| mapping.config_error(key, message))?;
        if mapping.enabled && !names.insert(mapping.name()) {
            return Err(mapping
                .config_error("name", "another mapping has this name; give one of them its own `name`"));
        }
        if let (SourceSettings::Stream(stream), true) = (&mapping.source, mapping.enabled) {
            let StreamAddress { name, arn } = mapping.address.parse().map_err(Error::Settings)?;
            let arns = consumers.entry((name, &stream.consumer, &stream.lease_table)).or_default();
            // A bare name may well be the stream that an ARN names.
            if arns.iter().any(|other| other.is_none() || arn.is_none() || *other == arn) {
                let message = "another mapping has this `consumer`, so each would get only some of the stream; \
                    rename one, or if these are two streams, write the ARN of each";
                return Err(mapping.config_error("consumer", message));
            }
            arns.push(arn);
        }
    }
    Ok(())
}

fn check_worker(worker: &WorkerSettings) -> Checked {
    // A poll waits for a second at least, and must end inside the grace.
    within("shutdown_grace", worker.shutdown_grace, 2 * SECOND..=TWELVE_HOURS, show_duration)?;
    within("max_buffer", worker.max_buffer as u64, 1 << 20..=1 << 40, show_bytes)
}

fn check_shared(mapping: &MappingSettings) -> Checked {
    let backoff = mapping.backoff;
    within("concurrency", mapping.concurrency, 1..=100_000, show_number)?;
    within("batch_size", mapping.batch_size, 1..=10_000, show_number)?;
    within("batching_window", mapping.batching_window, Duration::ZERO..=15 * 60 * SECOND, show_duration)?;
    within("batch_bytes", mapping.batch_bytes as u64, 1..=1 << 30, show_bytes)?;
    within("handler_timeout", mapping.handler_timeout, MILLISECOND..=TWELVE_HOURS, show_duration)?;
    within("backoff.initial", backoff.initial, MILLISECOND..=TWELVE_HOURS, show_duration)?;
    within("backoff.max", backoff.max, backoff.initial..=TWELVE_HOURS, show_duration)?;
    within("max_attempts", mapping.max_attempts, 1..=10_000, show_number)?;
    Filters::compile(mapping).map_err(|problem| ("filters", problem))?;
    if let Some(bucket) = mapping.payload_bucket.as_ref().filter(|bucket| !is_plain_name(bucket)) {
        return Err((
            "payload_bucket",
            format!("`payload_bucket` is {bucket:?}; write only the bucket's name"),
        ));
    }
    parses::<FunctionAddress>("function", mapping.function.address.as_ref())?;
    within("rate_limit", mapping.rate_limit, 0.001..=1_000_000.0, show_number)?;
    if mapping
        .name
        .as_ref()
        .is_some_and(|name| name.is_empty() || name.len() > 128 || name.contains(char::is_control))
    {
        return Err(("name", "`name` must be 1 to 128 bytes, with no control characters".into()));
    }
    Ok(())
}

fn check_queue(mapping: &MappingSettings, queue: &QueueSettings) -> Checked {
    parses::<QueueAddress>("queue", Some(&mapping.address))?;
    parses::<QueueAddress>("dead_letter", mapping.dead_letter.as_ref())?;
    within("visibility_timeout", queue.visibility_timeout, SECOND..=TWELVE_HOURS, show_duration)?;
    if queue.visibility_timeout.is_some_and(|timeout| timeout.subsec_nanos() != 0) {
        return Err(("visibility_timeout", "`visibility_timeout` must be a whole number of seconds".into()));
    }
    if queue.delete_payloads && mapping.payload_bucket.is_none() {
        return Err(("delete_payloads", "`delete_payloads` needs a `payload_bucket`".into()));
    }
    let ours = [
        ("dead_letter", mapping.dead_letter.is_some()),
        ("max_attempts", mapping.max_attempts.is_some()),
        ("on_exhausted", mapping.on_exhausted == OnExhausted::Hold),
    ];
    match ours.into_iter().find(|(_, is_set)| *is_set && queue.native_redrive) {
        Some((key, _)) => Err((
            key,
            format!("`native_redrive` leaves `{key}` to the queue's redrive policy; remove one of the two"),
        )),
        None => Ok(()),
    }
}

fn check_stream(mapping: &MappingSettings, stream: &StreamSettings) -> Checked {
    parses::<StreamAddress>("stream", Some(&mapping.address))?;
    parses::<Destination>("dead_letter", mapping.dead_letter.as_ref())?;
    within("parallelism", stream.parallelism, 1..=100, show_number)?;
    within("max_record_age", stream.max_record_age, SECOND..=365 * 2 * TWELVE_HOURS, show_duration)?;
    within("tumbling_window", stream.tumbling_window, SECOND..=15 * 60 * SECOND, show_duration)?;
    let kcl_table = match &stream.starting_position {
        Some(StartingPosition::Kcl(table)) => Some(table),
        _ => None,
    };
    for (key, name, lengths) in [
        ("consumer", stream.consumer.as_ref(), 1..=128),
        ("lease_table", Some(&stream.lease_table), 3..=255),
        ("starting_position", kcl_table, 3..=255),
    ] {
        if let Some(name) = name.filter(|name| !is_plain_name(name) || !lengths.contains(&name.len())) {
            let (least, most) = lengths.into_inner();
            return Err((
                key,
                format!("`{key}` names {name:?}; use {least} to {most} letters, digits, `-`, `_` and `.`"),
            ));
        }
    }

    let (drops_old, has_destination) = (stream.max_record_age.is_some(), mapping.dead_letter.is_some());
    let (key, message) = match () {
        () if stream.consumer.is_none() => {
            ("consumer", "a stream needs a `consumer`; add one, with this application's name")
        }
        () if stream.starting_position.is_none() => (
            "starting_position",
            "a stream needs a `starting_position`; add \"trim_horizon\", \"latest\" or a timestamp",
        ),
        () if stream.tumbling_window.is_some_and(|length| length.subsec_nanos() != 0) => {
            ("tumbling_window", "`tumbling_window` must be a whole number of seconds")
        }
        () if stream.tumbling_window.is_some() && stream.parallelism > 1 => {
            ("parallelism", "`tumbling_window` needs `parallelism = 1`; remove one of the two")
        }
        () if kcl_table == Some(&stream.lease_table) => {
            ("lease_table", "the KCL's table is only read; name another `lease_table`")
        }
        () if mapping.max_attempts.is_some() && !has_destination => {
            ("max_attempts", "`max_attempts` needs somewhere to dead-letter; set `dead_letter`")
        }
        () if drops_old && !has_destination => {
            ("max_record_age", "`max_record_age` needs somewhere to dead-letter; set `dead_letter`")
        }
        () if drops_old && mapping.on_exhausted == OnExhausted::Hold => (
            "max_record_age",
            "`on_exhausted = \"hold\"` lets no record leave its place, however old; remove one of the two",
        ),
        () => return Ok(()),
    };
    Err((key, message.into()))
}

fn parses<T: FromStr<Err = String>>(key: &'static str, text: Option<&String>) -> Checked {
    text.map(|text| text.parse::<T>())
        .transpose()
        .map(drop)
        .map_err(|problem| (key, format!("`{key}`: {problem}")))
}

fn within<T: PartialOrd + Copy>(
    key: &'static str,
    value: impl Into<Option<T>>,
    range: RangeInclusive<T>,
    show: fn(T) -> String,
) -> Checked {
    match value.into() {
        Some(value) if !range.contains(&value) => {
            let (least, most) = (show(*range.start()), show(*range.end()));
            Err((key, format!("`{key}` is {}; use a value from {least} to {most}", show(value))))
        }
        _ => Ok(()),
    }
}

fn show_number(number: impl ToString) -> String {
    number.to_string()
}

fn show_duration(duration: Duration) -> String {
    format!("\"{:#}\"", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

fn show_bytes(bytes: u64) -> String {
    format!("\"{}\"", ByteSize(bytes).display().iec())
}
