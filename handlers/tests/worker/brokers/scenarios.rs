//! What every broker's source must survive. [`for_broker`] makes tests of these.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::{Value, json};

use super::{Server, TestQueue, ministack, site, start_trusting};
use crate::proxy::{Mode, Proxy};
use crate::support::{Process, Site, config, unique};

/// No broker accepts it, and no output may show it.
const WRONG_PASSWORD: &str = "hunter2-is-wrong";

macro_rules! for_broker {
    ($queue:ty) => {
        $crate::brokers::scenarios::for_broker!(
            $queue:
            every_id_is_accounted_for_through_kills_and_cut_connections,
            every_id_is_accounted_for_through_a_killed_broker,
            a_frozen_connection_is_replaced,
            a_deploy_repeats_nothing,
            the_next_host_takes_over,
            tls_needs_a_trusted_authority_and_the_right_host_name,
            a_rotated_secret_is_read_again,
            a_wrong_password_stops_the_start_and_is_never_shown
        );
    };
    ($queue:ty: $($scenario:ident),+) => {$(
        #[tokio::test]
        #[ignore = "needs the brokers: run TEST_BROKERS=1 tests/run"]
        async fn $scenario() {
            $crate::brokers::scenarios::$scenario::<$queue>().await;
        }
    )+};
}
pub(super) use for_broker;

/// A queue of drill messages and its dead-letter queue. The ids are numbers, and every 50th is rejected.
struct Rig<Q> {
    queue: Q,
    letters: Q,
}

impl<Q: TestQueue> Rig<Q> {
    async fn on(server: &Server) -> Self {
        Self { queue: Q::create(server).await, letters: Q::create(server).await }
    }

    /// `connection` is the broker's keys but `queue`.
    fn site(&self, connection: &str) -> Site {
        site(&format!(
            "shutdown_grace = '20s'\n[[mapping]]\nhandler = 'drill'\n{} = {{ {connection}, queue = '{}' }}\n\
             dead_letter = '{}'\nbackoff = {{ initial = '100ms', max = '100ms' }}\n",
            Q::PRODUCT.key(),
            self.queue.name(),
            self.letters.name(),
        ))
    }

    fn site_at(&self, url: &str) -> Site {
        self.site(&format!("url = '{url}'"))
    }

    async fn send(&self, ids: Range<u32>) {
        let body = |id: u32| {
            let fail_times = u8::from(id % 20 == 7);
            json!({ "id": id.to_string(), "sleep_ms": 50, "fail_times": fail_times, "reject": is_reject(id) })
        };
        self.queue.send(&ids.map(|id| body(id).to_string()).collect::<Vec<_>>()).await;
    }

    /// Waits until each of these ids was handled or dead-lettered, as it deserves.
    async fn account_for(&self, site: &Site, ids: Range<u32>) {
        let (rejects, good): (BTreeSet<u32>, BTreeSet<u32>) = ids.partition(|&id| is_reject(id));
        site.until(async || good.is_subset(&site.ids("ok").iter().map(|id| id.parse().unwrap()).collect()))
            .await;
        let lettered = parking_lot::Mutex::new(BTreeSet::new());
        site.until(async || {
            let bodies = self.letters.take_all().await;
            lettered.lock().extend(bodies.iter().map(|body| id_of(body)));
            rejects.is_subset(&lettered.lock())
        })
        .await;
        assert!(lettered.lock().iter().all(|&id| is_reject(id)), "{lettered:?}");
    }
}

fn is_reject(id: u32) -> bool {
    id % 50 == 13
}

fn id_of(body: &[u8]) -> u32 {
    serde_json::from_slice::<Value>(body).unwrap()["id"].as_str().unwrap().parse().unwrap()
}

/// Waits until so many more calls have succeeded.
async fn progress(site: &Site, calls: usize) {
    site.until_events("ok", site.events("ok").len() + calls).await;
}

/// The log of a worker that must refuse to start.
async fn refusal(site: &Site, worker: Process) -> String {
    assert!(matches!(worker.exit_code().await, Some(1 | 2)), "{}", site.log());
    assert!(site.events("start").is_empty());
    site.log()
}

pub async fn every_id_is_accounted_for_through_kills_and_cut_connections<Q: TestQueue>() {
    let server = Server::shared(Q::PRODUCT);
    let (rig, proxy) = (Rig::<Q>::on(&server).await, server.proxy().await);
    let site = rig.site_at(&server.url_at(proxy.address()));
    let mut workers = [site.start(), site.start()];
    for round in 0..4 {
        // A cut would stop the start of a worker that has not connected yet.
        site.until(async || site.log().matches("consuming").count() >= 2 + round as usize).await;
        tokio::join!(progress(&site, 20), rig.send(round * 200..round * 200 + 100));
        proxy.set(Mode::Forward);
        tokio::join!(progress(&site, 20), rig.send(round * 200 + 100..round * 200 + 200));
        let victim = std::mem::replace(&mut workers[round as usize % 2], site.start());
        victim.signal("KILL").await;
        assert_eq!(victim.exit_code().await, None);
    }
    rig.account_for(&site, 0..800).await;
}

pub async fn every_id_is_accounted_for_through_a_killed_broker<Q: TestQueue>() {
    let mut server = Server::private(Q::PRODUCT).await;
    let rig = Rig::<Q>::on(&server).await;
    rig.send(0..600).await;
    let site = rig.site_at(&server.url());
    let worker = site.start();
    // RabbitMQ does not recover a quorum queue that was declared in the last second before it was killed.
    progress(&site, 400).await;
    server.restart().await;
    rig.send(600..620).await;
    rig.account_for(&site, 0..620).await;
    worker.terminate().await;
}

