//! One worker has the stream, and another takes over.

use pollwright::sim::{Fault, Operation};

use super::*;
use crate::streams::CONSUMER;
use crate::support::{Logs, millis, succeed, succeed_after};

#[tokio::test(start_paused = true)]
async fn a_stream_with_more_shards_than_a_window_can_store_stops_the_start() {
    let rig = Rig::new(2001);
    let handler = windowed(collect, Emitted::default().close());
    let worker = Worker::new().map_batch(spanning(rig.mapping(), MINUTE), handler);
    let error = rig.sim.start(worker).await.unwrap_err().to_string();
    assert!(error.contains("this stream has 2001 that are open"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_standby_takes_the_whole_stream_when_its_holder_dies_stops_or_is_paused() {
    for (how, takeover) in [("dies", secs(15)), ("stops", secs(4)), ("pauses", secs(4))] {
        let (rig, by_first) = rig(4).await;
        let (machine, by_second) = (rig.machine(), Emitted::default());
        let first = start_plain(&machine, &by_first).await;
        rig.put("a b");
        sleep(secs(5)).await;
        let folded = Arc::new(Mutex::new(0));
        let count = Arc::clone(&folded);
        let fold = move |words, records: Vec<Record<Text>>| {
            *count.lock().unwrap() += records.len();
            collect(words, records)
        };
        let _second = start(&rig, spanning(rig.mapping(), MINUTE), windowed(fold, by_second.close())).await;
        sleep(secs(65)).await;
        rig.put("c d");
        sleep(secs(5)).await;
        assert_eq!(rig.stream.shares(CONSUMER), [4]);

        match how {
            "dies" => machine.sim.cut_off(true),
            "stops" => first.shutdown().await.unwrap(),
            _ => first.pause(),
        }
        sleep(takeover).await;
        assert_eq!(*folded.lock().unwrap(), 2, "{how}");
        rig.put("e");
        rig.drained().await;
        assert_eq!([by_first.texts(), by_second.texts()], [["a b"], ["c d e"]], "{how}");
        assert_eq!(rig.stream.shares(CONSUMER), [4]);
    }
}

#[tokio::test(start_paused = true)]
async fn workers_that_start_together_do_not_divide_the_shards() {
    let (rig, emitted) = rig(12).await;
    rig.sim.set_latency(millis(20));
    let _workers = futures_util::future::join_all((0..4).map(|_| start_plain(&rig, &emitted))).await;
    for _ in 0..100 {
        sleep(millis(100)).await;
        assert!(rig.stream.shares(CONSUMER).len() <= 1);
    }
    assert_eq!(rig.stream.shares(CONSUMER), [12]);
}

#[tokio::test(start_paused = true)]
async fn a_deploy_during_the_closing_call_does_not_repeat_it() {
    let (rig, emitted) = rig(3).await;
    rig.put("a b c");
    let notes = emitted.clone();
    let close = move |words, window| {
        notes.note(words, window);
        succeed_after(secs(15))
    };
    let first = start(&rig, spanning(rig.mapping(), MINUTE), windowed(collect, close)).await;
    sleep(secs(65)).await;
    let _second = start_plain(&rig, &emitted).await;
    first.shutdown().await.unwrap();
    assert!(rig.stream.is_drained(CONSUMER));
    sleep(MINUTE).await;
    assert_eq!(emitted.texts(), ["a b c"]);
}

#[tokio::test(start_paused = true)]
async fn a_crash_after_any_number_of_a_windows_writes_emits_it_whole_or_not_again() {
    for landed_writes in 0..8 {
        let (rig, emitted) = rig(4).await;
        let machine = rig.machine();
        rig.put("a b c d e f g h");
        let (notes, sim) = (emitted.clone(), rig.sim.clone());
        let close = move |words, window| {
            notes.note(words, window);
            sim.fail(Operation::WriteTable, Fault::Delay(millis(1)), landed_writes);
            sim.fail(Operation::WriteTable, Fault::Hang, usize::MAX);
            fail_if(false)
        };
        let _first = start(&machine, spanning(rig.mapping(), MINUTE), windowed(collect, close)).await;
        sleep(secs(70)).await;
        machine.sim.cut_off(true);
        rig.sim.heal();

        let _second = start_plain(&rig, &emitted).await;
        rig.drained().await;
        sleep(MINUTE).await;
        let times = if landed_writes == 0 { 2 } else { 1 };
        assert_eq!(emitted.texts(), vec!["a b c d e f g h"; times], "after {landed_writes} writes");
    }
}

#[tokio::test(start_paused = true)]
async fn workers_that_divide_the_shards_keep_them_all_until_they_stop() {
    let (rig, emitted) = rig(4).await;
    let logs = Logs::capture();
    let old = rig.start(rig.mapping(), succeed).await;
    sleep(secs(5)).await;
    let _new = start_plain(&rig, &emitted).await;
    sleep(2 * MINUTE).await;
    assert_eq!(rig.stream.shares(CONSUMER), [4]);
    assert!(logs.text().contains("standing by until they stop"));
    old.shutdown().await.unwrap();
    rig.put("a b c");
    rig.drained().await;
    assert_eq!((emitted.texts(), rig.calls.count()), (vec!["a b c".into()], 0));
}

#[tokio::test(start_paused = true)]
async fn a_window_that_closes_again_is_read_to_its_end_though_a_page_claims_to_have_caught_up() {
    let (rig, emitted) = rig(1).await;
    rig.put("a b c d e f");
    let never_stores = windowed(collect, |_: Vec<String>, _: Window| fail_if(true));
    let first = start(&rig, spanning(rig.mapping(), MINUTE), never_stores).await;
    sleep(secs(70)).await;
    first.shutdown().await.unwrap();

    rig.stream.shorten_replies(2);
    rig.stream.hide_lag();
    let second = start_plain(&rig, &emitted).await;
    rig.drained().await;
    assert_eq!((emitted.texts(), second.health().mappings[0].data_losses), (vec!["a b c d e f".into()], 0));
}

#[tokio::test(start_paused = true)]
async fn the_search_after_two_deaths_ends_with_the_first_window() {
    let (rig, emitted) = rig(1).await;
    rig.put_rounds(0..4);
    sleep(MINUTE).await;
    rig.put_rounds(4..8);
    die_twice_in_a_call(&rig, &emitted).await;
    let note_size = |mut sizes: Vec<String>, records: Vec<Record<Text>>| async move {
        sizes.push(records.len().to_string());
        Ok(sizes)
    };
    let mapping = spanning(rig.mapping(), MINUTE).batch_size(1000);
    let _worker = start(&rig, mapping, windowed(note_size, emitted.close())).await;
    rig.drained().await;
    assert_eq!(emitted.texts(), ["10 20 34 40", "104"]);
}
