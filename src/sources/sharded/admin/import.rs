//! The fields that Lambda's mappings of all streams have, as settings.

use crate::aws::Arn;
use crate::config::is_plain_name;
use crate::dead_letter::Destination;
use crate::source::admin::import::draft::Draft;
use crate::source::admin::import::fields::{LambdaFields, Maybe};
use crate::source::admin::import::{ImportResult, address, unknown};
use crate::sources::sharded::config::ShardedSettings;

const SWITCH_OVER: &str = "to switch this stream over without a gap: disable the Lambda mapping, take the time at which it \
    stopped less its last IteratorAge and a minute, and make that the `starting_position`. The overlap runs twice";

const MOST_ATTEMPTS: i64 = 10_000;

/// Lambda's `BatchSize` for a stream.
pub(crate) const DEFAULT_BATCH_SIZE: i64 = 100;
pub(crate) const SCALING: &str = "Lambda ran every shard at once";

/// Writes the keys that name the checkpoints.
pub(crate) fn write_consumer(draft: &mut Draft, consumer: &str) -> ImportResult<()> {
    if !unknown::is_in(consumer) && (!is_plain_name(consumer) || consumer.len() > 128) {
        return Err("the consumer's name is not valid".into());
    }
    draft.text("consumer", consumer);
    // The deployment templates set this variable, and let a task use no other table.
    let default = ShardedSettings::default().lease_table;
    draft.text("lease_table", &draft.unknowns().exact("LEASE_TABLE", Some(&default), "the lease table"));
    Ok(())
}

/// Writes the keys that say where reading starts, how records are grouped, and what follows a failure.
pub(crate) fn write_reading(draft: &mut Draft, fields: &LambdaFields) -> ImportResult<()> {
    draft.text("starting_position", &starting_position(fields)?);
    draft.note(SWITCH_OVER);
    let factor = fields.number("ParallelizationFactor", 1..=100)?.filter(|factor| *factor != Maybe::Known(1));
    let window = fields.number("TumblingWindowInSeconds", 0..=900)?;
    if let (Some(Maybe::Known(_)), Some(Maybe::Known(1..))) = (&factor, &window) {
        return Err("a tumbling window needs a ParallelizationFactor of 1".into());
    }
    if let Some(factor) = factor {
        draft.maybe("parallelism", factor);
    }
    draft.seconds("tumbling_window", window);
    stream_failures(draft, fields)
}

fn starting_position(fields: &LambdaFields) -> ImportResult<String> {
    let position = fields.text("StartingPosition")?.unwrap_or_default().to_lowercase();
    if ["latest", "trim_horizon"].contains(&&*position) || unknown::is_in(&position) {
        return Ok(position);
    }
    let time = fields.text("StartingPositionTimestamp")?.unwrap_or_default();
    if unknown::is_in(&time) {
        return Ok(time);
    }
    let time = match time.parse::<f64>() {
        Ok(seconds) if seconds.is_finite() => jiff::Timestamp::from_second(seconds as i64),
        _ => time.parse(),
    };
    time.map(|time| time.to_string()).map_err(|_| {
        "a stream's StartingPosition must be LATEST, TRIM_HORIZON, or AT_TIMESTAMP with a StartingPositionTimestamp \
         in epoch seconds or with its UTC offset"
            .into()
    })
}

fn stream_failures(draft: &mut Draft, fields: &LambdaFields) -> ImportResult<()> {
    let limit = |field, most| {
        Ok::<_, String>(fields.number(field, -1..=most)?.filter(|limit| *limit != Maybe::Known(-1)))
    };
    let retries = limit("MaximumRetryAttempts", MOST_ATTEMPTS)?;
    let age = limit("MaximumRecordAgeInSeconds", 365 * 24 * 60 * 60)?;
    let Some(destination) = dead_letter(draft, fields)? else {
        for (field, limit) in [("MaximumRetryAttempts", retries), ("MaximumRecordAgeInSeconds", age)] {
            if limit.is_some() {
                draft.note(format!(
                    "{field} is not carried over: no record is discarded here, so it needs a `dead_letter`"
                ));
            }
        }
        return Ok(());
    };
    draft.text("dead_letter", &destination);
    draft.note(
        "dead letters carry the record itself, in another format than Lambda's; update whatever reads them",
    );
    // With no limit on retries, Lambda repeated a failing batch for ever, and halving it repeats less.
    match fields.switch("BisectBatchOnFunctionError")?.unwrap_or(Maybe::Known(false)) {
        Maybe::Known(true) => {}
        _ if retries.is_none() => {}
        bisect => draft.maybe("bisect", bisect),
    }
    match retries {
        None if age.is_none() => draft.text("on_exhausted", "hold"),
        None => draft.plain("max_attempts", MOST_ATTEMPTS),
        Some(Maybe::Known(retries)) => draft.plain("max_attempts", (retries + 1).min(MOST_ATTEMPTS)),
        Some(Maybe::Unknown(text)) => {
            let unknown = draft.unknown(format!("one more than {}", draft.unknowns().meaning(&text)));
            draft.text("max_attempts", &unknown);
        }
    }
    draft.seconds("max_record_age", age);
    Ok(())
}

fn dead_letter(draft: &mut Draft, fields: &LambdaFields) -> ImportResult<Option<String>> {
    let Some(arn) = fields.text("DestinationConfig.OnFailure.Destination")? else { return Ok(None) };
    let destination = match Arn::parse(&arn) {
        Some(Arn { service: "s3", resource: bucket, .. }) if !bucket.contains(':') => {
            format!("s3://{bucket}")
        }
        _ if Arn::service_of(&arn).is_some_and(|service| service != "sqs") => {
            draft.note("DestinationConfig is not carried over: its destination is no queue or bucket");
            return Ok(None);
        }
        _ => arn,
    };
    address::<Destination>(draft, &destination, "the failure destination").map(Some)
}
