//! Two mappings on one queue.

use pollwright::{Error, Queue, Worker};

use crate::command::Shell;
use crate::support::*;

const A: &str = r#"{"body":{"kind":["a"],"n":[1]}}"#;
const B: &str = r#"{"body":{"kind":["b"]}}"#;

async fn start(rig: &Rig, first: Queue, second: Queue) -> Result<pollwright::Handle, Error> {
    let worker = Worker::new().map(first.name("first"), rig.calls.handler(succeed));
    rig.sim.start(worker.map(second.name("second"), rig.calls.handler(succeed))).await
}

#[tokio::test(start_paused = true)]
async fn different_filters_on_one_queue_stop_the_start_however_it_is_named() {
    let rig = Rig::standard();
    rig.send("x");
    for address in ["jobs".to_owned(), rig.queue.url().to_string(), rig.queue.arn().to_string()] {
        let second = || Queue::new(&address);
        for second in [second().filter(B), second(), second().filter(A).unwrap(false)] {
            let error = start(&rig, rig.mapping().filter(A), second).await.unwrap_err();
            assert!(
                matches!(&error, Error::Settings(text) if text.message().contains("\"first\" reads the same queue")),
                "{error}"
            );
        }
    }
    assert_eq!(rig.receive_counts(), [0]);
}

#[tokio::test(start_paused = true)]
async fn the_same_filters_or_another_queue_are_allowed() {
    let rig = Rig::standard();
    let reordered = rig.mapping().filter(B).filter(r#"{ "body": { "n": [1], "kind": ["a"] } }"#);
    let _worker = start(&rig, rig.mapping().filter(A).filter(B), reordered).await.unwrap();
    let _worker = start(&rig, rig.mapping().filter(A), Queue::new("jobs-dlq").filter(B)).await.unwrap();
    let _worker = start(&rig, rig.mapping().filter(A), rig.mapping().filter(B).enabled(false)).await.unwrap();
}

#[tokio::test]
async fn check_refuses_them_too() {
    let rig = Rig::standard();
    let shell = Shell::on(&rig.sim).await;
    let first = format!("[[mapping]]\nhandler = 'h'\nname = 'first'\nqueue = 'jobs'\nfilters = ['{A}']\n");
    shell.write("worker.toml", format!("{first}[[mapping]]\nhandler = 'h'\nqueue = '{}'\n", rig.queue.arn()));
    let ran = shell.run("check").await;
    assert!(ran.code == 1 && ran.out.contains("reads the same queue"), "{ran:?}");
}

#[cfg(feature = "kinesis")]
#[tokio::test(start_paused = true)]
async fn one_consumer_of_a_stream_is_one_mapping_however_the_stream_is_named() {
    let rig = Rig::standard();
    let mut worker = Worker::new();
    for (name, address) in [("a", "events".to_owned()), ("b", rig.sim.stream("events", 1).arn().to_string())]
    {
        let mapping = pollwright::Stream::new(address).name(name).consumer("app");
        worker = worker
            .map(mapping.starting_position(pollwright::StartingPosition::Latest), rig.calls.handler(succeed));
    }
    assert!(
        rig.sim.start(worker).await.unwrap_err().to_string().contains("another mapping has this `consumer`")
    );
}
