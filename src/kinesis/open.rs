//! Finds a mapping's stream, and prepares its lease table, starting position and fan-out consumer.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use aws_sdk_kinesis::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_kinesis::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_kinesis::error::BoxError;
use aws_sdk_kinesis::primitives::{DateTime, DateTimeFormat};
use aws_sdk_kinesis::types::ConsumerStatus;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::AwsClock;
use super::api::{Api, Listing, Start};
use super::leases::{Condition, Lease, Table, import_kcl};
use super::letters::Letters;
use super::reading::Intake;
use super::source::{Parts, StreamSource};
use crate::aws::{self, Class, Clients, Fault, START_DEADLINE, retry_briefly};
use crate::dead_letter::DeadLetters;
use crate::observe::Journal;
use crate::settings::address::StreamAddress;
use crate::settings::{DEFAULT_MAX_ATTEMPTS, MappingSettings, StreamSettings};
use crate::source::{Exhaustion, Share, Source, Terms};
use crate::{Error, OnExhausted, StartingPosition};

const REGISTRATION_PATIENCE: Duration = Duration::from_secs(120);

pub(crate) async fn open(
    clients: &mut Clients,
    settings: &MappingSettings,
    own: &StreamSettings,
    takes_batches: bool,
    budget: Share,
    journal: &Journal,
) -> Result<(Box<dyn Source>, Terms), Error> {
    if own.tumbling_window.is_some() && !takes_batches {
        return Err(settings.mistake(
            "tumbling_window",
            "`tumbling_window` needs a batch handler, such as `windowed` makes",
        ));
    }
    let (consumer, mapping) = (own.consumer.clone().unwrap_or_default(), journal.mapping());
    let (mut api, clock, region) =
        describe(clients, &settings.address.parse().map_err(Error::Settings)?).await?;
    let listing = api.find_shards(&mut clients.rng).await?;
    let destination = match settings.on_exhausted {
        OnExhausted::DeadLetter => DeadLetters::open(clients, settings, &region).await?,
        OnExhausted::Hold => None,
    };

    let table = Table::new(clients.dynamodb(&region)?, own, &api, journal.clone());
    aws::prepare_table(&table.client, &table.name, &table.label(), &mut clients.rng).await?;
    let origin = origin(settings, own, clock, &api, &listing, &table, &mut clients.rng).await?;
    if own.fan_out {
        api.consumer_arn = Some(register(&api, &consumer, &mut clients.rng).await?);
    }

    let exhaustion = match destination {
        Some(_) => Exhaustion::DeadLetterAfter(settings.max_attempts.unwrap_or(DEFAULT_MAX_ATTEMPTS)),
        None => Exhaustion::Never,
    };
    if destination.is_none() && settings.on_exhausted == OnExhausted::DeadLetter {
        warn!(
            mapping,
            "no `dead_letter`: a record that keeps failing is retried for ever, and its key waits"
        );
    }
    info!(
        mapping,
        stream = &*api.arn,
        consumer,
        dead_letter = settings.dead_letter,
        shards = listing.len(),
        "consuming"
    );
    let intake = Intake {
        stream_arn: Arc::clone(&api.arn),
        parallelism: if takes_batches { own.parallelism } else { 1 },
        tumbling_window: own.tumbling_window,
        max_record_age: own.max_record_age,
        clock,
        tokens_issued: 0,
    };
    let letters = destination
        .map(|destination| Letters::new(destination, consumer, journal.clone(), clients.rng.fork()));
    let source = StreamSource::new(
        Parts { api, table, listing, origin, intake, letters },
        budget,
        journal.clone(),
        clients.rng.fork(),
    );
    Ok((Box::new(source), Terms { exhaustion, is_log: true }))
}

pub(crate) async fn find(clients: &mut Clients, stream: &str) -> Result<Api, Error> {
    Ok(describe(clients, &stream.parse().map_err(Error::Settings)?).await?.0)
}

pub(super) async fn describe(
    clients: &mut Clients,
    address: &StreamAddress,
) -> Result<(Api, AwsClock, String), Error> {
    let (arn, region) = address.arn.clone().unzip();
    let (client, region) = clients.kinesis(region.as_deref(), &format!("the stream {}", address.name))?;
    let label = format!("the stream {} in {region}", address.name);
    let request = client
        .describe_stream_summary()
        .set_stream_name(arn.is_none().then(|| address.name.clone()))
        .set_stream_arn(arn);
    let attempt = || async {
        let reader = ClockReader::default();
        let reply =
            aws::call(START_DEADLINE, request.clone().customize().interceptor(reader.clone()).send()).await?;
        reply
            .stream_description_summary
            .zip(reader.0.get().copied())
            .ok_or_else(|| Fault::transient("the reply was empty"))
    };
    let found = retry_briefly(&mut clients.rng, attempt).await;
    let (summary, clock) =
        found.map_err(|fault| Error::Aws(fault.explain("kinesis:DescribeStreamSummary", &label)))?;
    Ok((Api::new(client, &summary, label), clock, region))
}

