//! Credentials that are slow, rotated or blocking, and clocks that are wrong.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, SharedCredentialsProvider};
use aws_smithy_async::time::SharedTimeSource;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_types::DateTime;
use aws_smithy_types::date_time::Format;
use parking_lot::Mutex;
use pollwright::sim::Sim;
use pollwright::{Error, Handle, Idempotency, Sender, StartingPosition, Stream, Worker};
use tokio::time::timeout;

use crate::support::*;

/// Checks each request's time and key as AWS does, before the simulator gets it.
#[derive(Debug, Clone)]
struct Gate {
    sim: Sim,
    clock: SharedTimeSource,
    seconds_ahead: Arc<AtomicI64>,
    /// Keys are numbers, and lower ones than this are refused.
    oldest_key: Arc<AtomicUsize>,
    refusals: Arc<AtomicUsize>,
}

impl Gate {
    fn new(sim: &Sim) -> Self {
        let (seconds_ahead, oldest_key, refusals) = Default::default();
        Self {
            sim: sim.clone(),
            clock: sim.sdk_config().time_source().unwrap(),
            seconds_ahead,
            oldest_key,
            refusals,
        }
    }

    /// `provider` is given the number of its call, from 0.
    fn config<F>(&self, provider: impl Fn(usize) -> F + Send + Sync + 'static) -> SdkConfig
    where
        F: Future<Output = provider::Result> + Send + 'static,
    {
        let connector = SharedHttpConnector::new(self.clone());
        let config = self.sim.sdk_config().into_builder().credentials_provider(counting(provider));
        config.http_client(http_client_fn(move |_, _| connector.clone())).build()
    }

    async fn start(&self, worker: Worker, config: SdkConfig) -> Result<Handle, Error> {
        self.sim.start_rigged(worker, config, Arc::new(|task| task)).await
    }
}

impl HttpConnector for Gate {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let now = DateTime::from(self.clock.now()).secs() + self.seconds_ahead.load(Relaxed);
        let header = |name| request.headers().get(name).unwrap();
        let signed_at = header("x-amz-date").parse::<jiff::Timestamp>().unwrap().as_second();
        let key = header("authorization").split(['=', '/']).nth(1).unwrap().parse::<usize>().unwrap();
        let code = if signed_at.abs_diff(now) > 300 {
            "InvalidSignatureException"
        } else if key < self.oldest_key.load(Relaxed) {
            "UnrecognizedClientException"
        } else {
            return self.sim.call(request);
        };
        self.refusals.fetch_add(1, Relaxed);
        let body = serde_json::json!({ "__type": code, "message": "Refused." }).to_string();
        let mut response = HttpResponse::new(400.try_into().unwrap(), body.into());
        response.headers_mut().insert("date", DateTime::from_secs(now).fmt(Format::HttpDate).unwrap());
        HttpConnectorFuture::ready(Ok(response))
    }
}

