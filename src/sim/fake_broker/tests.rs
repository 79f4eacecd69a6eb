use tokio::time::sleep;

use super::*;
use crate::dead_letter::MessageLetter;
use crate::record::{Failure, Record};
use crate::sim::Sim;
use crate::telemetry::MappingState;
use crate::worker::{Handle, Worker};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_hours(1);

/// Each call's number, attempt and start.
#[derive(Clone, Default)]
struct CallLog(Arc<Mutex<Vec<(u32, u32, Instant)>>>);

impl CallLog {
    fn numbers(&self) -> Vec<u32> {
        self.0.lock().iter().map(|call| call.0).collect()
    }

    /// A worker with 4 MiB. `behaviour` takes a number and an attempt, and gives the call's time and result.
    async fn start(
        &self,
        sim: &Sim,
        mapping: Mapping,
        behaviour: fn(u32, u32) -> (Duration, Result<(), Failure>),
    ) -> Handle {
        let log = self.clone();
        let handler = move |record: Record<u32>| {
            log.0.lock().push((record.body, record.attempt(), Instant::now()));
            let (time, result) = behaviour(record.body, record.attempt());
            async move {
                sleep(time).await;
                result
            }
        };
        sim.start(Worker::new().max_buffer(4 << 20).map(mapping, handler)).await.unwrap()
    }
}

fn later(delay: Duration) -> Result<(), Failure> {
    Err(Failure::retry_after(delay, "not yet"))
}

fn left(broker: &FakeBroker) -> (usize, usize) {
    let queue = broker.0.lock();
    (queue.ready.len(), queue.unacked.len())
}

#[tokio::test(start_paused = true)]
async fn a_slow_handler_takes_only_what_it_can_run() {
    let (broker, log) = (FakeBroker::default(), CallLog::default());
    broker.send(0..100, 0);
    let _worker = log.start(&Sim::new(), broker.mapping(|_| ()), |_, _| (60 * SECOND, Ok(()))).await;
    sleep(30 * SECOND).await;
    assert_eq!(left(&broker), (90, 10));
    sleep(HOUR).await;
    assert_eq!((left(&broker), log.numbers()), ((0, 0), (0..100).collect()));
}

#[tokio::test(start_paused = true)]
async fn what_was_fetched_for_quick_calls_goes_back_when_they_turn_slow() {
    let (broker, log) = (FakeBroker::default(), CallLog::default());
    broker.send(0..12_000, 0);
    let behaviour = |number, _| (if number < 10_000 { SECOND / 1000 } else { 300 * SECOND }, Ok(()));
    let _worker = log.start(&Sim::new(), broker.mapping(|_| ()), behaviour).await;
    sleep(SECOND / 2).await;
    assert!(left(&broker).1 > 100);
    sleep(10 * SECOND).await;
    let (ready, unacked) = left(&broker);
    assert!(ready + unacked == 2000 && unacked <= 20, "{ready} {unacked}");
}

#[tokio::test(start_paused = true)]
async fn failures_that_would_fill_the_memory_starve_nothing_and_keep_their_backoff() {
    let (broker, log) = (FakeBroker::default(), CallLog::default());
    broker.send(0..1000, 10_000);
    let behaviour =
        |number, attempt| (SECOND / 100, if number < 900 && attempt == 1 { later(HOUR) } else { Ok(()) });
    let _worker = log.start(&Sim::new(), broker.mapping(|_| ()), behaviour).await;
    sleep(HOUR / 30).await;
    assert_eq!(log.numbers().len(), 1000);
    sleep(HOUR * 9 / 10).await;
    assert_eq!(log.numbers().len(), 1000);
    sleep(HOUR).await;
    assert_eq!((log.numbers().len(), left(&broker)), (1900, (0, 0)));
}

