//! Three workers on LocalStack under traffic, while they are killed, suspended, redeployed and cut off.
//! `CHAOS_SECONDS` sets how long that goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use pollwright::StreamLetter;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::proxy::{Mode, Proxy};
use crate::queues::Queue;
use crate::streams::Stream;
use crate::support::{Process, Site, localstack};

const WORKERS: usize = 3;
/// The first letter of an id is its key, and tells its source: the standard queue, the FIFO one or the stream.
const KEYS: [&str; 3] = ["abcd", "fghi", "stuv"];

struct Sources {
    queue: Queue,
    fifo: Queue,
    stream: Stream,
    stream_letters: Queue,
}

#[tokio::test]
#[ignore = "needs LocalStack: run tests/run"]
async fn every_id_is_accounted_for_through_kills_suspensions_and_cut_connections() {
    let seconds = std::env::var("CHAOS_SECONDS").map_or(25, |seconds| seconds.parse().unwrap());
    let sources = Sources {
        queue: Queue::create("").await,
        fifo: Queue::create(".fifo").await,
        stream: Stream::create(&localstack(), 4, "").await,
        stream_letters: Queue::create("").await,
    };
    let proxy = Proxy::start(&localstack()).await;
    let site = Site::new(&proxy.endpoint, &sources.settings());
    let mut workers: Vec<Process> = (0..WORKERS).map(|_| site.start()).collect();
    site.until(async || site.log().matches("consuming").count() == 3 * WORKERS).await;

    let until = Instant::now() + Duration::from_secs(seconds);
    let (sent, blows) = tokio::join!(sources.traffic(until), strike(&site, &proxy, &mut workers, until));

    let (rejects, good): (BTreeSet<_>, BTreeSet<_>) = sent.iter().cloned().partition(|id| is_reject(id));
    let letters = std::cell::RefCell::new(BTreeMap::new());
    site.until(async || {
        let more = sources.take_letters().await;
        let (handled, letters) = (BTreeSet::from_iter(site.ids("ok")), &mut *letters.borrow_mut());
        letters.extend(more);
        sent.iter().all(|id| handled.contains(id) || letters.contains_key(id))
    })
    .await;
    site.until(async || sources.queue.is_empty().await && sources.fifo.is_empty().await).await;
    for worker in workers {
        worker.terminate().await;
    }

    // SQS may also move a good message that ran out of receives. A worker dead-letters only the rejects.
    let (handled, letters) = (site.ids("ok"), letters.into_inner());
    let moved = good.iter().filter(|id| letters.contains_key(*id)).count();
    assert!(letters.iter().all(|(id, &is_by_worker)| !is_by_worker || rejects.contains(id)), "{letters:?}");
    assert!(rejects.iter().all(|id| letters.contains_key(id)) && handled.iter().all(|id| good.contains(id)));
    let mut seen = BTreeSet::new();
    let firsts: Vec<&String> = handled.iter().filter(|&id| seen.insert(id)).collect();
    for key in KEYS[1..].concat().chars() {
        assert!(firsts.iter().filter(|id| id.starts_with(key)).is_sorted(), "{key} ran out of order");
    }
    let (sent, firsts, repeats, rejects) =
        (sent.len(), firsts.len(), handled.len() - firsts.len(), rejects.len());
    println!(
        "{blows:?}\n{sent} sent: {firsts} handled, {rejects} rejected, {moved} moved by SQS; {repeats} repeats"
    );
}

fn is_reject(id: &str) -> bool {
    id.ends_with("13")
}

impl Sources {
    fn settings(&self) -> String {
        let stream = format!(
            "stream = '{}'\nconsumer = 'app'\nstarting_position = 'trim_horizon'\ndead_letter = '{}'",
            self.stream.name,
            self.stream_letters.name()
        );
        let mapping = |handler, source: String| {
            let retries = "max_attempts = 100\nbackoff = { initial = '1s', max = '1s' }";
            format!("[[mapping]]\nhandler = '{handler}'\n{source}\n{retries}\n")
        };
        "shutdown_grace = '6s'\n".to_owned()
            + &mapping("drill_batch", format!("queue = '{}'", self.queue.name()))
            + &mapping("drill", format!("queue = '{}'", self.fifo.name()))
            + &mapping("drill", stream)
    }

    /// Sends straight to LocalStack, and returns the ids.
    async fn traffic(&self, until: Instant) -> Vec<String> {
        let (mut rng, mut sent) = (Rng::with_seed(1), Vec::new());
        for round in (0..).take_while(|_| Instant::now() < until) {
            let [queue, fifo, stream] = KEYS.map(|keys| {
                let id = format!("{}{round:07}", rng.choice(keys.chars().collect::<Vec<_>>()).unwrap());
                let sleep_ms = if rng.u8(..200) == 0 { 6000 } else { rng.u64(..100) };
                sent.push(id.clone());
                json!({ "id": id, "sleep_ms": sleep_ms, "fail_times": u8::from(rng.u8(..50) == 0), "reject": is_reject(&id) })
            });
            let put = self.stream.put(&stream["id"].as_str().unwrap()[..1], stream.to_string());
            tokio::join!(
                self.queue.send(queue),
                self.fifo.send(fifo),
                put,
                sleep(Duration::from_millis(100))
            );
        }
        sent
    }

    /// Each new letter's id, and whether a worker sent it.
    async fn take_letters(&self) -> Vec<(String, bool)> {
        let id =
            |body: &[u8]| serde_json::from_slice::<Value>(body).unwrap()["id"].as_str().unwrap().to_owned();
        let mut letters = Vec::new();
        for queue in [&self.queue, &self.fifo] {
            for letter in queue.take_from(&queue.dead_url).await {
                letters.push((id(letter.body().unwrap().as_bytes()), letter.message_attributes.is_some()));
            }
        }
        for letter in self.stream_letters.take_from(&self.stream_letters.url).await {
            letters.push((
                id(&serde_json::from_str::<StreamLetter>(letter.body().unwrap()).unwrap().data),
                true,
            ));
        }
        letters
    }
}

/// Deals each kind of blow in turn, and counts them.
async fn strike(
    site: &Site,
    proxy: &Proxy,
    workers: &mut [Process],
    until: Instant,
) -> BTreeMap<&'static str, usize> {
    let (mut rng, mut blows) = (Rng::with_seed(2), BTreeMap::new());
    let kinds = ["KILL", "cut", "STOP", "TERM", "hang"];
    for blow in kinds.into_iter().cycle() {
        if Instant::now() >= until && blows.len() == kinds.len() {
            break;
        }
        sleep(Duration::from_millis(rng.u64(1000..4000))).await;
        // Some are shorter than the visibility timeout, and some longer than a lease.
        let (worker, length) = (&mut workers[rng.usize(..WORKERS)], Duration::from_millis(rng.u64(..15_000)));
        assert_eq!(worker.0.try_wait().unwrap(), None, "a worker ended by itself:\n{}", site.log());
        match blow {
            "KILL" | "TERM" => {
                worker.signal(blow).await;
                let code = std::mem::replace(worker, site.start()).exit_code().await;
                assert_eq!(code, (blow == "TERM").then_some(0));
            }
            "STOP" => {
                worker.signal("STOP").await;
                sleep(length).await;
                worker.signal("CONT").await;
            }
            _ => {
                proxy.set(if blow == "cut" { Mode::Cut } else { Mode::Hang });
                sleep(if blow == "cut" { length / 5 } else { length }).await;
                proxy.set(Mode::Forward);
            }
        }
        *blows.entry(blow).or_default() += 1;
    }
    blows
}
