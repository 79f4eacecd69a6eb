//! Closures that capture, boxes, and values built by hand.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::UNIX_EPOCH;

use pollwright::{
    Attribute, BatchHandler, Handler, Queue, Record, Text, Window, Worker, blocking, blocking_with_state,
    capturing, windowed_with_state, with_state,
};
use tokio::sync::Mutex;

use crate::support::*;

type Seen = Arc<Mutex<Vec<String>>>;

#[tokio::test(start_paused = true)]
async fn an_async_closure_uses_what_it_captured_on_every_call() {
    let rig = Rig::fifo();
    rig.send("a1 a2");
    let batches = rig.sim.queue("batches");
    batches.send("b1");
    let seen = Seen::default();
    let (for_one, for_many) = (Arc::clone(&seen), Arc::clone(&seen));
    let one = capturing(async move |record: Record<Text>| {
        for_one.lock().await.push(record.body.0);
        Ok(())
    });
    let many = capturing(async move |records: Vec<Record<Text>>| {
        for_many.lock().await.extend(records.into_iter().map(|record| record.body.0));
        Ok(())
    });
    let worker = Worker::new().map(rig.mapping(), one).map_batch(Queue::new("batches"), many);
    let _worker = rig.sim.start(worker).await.unwrap();
    tokio::join!(rig.queue.drained(), batches.drained());
    seen.lock().await.sort();
    assert_eq!(*seen.lock().await, ["a1", "a2", "b1"]);
}

/// In real time, as a paused clock stands still while a thread works.
#[tokio::test]
async fn a_thread_that_a_wrapping_handler_gives_up_on_returns_before_any_retry_starts() {
    for middleware_retries in [false, true] {
        let rig = Rig::fifo();
        rig.send("a1");
        let events = Arc::new(parking_lot::Mutex::new(Vec::new()));
        let noted = Arc::clone(&events);
        let inner = Arc::new(blocking(move |record: Record<std::time::Duration>| {
            noted.lock().push("start");
            std::thread::sleep(record.body);
            noted.lock().push("end");
            Ok(())
        }));
        let has_run = Arc::new(AtomicBool::new(false));
        let impatient_at_first = capturing(async move |record: Record<Text>| {
            let (work, patience) = if has_run.swap(true, SeqCst) { (0, 60_000) } else { (300, 5) };
            tokio::time::timeout(millis(patience), inner.handle(record.map(|_| millis(work)))).await?
        });
        let worker = Worker::new().layer(move |call, next| async move {
            match next.run(call.clone()).await {
                Err(_) if middleware_retries => next.run(call).await,
                result => result,
            }
        });
        let mapping = rig.mapping().backoff(millis(1), millis(1));
        let _worker = rig.sim.start(worker.map(mapping, impatient_at_first)).await.unwrap();
        rig.queue.drained().await;
        assert_eq!(*events.lock(), ["start", "end", "start", "end"]);
    }
}

#[tokio::test]
async fn a_thread_that_a_wrapping_handler_gives_up_on_is_told_to_stop() {
    let rig = Rig::standard();
    rig.send("a");
    let until_stopped = Arc::new(blocking(|record: Record<Text>| {
        tokio::runtime::Handle::current().block_on(record.signals().stopping());
        Ok(())
    }));
    let impatient = capturing(async move |record: Record<Text>| {
        let result = tokio::time::timeout(millis(5), until_stopped.handle(record)).await;
        result.unwrap_or_else(|_| Err(pollwright::Failure::reject("too slow")))
    });
    let began = std::time::Instant::now();
    let _worker =
        rig.sim.start(Worker::new().map(rig.mapping().handler_timeout(secs(60)), impatient)).await.unwrap();
    rig.queue.drained().await;
    assert!(began.elapsed() < secs(60), "only its deadline stopped it");
    assert_eq!(rig.dead_bodies(), ["a"]);
}

