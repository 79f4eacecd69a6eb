//! The conformance suite passes sound sources, and tells the author of a flawed one what is wrong.

use pollwright::sim::{Conformance, ConformanceReport, Fixture, NewMessage, Promise, Sim};
use pollwright::source::{Message, SourceError};
use pollwright::{Mapping, Queue, async_trait};

use super::jobs::{Flaw, Jobs, LEASE, Method, Upset};

async fn run(jobs: Jobs) -> ConformanceReport {
    Conformance::new(|name| jobs.named(name)).ordered().recovery_time(LEASE).run().await
}

#[tokio::test(start_paused = true)]
async fn a_sound_source_passes_however_it_retries_and_waits() {
    for (redelivers, is_remote) in [(true, false), (false, false), (true, true)] {
        let mut jobs = Jobs::new();
        jobs.redelivers = redelivers;
        jobs.is_remote = is_remote;
        let report = run(jobs).await;
        report.assert_passed();
        assert_eq!(report.checks, 18);
    }
}

#[tokio::test(start_paused = true)]
async fn each_flaw_is_caught_and_explained() {
    use Promise::*;
    for (flaw, promise, check, words) in [
        (Flaw::AcksOnReceive, NothingIsLost, "crash", "may claim a message but not delete it"),
        (Flaw::LosesOnRelease, NothingIsLost, "deploy", "after `Release` it must come again"),
        (Flaw::LosesOnNack, NothingIsLost, "retry", "job-0, job-1, job-2, job-3 failed once"),
        (Flaw::KeepsDeadClaims, NothingIsLost, "crash", "a dead consumer's claims must end"),
        (Flaw::ManglesBinary, NothingIsLost, "bodies", "b\"binary "),
        (Flaw::MergesEqualIds, NothingIsLost, "bodies", "share an id"),
        (Flaw::DeliversNewestFirst, OrderHolds, "order_in_retries", "in the order that they were sent"),
        (Flaw::ReleasesToTheBack, OrderHolds, "order_in_restarts", "must keep their places"),
        (Flaw::SharesKeys, OrderHolds, "order_between_workers", "a-1 started before a-0 was handled"),
        (Flaw::ForgetsKeys, OrderHolds, "order_in_retries", "with_ordering_key"),
        (Flaw::IgnoresAcks, NoNeedlessRepeats, "acknowledgement", "and 3 more were handled, and came again"),
        (Flaw::RenewsNothing, NoNeedlessRepeats, "slow_work", "have `renew` extend them"),
        (Flaw::FailsWhenEmpty, NoSilentStall, "idle", "must return `Ok`"),
        (Flaw::WaitsPastClosing, NoSilentStall, "prompt_shutdown", "Inbox::closed"),
        (Flaw::OverDelivers, Bounded, "backlog", "was given 96"),
        (Flaw::AlwaysCountsOne, Bounded, "attempts", "a delivery count that rises"),
        (Flaw::CountsReleases, NothingIsLost, "delivery_counts", "`Release` must undo the count"),
        (Flaw::DropsAttributes, NothingIsLost, "attributes", "must store attributes"),
        (Flaw::HasOneId, NothingIsLost, "ids", "two messages have the id \"x\""),
        (Flaw::IgnoresDelays, Bounded, "delay", "came again too soon"),
        (Flaw::OneAtATime, BadWorkHoldsUpNothing, "bad_messages", "must go on delivering"),
    ] {
        let report = run(Jobs::with_flaw(flaw)).await;
        let found = report.violations.iter().find(|violation| violation.check == check);
        assert!(
            found.is_some_and(|it| it.promise == promise && it.problem.contains(words)),
            "{flaw:?}: {report}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_flaw_in_one_duty_is_not_blamed_on_the_others() {
    for flaw in [Flaw::ManglesBinary, Flaw::ReleasesToTheBack, Flaw::OverDelivers, Flaw::AlwaysCountsOne] {
        let report = run(Jobs::with_flaw(flaw)).await;
        assert_eq!(report.violations.len(), 1, "{flaw:?}: {report}");
    }
}

#[tokio::test(start_paused = true)]
#[should_panic(
    expected = "- retry (nothing is lost): a worker stopped: `receive` failed for good on jobs://retry"
)]
async fn a_worker_that_stops_fails_the_run_with_its_error() {
    let jobs = Jobs::new();
    jobs.upset(Method::Receive, Upset::Fatal, 1000);
    run(jobs).await.assert_passed();
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "order was not checked: add `ordered()`\ntokio's clock was paused")]
async fn a_source_with_keys_does_not_pass_without_the_checks_of_order() {
    let jobs = Jobs::new();
    Conformance::new(|name| jobs.named(name)).recovery_time(LEASE).run().await.assert_passed();
}

/// Queues whose names end so.
struct Queues(&'static str);

#[async_trait(?Send)]
impl Fixture for Queues {
    async fn create(&self, sim: &Sim, name: &str) -> Result<Mapping, SourceError> {
        Ok(Queue::new(sim.queue(&format!("{name}{}", self.0)).url()).into())
    }

    async fn send(&self, sim: &Sim, name: &str, messages: &[Message]) -> Result<(), SourceError> {
        for message in messages {
            let body = String::from_utf8(message.body().to_vec())?;
            let group = message.ordering_key().or(body.split(' ').next()).unwrap_or_default();
            sim.queue(&format!("{name}{}", self.0)).send(NewMessage::new(&body).group(group));
        }
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn sqs_passes() {
    Conformance::with_fixture(Queues("")).text_only().run().await.assert_passed();
    Conformance::with_fixture(Queues(".fifo")).text_only().ordered().run().await.assert_passed();
}

#[cfg(feature = "kinesis")]
#[tokio::test(start_paused = true)]
async fn kinesis_passes() {
    use pollwright::{StartingPosition, Stream};

    struct Streams;

    #[async_trait(?Send)]
    impl Fixture for Streams {
        async fn create(&self, sim: &Sim, name: &str) -> Result<Mapping, SourceError> {
            let stream = Stream::new(sim.stream(name, 2).arn()).consumer("suite");
            Ok(stream.starting_position(StartingPosition::TrimHorizon).into())
        }

        async fn send(&self, sim: &Sim, name: &str, messages: &[Message]) -> Result<(), SourceError> {
            messages.iter().for_each(|it| _ = sim.stream(name, 2).put(it.ordering_key(), it.body().clone()));
            Ok(())
        }
    }

    Conformance::with_fixture(Streams).ordered().run().await.assert_passed();
}
