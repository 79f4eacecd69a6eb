//! The `commands` scenario: `send` and `dlq redrive`, beside sixteen loops on the SDK.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, SendMessageBatchRequestEntry};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use pollwright::sim::{NewMessage, Sim};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::consumers::{Consumer, Job, SOURCE};
use crate::queues::ROUND_TRIP;
use crate::trial::{Trial, heading, quantile, row};

const DLQ: &str = "bench-dlq";
const LOOPS: usize = 16;
const ROUNDS: usize = 3;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct CommandLoad {
    is_redrive: bool,
    is_hand_written: bool,
}

fn input_file() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("commands.jsonl")
}

impl CommandLoad {
    pub fn run(self) -> ExitCode {
        if self.is_hand_written {
            hand_written(self.is_redrive);
            return ExitCode::SUCCESS;
        }
        let mut command = Command::new(env!("CARGO_BIN_EXE_pollwright"));
        if self.is_redrive {
            command.args(["dlq", "redrive", DLQ]);
        } else {
            command.args(["send", SOURCE, "--file"]).arg(input_file());
        }
        panic!("{}", command.exec())
    }

    /// Returns the messages a second and the microseconds of CPU a message, from the process's start to its exit.
    async fn measure(self, messages: usize, round_trip: Duration) -> [f64; 2] {
        let sim = Sim::new();
        let queue = sim.queue(SOURCE).with_redrive(5);
        let bodies = (0..messages).map(|id| Job { id: id.to_string(), ..Job::default() }.body());
        if self.is_redrive {
            let note = serde_json::json!({
                "version": 1, "reason": "timeout", "attempts": 5, "origin": queue.arn(), "message_id": "m",
            });
            let (dlq, note) = (sim.queue(DLQ), note.to_string());
            bodies
                .for_each(|body| _ = dlq.send(NewMessage::new(body).attribute("pollwright.failure", &*note)));
        } else {
            std::fs::write(input_file(), bodies.collect::<Vec<_>>().join("\n")).unwrap();
        }
        sim.set_latency(round_trip);
        let server = sim.serve().await.unwrap();
        let (began, cpu_before) = (Instant::now(), cpu_of_ended_children());
        let mut trial = Trial::start(Consumer::Command(self), &server);
        while trial.is_running() {
            sleep(Duration::from_millis(5)).await;
        }
        let (seconds, cpu) = (began.elapsed().as_secs_f64(), cpu_of_ended_children() - cpu_before);
        assert_eq!((queue.len(), sim.queue(DLQ).len()), (messages, 0));
        let _ = std::fs::remove_file(input_file());
        [messages as f64 / seconds, cpu.as_secs_f64() * 1e6 / messages as f64]
    }
}

fn cpu_of_ended_children() -> Duration {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(13).take(2);
    Duration::from_millis(user_and_system.map(|ticks| 10 * ticks.parse::<u64>().unwrap()).sum())
}

pub async fn commands() {
    for (name, is_redrive) in [("send", false), ("dlq redrive", true)] {
        for (messages, round_trip) in [(100_000, Duration::ZERO), (20_000, ROUND_TRIP)] {
            heading(&format!("{name}: {messages} messages, {round_trip:?} round trip; median of {ROUNDS}"));
            let mut runs = [Vec::new(), Vec::new()];
            for _ in 0..ROUNDS {
                for (is_hand_written, runs) in [false, true].into_iter().zip(&mut runs) {
                    runs.push(
                        CommandLoad { is_redrive, is_hand_written }.measure(messages, round_trip).await,
                    );
                }
            }
            for (figure, label) in ["messages a second", "CPU a message, µs"].into_iter().enumerate() {
                let median =
                    |runs: &Vec<[f64; 2]>| quantile(runs.iter().map(|run| run[figure]).collect(), 0.5);
                row(label, runs.each_ref().map(median));
            }
        }
    }
}

/// It checks no message, copies no attribute, and retries no entry.
#[tokio::main]
async fn hand_written(is_redrive: bool) {
    let config = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    let client = aws_sdk_sqs::Client::new(&config);
    let find = async |name| client.get_queue_url().queue_name(name).send().await.unwrap().queue_url;
    let url = find(SOURCE).await;
    let send = async |bodies: Vec<&str>| {
        let entries = bodies.into_iter().enumerate().map(|(id, body)| {
            SendMessageBatchRequestEntry::builder().id(id.to_string()).message_body(body).build().unwrap()
        });
        let request = client.send_message_batch().set_queue_url(url.clone());
        assert!(request.set_entries(Some(entries.collect())).send().await.unwrap().failed.is_empty());
    };
    if !is_redrive {
        let text = std::fs::read_to_string(input_file()).unwrap();
        return stream::iter(text.lines()).chunks(10).for_each_concurrent(LOOPS, &send).await;
    }
    let dlq = find(DLQ).await;
    let one_loop = async |_| {
        let receive = client.receive_message().set_queue_url(dlq.clone());
        let receive = receive.max_number_of_messages(10).wait_time_seconds(1).message_attribute_names("All");
        while let Some(messages) = receive.clone().send().await.unwrap().messages.filter(|it| !it.is_empty())
        {
            send(messages.iter().filter_map(|message| message.body()).collect()).await;
            let entries = messages.into_iter().enumerate().map(|(id, message)| {
                let entry = DeleteMessageBatchRequestEntry::builder().id(id.to_string());
                entry.set_receipt_handle(message.receipt_handle).build().unwrap()
            });
            let delete = client.delete_message_batch().set_queue_url(dlq.clone());
            delete.set_entries(Some(entries.collect())).send().await.unwrap();
        }
    };
    join_all((0..LOOPS).map(one_loop)).await;
}