#[tokio::test]
async fn a_closure_learns_the_type_of_its_state() {
    let seen = Seen::default();
    let handler = with_state(Arc::clone(&seen), |seen, record: Record<String>| async move {
        seen.lock().await.push(record.body);
        Ok(())
    });
    handler.handle(Record::new("a".to_owned())).await.unwrap();
    assert_eq!(*seen.lock().await, ["a"]);
}

#[tokio::test]
async fn a_synchronous_function_takes_state_with_a_record_or_a_batch() {
    let seen = Seen::default();
    let one = blocking_with_state(Arc::clone(&seen), |seen, record: Record<String>| {
        seen.blocking_lock().push(record.body);
        Ok(())
    });
    let many = blocking_with_state(Arc::clone(&seen), |seen, records: Vec<Record<String>>| {
        seen.blocking_lock().extend(records.into_iter().map(|record| record.body));
        Ok(())
    });
    one.handle(Record::new("a".to_owned())).await.unwrap();
    many.handle_batch(vec![Record::new("b".to_owned())]).await.unwrap();
    assert_eq!(*seen.lock().await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_boxed_handler_runs_and_keeps_its_default_concurrency() {
    let rig = Rig::standard();
    rig.send("a");
    let boxed: Box<dyn Handler<Text>> = Box::new(rig.calls.handler(succeed));
    let _worker = rig.sim.start(Worker::new().map(rig.mapping(), boxed)).await.unwrap();
    rig.queue.drained().await;
    assert_eq!(rig.calls.bodies(), ["a"]);

    let one: Box<dyn Handler<u8>> = Box::new(blocking(|_: Record<u8>| Ok(())));
    let many: Box<dyn BatchHandler<u8>> = Box::new(blocking(|_: Vec<Record<u8>>| Ok(())));
    assert_eq!(Handler::default_concurrency(&one), Some(1));
    assert_eq!(BatchHandler::default_concurrency(&many), Some(1));
}

#[tokio::test]
async fn a_window_built_by_hand_drives_a_windowed_handler_with_state() {
    let seen = Seen::default();
    let handler = windowed_with_state(
        Arc::clone(&seen),
        |seen, total: u64, sales: Vec<Record<u64>>| async move {
            seen.lock().await.push("fold".into());
            Ok(total + sales[0].body)
        },
        |seen, total, window| async move {
            seen.lock().await.push(format!("{total} in {}", window.shard_id()));
            Ok(())
        },
    );
    let window = Window::for_shard("one", UNIX_EPOCH, UNIX_EPOCH + secs(60));
    for amount in [2, 3] {
        handler.handle_batch(vec![Record::new(amount).with_window(&window)]).await.unwrap();
    }
    handler.close_window(&window, Record::new(()).signals()).await.unwrap();
    assert_eq!(*seen.lock().await, ["fold", "fold", "5 in one"]);
}

#[test]
#[should_panic = "the window's state was set as another type than u64"]
fn a_windows_state_read_as_another_type_is_not_taken_for_empty() {
    let window = Window::for_stream(UNIX_EPOCH, UNIX_EPOCH + secs(60));
    assert_eq!(window.state::<u64>(), 0);
    window.set_state(7);
    window.state::<u64>();
}

#[test]
fn an_attribute_takes_its_type_from_its_value() {
    let owned = String::from("acme");
    let attributes: [(Attribute, &str, &str); 6] = [
        ((&owned).into(), "String", "acme"),
        (owned.into(), "String", "acme"),
        ((-7).into(), "Number", "-7"),
        (u64::MAX.into(), "Number", "18446744073709551615"),
        (0.25.into(), "Number", "0.25"),
        (b"ab"[..].into(), "Binary", "ab"),
    ];
    for (attribute, data_type, value) in attributes {
        assert_eq!((&*attribute.data_type, attribute.as_bytes()), (data_type, value.as_bytes()));
    }
}