pub async fn a_frozen_connection_is_replaced<Q: TestQueue>() {
    let server = Server::shared(Q::PRODUCT);
    let (rig, frozen) = (Rig::<Q>::on(&server).await, server.proxy().await);
    let site = rig.site(&format!("url = ['{}', '{}']", server.url_at(frozen.address()), server.url()));
    rig.send(0..300).await;
    let worker = site.start();
    progress(&site, 20).await;
    frozen.set(Mode::Hang);
    rig.account_for(&site, 0..300).await;
    worker.terminate().await;
}

pub async fn a_deploy_repeats_nothing<Q: TestQueue>() {
    let server = Server::shared(Q::PRODUCT);
    let rig = Rig::<Q>::on(&server).await;
    let site = rig.site_at(&server.url());
    rig.send(0..400).await;
    for _ in 0..3 {
        let worker = site.start();
        progress(&site, 30).await;
        worker.terminate().await;
    }
    let worker = site.start();
    rig.account_for(&site, 0..400).await;
    worker.terminate().await;
    assert_eq!(site.ids("ok").len(), (0..400).filter(|&id| !is_reject(id)).count());
    assert!(rig.queue.take_all().await.is_empty());
}

pub async fn the_next_host_takes_over<Q: TestQueue>() {
    let server = Server::shared(Q::PRODUCT);
    let (rig, first, second) = (Rig::<Q>::on(&server).await, server.proxy().await, server.proxy().await);
    let [first_url, second_url] = [&first, &second].map(|host| server.url_at(host.address()));
    let site = rig.site(&format!("url = ['{first_url}', '{second_url}']"));
    first.set(Mode::Cut);
    let worker = site.start();
    rig.send(0..50).await;
    rig.account_for(&site, 0..50).await;

    first.set(Mode::Forward);
    second.set(Mode::Cut);
    rig.send(50..100).await;
    rig.account_for(&site, 50..100).await;
    worker.terminate().await;
    assert!(!site.log().contains("test:test"), "{}", site.log());
}

pub async fn tls_needs_a_trusted_authority_and_the_right_host_name<Q: TestQueue>() {
    let server = Server::shared(Q::PRODUCT);
    let rig = Rig::<Q>::on(&server).await;
    rig.send(0..20).await;

    let untrusting = rig.site_at(&server.tls_url());
    // The certificate does not name this loopback address.
    let alias = Proxy::start_on("127.0.0.2", &server.tls_address()).await;
    let misnamed = rig.site_at(&Q::PRODUCT.url(true, "test:test@", alias.address()));
    let logs =
        tokio::join!(refusal(&untrusting, untrusting.start()), refusal(&misnamed, start_trusting(&misnamed)));
    assert!(logs.0.contains("certificate") && logs.0.contains(&server.tls_address()), "{}", logs.0);
    assert!(logs.1.contains("certificate") && logs.1.contains("127.0.0.2"), "{}", logs.1);

    let site = rig.site_at(&server.tls_url());
    let worker = start_trusting(&site);
    rig.account_for(&site, 0..20).await;
    worker.terminate().await;
}

pub async fn a_rotated_secret_is_read_again<Q: TestQueue>() {
    let mut server = Server::private(Q::PRODUCT).await;
    let rig = Rig::<Q>::on(&server).await;
    let secrets = aws_sdk_secretsmanager::Client::new(&config(&ministack()));
    let created = secrets.create_secret().name(unique("broker")).secret_string("{}").send();
    let arn = created.await.unwrap().arn.unwrap();
    let store = async |password: &str| {
        let login = json!({ "username": "worker", "password": password }).to_string();
        secrets.put_secret_value().secret_id(&arn).secret_string(login).send().await.unwrap();
    };
    let proxy = server.proxy().await;
    let site = rig.site(&format!("url = '{}', secret = '{arn}'", Q::PRODUCT.url(false, "", proxy.address())));

    // The second has characters that mean something in a URL or a frame.
    let passwords = ["first-s3cret", "second:s3cret/@#%"];
    let mut worker = None;
    for (round, password) in (0..).zip(passwords) {
        server.set_worker_password(password).await;
        store(password).await;
        proxy.set(Mode::Forward);
        worker.get_or_insert_with(|| {
            Process(site.command().env("RUST_LOG", "pollwright=trace,info").spawn().unwrap())
        });
        rig.send(round * 20..round * 20 + 20).await;
        rig.account_for(&site, round * 20..round * 20 + 20).await;
    }
    worker.unwrap().terminate().await;
    assert!(!site.log().contains("s3cret"), "{}", site.log());
}

pub async fn a_wrong_password_stops_the_start_and_is_never_shown<Q: TestQueue>() {
    let server = Server::shared(Q::PRODUCT);
    let rig = Rig::<Q>::on(&server).await;
    let login = format!("test:{WRONG_PASSWORD}@");
    let refuse = async |url: String| {
        let site = rig.site_at(&url);
        let log = refusal(&site, Process(site.command().env("RUST_LOG", "trace").spawn().unwrap())).await;
        assert!(!log.contains(WRONG_PASSWORD), "{log}");
        log
    };
    let log = refuse(Q::PRODUCT.url(false, &login, &server.address())).await;
    assert!(log.contains("password") && log.contains(&server.address()), "{log}");
    refuse(Q::PRODUCT.url(false, &login, "127.0.0.1:no-port")).await;
    refuse(format!("http://{login}{}", server.address())).await;
}
