//! What goes to the dead-letter queue, when, and in what state.

use pollwright::sim::{Fault, NewMessage, Operation};
use pollwright::{FailureNote, Record, Worker};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_reject_is_dead_lettered_at_once_with_its_body_attributes_group_and_reason() {
    let rig = Rig::standard();
    let body = "  {\"caf\u{e9}\": \"\u{1F980}\"}\r\n";
    let id = rig
        .queue
        .send(NewMessage::new(body).group("tenant").attribute("kind", "x").attribute("blob", vec![0, 1]));
    let sent = rig.queue.messages().remove(0);
    let _worker = rig.start(rig.mapping(), |_| reject_if(true)).await;
    sleep(secs(1)).await;

    let mut letter = rig.queue.dead_letters().remove(0);
    let note = letter.failure().unwrap();
    assert_eq!(
        (&*note.reason, note.attempts, note.origin, note.message_id),
        ("it is invalid", 1, rig.queue.arn(), id)
    );
    letter.attributes.remove(FailureNote::ATTRIBUTE);
    assert_eq!((letter.body, letter.attributes, letter.group), (sent.body, sent.attributes, sent.group));
    assert!(rig.queue.is_empty());
}

#[tokio::test(start_paused = true)]
async fn attempts_come_from_the_mapping_or_the_redrive_policy_or_are_five() {
    for (max_receive_count, max_attempts, expected) in
        [(Some(7), None, 7), (Some(7), Some(2), 2), (Some(2), Some(4), 4), (None, None, 5)]
    {
        let rig = max_receive_count.map_or(Rig::bare("jobs"), |count| Rig::bare("jobs").with_redrive(count));
        let failed = rig.sim.queue("failed");
        rig.send("a");
        let mapping = rig.mapping().dead_letter("failed");
        let _worker = rig
            .start(max_attempts.map_or(mapping.clone(), |most| mapping.max_attempts(most)), |_| fail_if(true))
            .await;
        rig.queue.drained().await;
        assert_eq!(rig.calls.attempts("a"), (1..=expected).collect::<Vec<_>>());
        assert_eq!(failed.messages()[0].failure().unwrap().attempts, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn bodies_that_do_not_decode_fail_alone_and_leak_no_slot_or_memory() {
    for in_batches in [false, true] {
        let rig = Rig::standard();
        let garbage = "x".repeat(50 << 10);
        for number in 0..100 {
            rig.queue.send(&garbage);
            rig.queue.send_json(&number);
        }
        let (worker, mapping) = (Worker::new().max_buffer(1 << 20), rig.mapping().concurrency(2));
        let worker = match in_batches {
            true => worker.map_batch(mapping, |_: Vec<Record<u32>>| async { Ok(()) }),
            false => worker.map(mapping, |_: Record<u32>| async { Ok(()) }),
        };
        let worker = rig.sim.start(worker).await.unwrap();
        rig.queue.drained().await;
        sleep(secs(1)).await;

        assert_eq!(rig.dead_bodies(), vec![garbage; 100]);
        assert!(
            rig.queue.dead_letters()[0].failure().unwrap().reason.starts_with("the body does not decode")
        );
        let health = worker.health().mappings.remove(0);
        assert_eq!((health.calls, health.held), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_is_deleted_only_once_its_dead_letter_is_accepted() {
    for fault in [Fault::ServerError, Fault::Deny, Fault::Hang, Fault::FailEntry, Fault::OmitEntry] {
        let rig = Rig::standard();
        rig.send("bad good");
        rig.sim.fail(Operation::Send, fault, usize::MAX);
        let _worker = rig.start(rig.mapping(), |call| reject_if(call.body == "bad")).await;
        sleep(secs(90)).await;
        assert_eq!(
            (bodies(rig.queue.messages()), rig.receive_counts()),
            (vec!["bad".to_owned()], vec![1]),
            "{fault:?}"
        );

        rig.sim.heal();
        rig.queue.drained().await;
        assert_eq!((rig.dead_bodies(), rig.calls.count()), (vec!["bad".to_owned()], 2), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn without_permission_to_send_the_redrive_policy_still_moves_the_message() {
    let (rig, logs) = (Rig::standard(), Logs::capture());
    rig.send("a");
    rig.sim.fail(Operation::Send, Fault::Deny, usize::MAX);
    let _worker = rig.start(rig.mapping(), |_| reject_if(true)).await;
    rig.queue.drained().await;
    assert_eq!(rig.dead_bodies(), ["a"]);
    assert!(
        logs.text().contains("the permission sqs:SendMessage is missing on the dead-letter queue jobs-dlq")
    );
}

#[tokio::test(start_paused = true)]
async fn the_note_is_left_out_where_it_would_not_fit() {
    let ten_attributes =
        (0..10).fold(NewMessage::new("a"), |message, number| message.attribute(format!("n{number}"), "v"));
    for (message, limit) in
        [(ten_attributes, 1 << 20), ("x".repeat(1 << 20).into(), 1 << 20), ("x".repeat(1024).into(), 1024)]
    {
        let rig = Rig::standard();
        let dead_letters = rig.sim.queue("jobs-dlq").with_max_message_size(limit);
        rig.queue.send(message);
        let sent = rig.queue.messages().remove(0);
        let _worker = rig.start(rig.mapping(), |_| reject_if(true)).await;
        sleep(secs(5)).await;
        let letter = dead_letters.messages().remove(0);
        assert!(letter.body == sent.body && letter.attributes == sent.attributes && rig.queue.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_too_large_for_the_dead_letter_queue_is_kept_and_reported() {
    let (rig, logs) = (Rig::bare("jobs"), Logs::capture());
    let failed = rig.sim.queue("failed").with_max_message_size(1024);
    rig.queue.send("x".repeat(2000));
    rig.send("small");
    let _worker = rig.start(rig.mapping().dead_letter("failed"), |_| reject_if(true)).await;
    sleep(secs(600)).await;
    assert_eq!((rig.queue.len(), bodies(failed.messages())), (1, vec!["small".to_owned()]));
    assert!(logs.text().contains("the dead-letter queue refuses this message"));
}

#[tokio::test(start_paused = true)]
async fn large_dead_letters_are_split_over_batches() {
    let rig = Rig::standard();
    (0..10).for_each(|_| drop(rig.queue.send("x".repeat(200 << 10))));
    let _worker = rig.start(rig.mapping(), |_| reject_if(true)).await;
    rig.queue.drained().await;
    assert_eq!(rig.queue.dead_letters().iter().filter(|letter| letter.failure().is_some()).count(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_new_note_replaces_an_old_one_whatever_the_reason_holds() {
    let rig = Rig::standard();
    rig.queue.send(NewMessage::new("a").attribute(FailureNote::ATTRIBUTE, "from an earlier life"));
    let _worker =
        rig.start(rig.mapping(), |_| async { Err(pollwright::Failure::reject("\0\u{1b}\u{FFFF}\"")) }).await;
    rig.queue.drained().await;
    assert_eq!(rig.queue.dead_letters()[0].failure().unwrap().reason, "\0\u{1b}\u{FFFF}\"");
}

#[tokio::test(start_paused = true)]
async fn a_fifo_dead_letter_queue_drops_a_repeated_send_but_not_an_equal_body() {
    for rig in [Rig::bare("jobs.fifo"), Rig::bare("jobs")] {
        let failed = rig.sim.queue("failed.fifo");
        rig.send("same same");
        rig.sim.fail(Operation::Send, Fault::LoseReply, 1);
        let _worker = rig.start(rig.mapping().dead_letter("failed.fifo"), |_| reject_if(true)).await;
        rig.queue.drained().await;
        assert_eq!(bodies(failed.messages()), ["same", "same"]);
    }
}

#[tokio::test(start_paused = true)]
async fn native_redrive_leaves_the_move_to_sqs() {
    let rig = Rig::standard();
    rig.send("a");
    let _worker = rig.start(rig.mapping().native_redrive(true), |_| reject_if(true)).await;
    rig.queue.drained().await;
    assert_eq!((rig.calls.count(), rig.sim.calls(Operation::Send)), (5, 0));
    assert_eq!(rig.queue.dead_letters()[0].failure(), None);
}

#[tokio::test(start_paused = true)]
async fn a_low_max_receive_count_is_warned_of() {
    for (count, warnings) in [(4, 1), (5, 0)] {
        let (rig, logs) = (Rig::bare("jobs").with_redrive(count), Logs::capture());
        let _worker = rig.start(rig.mapping(), succeed).await;
        assert_eq!(logs.text().matches("maxReceiveCount is under 5").count(), warnings);
    }
}

#[tokio::test(start_paused = true)]
async fn max_attempts_follows_the_redrive_policy_unless_that_is_a_backstop() {
    for (max_receive_count, attempts) in [(3, 3), (99, 99), (100, 5)] {
        let rig = Rig::bare("jobs").with_redrive(max_receive_count);
        rig.send("a");
        let _worker = rig.start(rig.mapping().backoff(secs(1), secs(1)), |_| fail_if(true)).await;
        rig.queue.drained().await;
        assert_eq!(rig.queue.dead_letters()[0].failure().unwrap().attempts, attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn letters_that_cannot_be_sent_stay_within_the_buffer() {
    let rig = Rig::standard();
    (0..100).for_each(|_| _ = rig.queue.send("x".repeat(200 << 10)));
    rig.sim.fail(Operation::Send, Fault::ServerError, usize::MAX);
    let handler = rig.calls.handler(|_| reject_if(true));
    let worker = pollwright::Worker::new().max_buffer(2 << 20).map(rig.mapping(), handler);
    let worker = rig.sim.start(worker).await.unwrap();
    sleep(secs(60)).await;
    assert!((1..=13).contains(&worker.health().mappings[0].held), "{:?}", worker.health());
}