#[tokio::test(start_paused = true)]
async fn no_message_is_held_much_past_the_brokers_limit_in_a_long_backoff() {
    let (broker, log) = (FakeBroker::default(), CallLog::default());
    broker.send([1], 0);
    let behaviour = |_, attempt| (SECOND, if attempt < 3 { later(5 * HOUR) } else { Ok(()) });
    let _worker = log.start(&Sim::new(), broker.mapping(|_| ()), behaviour).await;
    sleep(11 * HOUR).await;
    let calls = log.0.lock().clone();
    let hours = |time: Instant| (time - calls[0].2).as_secs() / 3600;
    assert_eq!(
        calls.iter().map(|call| (call.1, hours(call.2))).collect::<Vec<_>>(),
        [(1, 0), (2, 5), (3, 10)]
    );
    assert!(broker.0.lock().longest_held <= LONGEST_HOLD + 2 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_jump_to_large_messages_stays_within_the_memory_and_in_order() {
    for broker in [FakeBroker::default(), FakeBroker::ordered()] {
        let log = CallLog::default();
        broker.send(0..5000, 0);
        broker.send(5000..5030, 1 << 20);
        let behaviour = |number, _| (if number < 5000 { SECOND / 1000 } else { SECOND }, Ok(()));
        let worker = log.start(&Sim::new(), broker.mapping(|_| ()), behaviour).await;
        sleep(SECOND / 20).await;
        for _ in 0..1000 {
            sleep(SECOND / 20).await;
            let has_reached_them = log.numbers().last() >= Some(&5000);
            assert!(!has_reached_them || worker.health().mappings[0].held <= 15);
        }
        assert_eq!((log.numbers(), left(&broker)), ((0..5030).collect(), (0, 0)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_connection_shows_in_health_and_the_next_host_that_answers_takes_over() {
    let (broker, log) = (FakeBroker::default(), CallLog::default());
    let worker = log.start(&Sim::new(), broker.mapping(|_| ()), |_, _| (10 * SECOND, Ok(()))).await;
    broker.send(0..20, 0);
    sleep(SECOND).await;
    broker.0.lock().silent_hosts = vec!["first", "second"];
    broker.0.lock().cut();
    sleep(HOUR).await;
    let health = worker.health();
    assert_eq!((health.mappings[0].state, health.mappings[0].held), (MappingState::SourceFailing, 0));
    assert!(health.is_live() && broker.0.lock().connections.len() < 300);

    broker.0.lock().silent_hosts = vec!["first"];
    sleep(HOUR / 30).await;
    assert!(worker.health().is_ready());
    assert_eq!((log.numbers(), left(&broker)), ((0..10).chain(0..20).collect(), (0, 0)));
    assert_eq!(broker.0.lock().connections.last().unwrap(), "second");
}

#[tokio::test(start_paused = true)]
async fn a_start_with_no_answer_names_every_host_and_no_password() {
    let broker = FakeBroker::default();
    broker.0.lock().silent_hosts = vec!["first", "second"];
    let worker = Worker::new().map(broker.mapping(|_| ()), async |_: Record<u32>| Ok(()));
    let error = Sim::new().start(worker).await.err().unwrap();
    assert_eq!(
        error.to_string(),
        "mq://first:1: the broker gave no answer within 10s; mq://second:1: the broker gave no answer within 10s"
    );
}

#[tokio::test(start_paused = true)]
async fn a_pause_or_a_shutdown_lets_calls_finish_and_gives_the_rest_back() {
    for broker in [FakeBroker::default(), FakeBroker::ordered()] {
        let log = CallLog::default();
        broker.send(0..100, 0);
        let worker = log.start(&Sim::new(), broker.mapping(|_| ()), |_, _| (2 * SECOND, Ok(()))).await;
        // The second pause ends while a call is still running.
        for length in [HOUR, SECOND / 10] {
            sleep(3 * SECOND).await;
            worker.pause();
            sleep(length).await;
            assert_eq!(left(&broker).1 == 0, length == HOUR);
            worker.resume();
        }
        sleep(6 * SECOND).await;
        worker.shutdown().await.unwrap();
        let handled = log.numbers().len();
        assert!(handled > 4);
        assert_eq!((log.numbers(), left(&broker)), ((0..handled as u32).collect(), (100 - handled, 0)));
    }
}

#[tokio::test(start_paused = true)]
async fn an_ordered_call_is_stopped_with_its_connection_and_runs_again_first() {
    let (broker, log) = (FakeBroker::ordered(), CallLog::default());
    broker.send(0..3, 0);
    let worker = log.start(&Sim::new(), broker.mapping(|_| ()), |_, _| (60 * SECOND, Ok(()))).await;
    sleep(70 * SECOND).await;
    broker.0.lock().silent_hosts = vec!["first"];
    broker.0.lock().cut();
    sleep(5 * SECOND).await;
    assert_eq!(worker.health().mappings[0].calls, 0);
    sleep(HOUR).await;
    assert_eq!(log.numbers(), [0, 1, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn messages_with_one_id_are_each_kept_until_sqs_has_their_dead_letters() {
    let (sim, broker, log) = (Sim::new(), FakeBroker::default(), CallLog::default());
    let letters = sim.queue("failed.fifo");
    let mapping = broker.mapping(|shared| shared.dead_letter = Some(letters.url()));
    let _worker = log.start(&sim, mapping, |_, _| (SECOND, Err(Failure::reject("no")))).await;
    sim.cut_off(true);
    broker.send([7, 7], 0);
    sleep(HOUR).await;
    assert_eq!(left(&broker), (0, 2));
    sim.cut_off(false);
    sleep(HOUR).await;
    assert_eq!((left(&broker), letters.len()), ((0, 0), 2));
    let letter: MessageLetter = serde_json::from_str(&letters.messages()[0].body).unwrap();
    assert_eq!((&*letter.origin, &*letter.data), ("mq://first:1?queue=jobs", &b"7"[..]));
}

#[tokio::test(start_paused = true)]
async fn slow_ordered_calls_keep_their_order_though_those_behind_go_back_in_time() {
    let (broker, log) = (FakeBroker::ordered(), CallLog::default());
    broker.send(0..30, 0);
    let _worker = log.start(&Sim::new(), broker.mapping(|_| ()), |_, _| (HOUR / 15, Ok(()))).await;
    sleep(3 * HOUR).await;
    assert_eq!((log.numbers(), left(&broker)), ((0..30).collect(), (0, 0)));
    assert!(broker.0.lock().longest_held <= LONGEST_HOLD + HOUR / 15 + 2 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn nothing_passes_an_ordered_message_whose_dead_letter_cannot_be_sent() {
    let (sim, broker, log) = (Sim::new(), FakeBroker::ordered(), CallLog::default());
    let letters = sim.queue("failed");
    let mapping = broker.mapping(|shared| shared.dead_letter = Some(letters.url()));
    let reject_first = |number, _| (SECOND, if number == 1 { Err(Failure::reject("no")) } else { Ok(()) });
    let _worker = log.start(&sim, mapping, reject_first).await;
    sim.cut_off(true);
    broker.send([1], 0);
    sleep(300 * SECOND).await;
    broker.send([2], 0);
    sleep(HOUR).await;
    assert!(!log.numbers().contains(&2), "{:?}", log.numbers());
    sim.cut_off(false);
    sleep(HOUR).await;
    assert_eq!((left(&broker), letters.len(), log.numbers().pop()), ((0, 0), 1, Some(2)));
}

#[tokio::test(start_paused = true)]
async fn a_group_that_rests_holds_up_no_other() {
    let (broker, log) = (FakeBroker::default(), CallLog::default());
    broker.send(0..2, 0);
    for (place, stored) in broker.0.lock().ready.iter_mut().enumerate() {
        Arc::make_mut(&mut stored.message).key = Some(format!("group {place}").into());
        stored.not_before = (place == 0).then(|| Instant::now() + HOUR);
    }
    let _worker = log.start(&Sim::new(), broker.mapping(|_| ()), |_, _| (SECOND, Ok(()))).await;
    sleep(10 * SECOND).await;
    assert_eq!(log.numbers(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_worn_session_is_replaced_with_no_repeat_and_waits_for_a_slow_call_only_once_it_is_spent() {
    for (wear, is_held_up) in [(Wear::Worn, false), (Wear::Spent, true)] {
        let (broker, log) = (FakeBroker::default(), CallLog::default());
        broker.send(0..500, 0);
        let behaviour = |number, _| (if number == 0 { 60 * SECOND } else { SECOND / 10 }, Ok(()));
        let _worker = log.start(&Sim::new(), broker.mapping(|_| ()), behaviour).await;
        sleep(SECOND / 2).await;
        broker.0.lock().wear = Some((0, wear));
        sleep(30 * SECOND).await;
        assert_eq!((log.numbers().len() < 500, broker.0.lock().connections.len()), (is_held_up, 1));
        sleep(60 * SECOND).await;
        assert_eq!((log.numbers().len(), left(&broker), broker.0.lock().connections.len()), (500, (0, 0), 2));
    }
}
