//! Many messages at once: calls overlap, and still nothing is lost or reordered.

use std::collections::BTreeMap;

use pollwright::sim::{Fault, Operation, SimQueue};

use super::letter;
use crate::command::Shell;
use crate::support::*;

fn by_group(queue: &SimQueue) -> BTreeMap<Option<String>, Vec<String>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    queue.messages().into_iter().for_each(|it| groups.entry(it.group).or_default().push(it.body));
    groups
}

#[tokio::test]
async fn a_redrive_keeps_the_order_of_each_of_many_groups() {
    let rig = Rig::fifo();
    let (shell, dead) =
        (Shell::on(&rig.sim).await, rig.sim.queue("jobs-dlq.fifo").with_short_replies(3..=10));
    for number in 0..600 {
        dead.send(letter(&number.to_string(), "bad", &rig.queue).group((number % 23).to_string()));
    }
    let before = by_group(&dead);
    rig.sim.fail(Operation::Delete, Fault::Delay(millis(50)), 3);
    let ran = shell.run("dlq redrive jobs-dlq.fifo").await;
    assert_eq!((ran.code, by_group(&rig.queue), dead.len()), (0, before, 0), "{ran:?}");
}

#[tokio::test]
async fn a_refusal_among_calls_that_succeed_loses_repeats_and_hides_nothing() {
    for operation in [Operation::Receive, Operation::Delete] {
        let rig = Rig::standard();
        // With this policy, each dead letter that stays is replaced by a copy.
        let (shell, dead) = (Shell::on(&rig.sim).await, rig.sim.queue("jobs-dlq").with_redrive(1));
        (0..200).for_each(|_| _ = dead.send(letter("a", "bad", &rig.queue)));
        // The third wave has the fourth to the seventh call.
        rig.sim.fail(operation, Fault::Delay(millis(0)), 4);
        rig.sim.fail(operation, Fault::Deny, 1);
        let ran = shell.run("dlq drop jobs-dlq --yes").await;
        let left = if operation == Operation::Receive { 170 } else { 140 };
        assert_eq!((ran.code, dead.len(), dead.visible()), (1, left, left), "{ran:?}");
    }
}

#[tokio::test]
async fn a_file_that_is_sorted_by_key_fills_its_calls_and_keeps_its_order() {
    let rig = Rig::fifo();
    let shell = Shell::on(&rig.sim).await;
    let line = |number: usize| format!(r#"{{"k":{},"n":{number}}}"#, number / 200);
    let lines: Vec<_> = (0..2000).map(line).collect();
    shell.write("lines", lines.join("\n"));
    assert_eq!(shell.run("send jobs.fifo --file lines --key-field k").await.code, 0);
    assert_eq!(by_group(&rig.queue).into_values().flatten().collect::<Vec<_>>(), lines);
    assert_eq!(rig.sim.calls(Operation::Send), 200);
}