/// Reads AWS's clock from a reply's `Date`. That gives the second, and the local clock the rest.
#[derive(Debug, Clone, Default)]
struct ClockReader(Arc<OnceLock<AwsClock>>);

impl Intercept for ClockReader {
    fn name(&self) -> &'static str {
        "ClockReader"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        components: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let local = components.time_source().unwrap_or_default().now();
        let date = context
            .response()
            .headers()
            .get("date")
            .and_then(|date| DateTime::from_str(date, DateTimeFormat::HttpDate).ok());
        let time = match date.and_then(|date| SystemTime::try_from(date).ok()) {
            // A local clock that disagrees is set aside. Erring early can only read a little more.
            Some(date) if !(date..date + Duration::from_secs(1)).contains(&local) => date,
            _ => local,
        };
        let _ = self.0.set(AwsClock(time, Instant::now()));
        Ok(())
    }
}

/// Where a shard with no checkpoint starts. The first worker decides, and all others follow it.
///
/// This also tries each permission on the table, and finds rows of a newer format.
async fn origin(
    settings: &MappingSettings,
    own: &StreamSettings,
    clock: AwsClock,
    api: &Api,
    listing: &Listing,
    table: &Table,
    rng: &mut fastrand::Rng,
) -> Result<Start, Error> {
    let failed = |fault: Fault| Error::Aws(fault.explain("dynamodb:Query", &table.label()));
    retry_briefly(rng, || table.read::<Lease>()).await.map_err(failed)?;
    retry_briefly(rng, || table.delete::<Lease>("none")).await.map_err(failed)?;
    let stored = retry_briefly(rng, || table.read::<Start>()).await.map_err(failed)?.pop();
    let wanted = match (stored, &own.starting_position) {
        (Some(stored), _) => stored,
        (None, Some(StartingPosition::Kcl(kcl_table))) => {
            import_kcl(kcl_table, api, listing, table, rng).await.map(|()| Start::Oldest)?
        }
        (None, position) => (position.as_ref().and_then(|position| first_start(position, clock)))
            .ok_or_else(|| {
                settings.mistake(
                    "starting_position",
                    "`starting_position` is in the future; use a time that has passed",
                )
            })?,
    };
    retry_briefly(rng, || table.write(&wanted, Condition::Absent)).await.map_err(failed)?;
    Ok(retry_briefly(rng, || table.read::<Start>()).await.map_err(failed)?.pop().unwrap_or(wanted))
}

/// `None` for a time in the future.
pub(super) fn first_start(position: &StartingPosition, clock: AwsClock) -> Option<Start> {
    match position {
        StartingPosition::Latest => Some(Start::Time(clock.0)),
        StartingPosition::At(time) => (*time <= clock.at(Instant::now())).then_some(Start::Time(*time)),
        StartingPosition::TrimHorizon | StartingPosition::Kcl(_) => Some(Start::Oldest),
    }
}

/// Registers the fan-out consumer if need be, and returns its ARN once it is active.
async fn register(api: &Api, name: &str, rng: &mut fastrand::Rng) -> Result<String, Error> {
    let failed = |permission, fault: Fault| Error::Aws(fault.explain(permission, &api.label));
    let (give_up_at, mut last_refusal) = (Instant::now() + REGISTRATION_PATIENCE, None);
    while Instant::now() < give_up_at {
        let describe = api.client().describe_stream_consumer().stream_arn(&*api.arn).consumer_name(name);
        match retry_briefly(rng, || aws::call(START_DEADLINE, describe.clone().send()))
            .await
            .map(|reply| reply.consumer_description)
        {
            Ok(Some(consumer)) if consumer.consumer_status == ConsumerStatus::Active => {
                return Ok(consumer.consumer_arn);
            }
            Ok(_) => {}
            Err(fault) if fault.class == Class::Missing => {
                let register =
                    api.client().register_stream_consumer().stream_arn(&*api.arn).consumer_name(name);
                last_refusal = aws::call(START_DEADLINE, register.send()).await.err();
                if last_refusal.as_ref().is_some_and(|fault| !fault.class.passes_by_itself()) {
                    break;
                }
            }
            Err(fault) => return Err(failed("kinesis:DescribeStreamConsumer", fault)),
        }
        sleep(Duration::from_secs(1)).await;
    }
    let fault = last_refusal
        .unwrap_or_else(|| Fault::transient(format!("the consumer {name} is not active after two minutes")));
    Err(failed("kinesis:RegisterStreamConsumer", fault))
}
