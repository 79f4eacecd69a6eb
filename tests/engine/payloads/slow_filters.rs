//! Records that take long to match.

use pollwright::sim::NewMessage;
use serde_json::json;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_record_that_is_slow_to_match_gets_the_same_verdict_and_keeps_its_place() {
    let rig = Rig::fifo();
    let list = |last: &str| format!(r#"{{"n":[{}{last}]}}"#, "0,".repeat(500));
    let bodies = [list("7"), list("0"), list("\"7\""), r#"{"n":7}"#.into()];
    bodies.iter().for_each(|body| _ = rig.queue.send(NewMessage::new(body).group("g")));
    let pattern = json!({ "body": { "n": (1..500).collect::<Vec<_>>() } });
    let worker = rig.start_batch(rig.mapping().filter(pattern.to_string()), all_succeed).await;
    rig.queue.drained().await;
    assert_eq!(rig.calls.bodies(), [&*bodies[0], &*bodies[3]]);
    assert_eq!((rig.dead_bodies(), worker.health().mappings[0].filtered), (vec![bodies[2].clone()], 1));
}