fn counting<F>(provider: impl Fn(usize) -> F + Send + Sync + 'static) -> SharedCredentialsProvider
where
    F: Future<Output = provider::Result> + Send + 'static,
{
    let loads = AtomicUsize::new(0);
    SharedCredentialsProvider::new(provide_credentials_fn(move || provider(loads.fetch_add(1, Relaxed))))
}

fn key(number: usize, expiry: Option<SystemTime>) -> provider::Result {
    Ok(Credentials::new(number.to_string(), "test", None, expiry, "tests"))
}

async fn lasting_key(number: usize) -> provider::Result {
    key(number, None)
}

fn both_sources(rig: &Rig) -> Worker {
    rig.sim.stream("events", 1);
    let stream = Stream::new("events").consumer("app").starting_position(StartingPosition::TrimHorizon);
    Worker::new().map(rig.mapping(), rig.calls.handler(succeed)).map(stream, rig.calls.handler(succeed))
}

async fn assert_both_flow(rig: &Rig, within: Duration) {
    let count = rig.calls.count() + 2;
    rig.send("message");
    rig.sim.stream("events", 1).put("key", "record");
    assert!(timeout(within, rig.calls.reach(count)).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_skewed_clock_costs_one_call_for_all_clients_and_may_be_put_right_later() {
    for skew in [-7200, 400] {
        let rig = Rig::standard();
        let gate = Gate::new(&rig.sim);
        gate.seconds_ahead.store(skew, Relaxed);
        let worker = gate.start(both_sources(&rig), gate.config(lasting_key)).await.unwrap();
        assert_both_flow(&rig, secs(30)).await;
        assert_eq!(gate.refusals.load(Relaxed), 1);

        gate.seconds_ahead.store(0, Relaxed);
        sleep(secs(120)).await;
        assert_both_flow(&rig, secs(5)).await;
        worker.shutdown().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn senders_and_idempotency_correct_their_clocks_too() {
    let rig = Rig::standard();
    let gate = Gate::new(&rig.sim);
    gate.seconds_ahead.store(3600, Relaxed);
    let config = gate.config(lasting_key);
    Sender::queue(&config, &rig.queue.url()).await.unwrap().send_json(&1).await.unwrap();
    assert!(Idempotency::open(&config, "once", "tests").await.is_ok());
    assert_eq!(rig.queue.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn keys_that_are_refused_by_a_true_clock_fail_the_start() {
    let rig = Rig::standard();
    let gate = Gate::new(&rig.sim);
    gate.oldest_key.store(usize::MAX, Relaxed);
    let error = gate.start(both_sources(&rig), gate.config(lasting_key)).await.unwrap_err();
    assert!(error.to_string().starts_with("no usable AWS credentials"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn credentials_that_are_refused_are_loaded_again_at_once() {
    let rig = Rig::standard();
    let gate = Gate::new(&rig.sim);
    let _worker = gate.start(both_sources(&rig), gate.config(lasting_key)).await.unwrap();
    sleep(secs(10)).await;
    gate.oldest_key.store(1, Relaxed);
    sleep(secs(25)).await;
    assert_both_flow(&rig, secs(5)).await;
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_outlasts_every_deadline_ends_and_holds_up_no_call() {
    for slowness in [12, 45] {
        let (rig, logs) = (Rig::standard(), Logs::capture());
        let gate = Gate::new(&rig.sim);
        let clock = gate.clock.clone();
        let config = gate.config(move |number| {
            let expiry = clock.now() + secs(600);
            async move {
                sleep(secs(if number == 0 { 0 } else { slowness })).await;
                key(number, Some(expiry))
            }
        });
        let _worker = gate.start(both_sources(&rig), config).await.unwrap();
        sleep(secs(600)).await;
        gate.oldest_key.store(1, Relaxed);
        sleep(secs(60)).await;
        assert_both_flow(&rig, secs(5)).await;
        assert_eq!(gate.refusals.load(Relaxed), 0);
        assert!(!logs.text().contains("a call to AWS"), "{}", logs.text());
    }
}

#[tokio::test(start_paused = true)]
async fn while_their_source_is_down_or_panics_the_last_credentials_are_used() {
    let (rig, logs) = (Rig::standard(), Logs::capture());
    let gate = Gate::new(&rig.sim);
    let expiry = gate.clock.now() + secs(60);
    let config = gate.config(move |number| async move {
        assert_ne!(number, 1, "the provider panics once");
        if number == 0 { key(0, Some(expiry)) } else { Err(CredentialsError::provider_error("it is down")) }
    });
    let _worker = gate.start(both_sources(&rig), config).await.unwrap();
    sleep(secs(300)).await;
    assert_both_flow(&rig, secs(5)).await;
    assert!(logs.text().contains("provider panicked") && logs.text().contains("it is down"));
}

#[tokio::test(start_paused = true)]
async fn a_sender_that_idles_past_expiry_after_a_failed_refresh_waits_for_new_credentials() {
    let rig = Rig::standard();
    let gate = Gate::new(&rig.sim);
    let clock = gate.clock.clone();
    let config = gate.config(move |number| {
        let expiry = clock.now() + secs(600);
        async move {
            sleep(secs(2)).await;
            if number == 1 {
                Err(CredentialsError::provider_error("it is down"))
            } else {
                key(number, Some(expiry))
            }
        }
    });
    let sender = Sender::queue(&config, &rig.queue.url()).await.unwrap();
    sender.send_json(&0).await.unwrap();
    sleep(secs(400)).await;
    sender.send_json(&1).await.unwrap();
    sleep(secs(3600)).await;
    gate.oldest_key.store(1, Relaxed);
    sender.send_json(&2).await.unwrap();
    assert_eq!((rig.queue.len(), gate.refusals.load(Relaxed)), (3, 0));
}

#[tokio::test]
async fn a_provider_that_blocks_its_thread_does_not_stop_the_engine() {
    let rig = Rig::standard();
    let server = rig.sim.serve().await.unwrap();
    let (_held, gate) = mpsc::channel::<()>();
    let (gate, is_blocking) = (Mutex::new(gate), Arc::new(tokio::sync::SetOnce::new()));
    let provider = counting({
        let is_blocking = Arc::clone(&is_blocking);
        move |number| {
            if number > 0 {
                let _ = is_blocking.set(());
                let _ = gate.lock().recv();
            }
            std::future::ready(key(number, Some(SystemTime::now() + secs(1))))
        }
    });
    let config = server.sdk_config().into_builder().credentials_provider(provider).build();
    let worker = Worker::new().sdk_config(&config).shutdown_grace(secs(2));
    let worker = worker.map(rig.mapping(), rig.calls.handler(succeed)).start().await.unwrap();
    while is_blocking.get().is_none() {
        rig.send("a");
        sleep(millis(100)).await;
    }
    assert!(timeout(secs(60), worker.shutdown()).await.is_ok());
}
