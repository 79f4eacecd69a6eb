//! `/healthz`, `/readyz` and `/metrics`. They are served by the engine's thread, so if that is
//! wedged they do not answer, and a handler that blocks cannot silence them.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use metrics::{Key, Level, Metadata, Recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::spool::dropped_lines;
use super::{Count, Health, HealthState, Timing};

const BUCKETS: [f64; 12] = [0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 30.0, 120.0, 900.0, 3600.0, 43_200.0];
const METADATA: Metadata<'static> = Metadata::new("pollwright", Level::INFO, None);
/// One more closes the oldest. A probe asks as soon as it connects, so idle clients cannot keep it out.
const MAX_CONNECTIONS: usize = 64;
const REQUEST_DEADLINE: Duration = Duration::from_secs(5);

fn key(name: &'static str, health_state: &HealthState) -> Key {
    Key::from_parts(name, &[("mapping", health_state.telemetry().mapping().to_owned())])
}

pub(crate) async fn serve(listener: TcpListener, health_state: Vec<HealthState>) {
    let recorder =
        PrometheusBuilder::new().set_buckets(&BUCKETS).expect("there are buckets").build_recorder();
    for (mapping, &(timing, name, _)) in
        health_state.iter().flat_map(|mapping| Timing::ALL.iter().map(move |timing| (mapping, timing)))
    {
        mapping
            .telemetry()
            .metrics()
            .feed(timing, recorder.register_histogram(&key(name, mapping), &METADATA));
    }
    let (shared, mut connections) = (Arc::new((health_state, recorder)), JoinSet::new());
    let mut oldest_first = VecDeque::<AbortHandle>::new();
    // Samples pile up until they are sorted into buckets, whether or not anyone scrapes.
    let mut upkeep = tokio::time::interval(Duration::from_secs(1));
    loop {
        tokio::select! {
            biased;
            _ = upkeep.tick() => shared.1.handle().run_upkeep(),
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    oldest_first.retain(|connection| !connection.is_finished());
                    if oldest_first.len() >= MAX_CONNECTIONS && let Some(oldest) = oldest_first.pop_front() {
                        oldest.abort();
                    }
                    let exchange = timeout(REQUEST_DEADLINE, answer(stream, Arc::clone(&shared)));
                    oldest_first.push_back(connections.spawn(exchange));
                    // In a burst, each connection is served before the next ones can push it out.
                    tokio::task::yield_now().await;
                }
                // Out of descriptors, most likely. Trying again at once would only spin.
                Err(_) => _ = upkeep.tick().await,
            },
        }
    }
}

async fn answer(stream: TcpStream, shared: Arc<(Vec<HealthState>, PrometheusRecorder)>) {
    let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
        std::future::ready(Ok::<_, Infallible>(respond(request.uri().path(), &shared.0, &shared.1)))
    });
    let _ = hyper::server::conn::http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

fn respond(path: &str, health_state: &[HealthState], recorder: &PrometheusRecorder) -> Response<String> {
    let health = Health { mappings: health_state.iter().map(HealthState::read).collect() };
    let states =
        || health.mappings.iter().map(|mapping| format!("{}: {:?}\n", mapping.name, mapping.state)).collect();
    let verdict = |is_well| if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let (status, body) = match path {
        "/healthz" => (verdict(health.is_live()), states()),
        "/readyz" => (verdict(health.is_ready()), states()),
        "/metrics" => {
            for (mapping, health) in health_state.iter().zip(&health.mappings) {
                for &(count, name, _) in Count::ALL {
                    recorder
                        .register_counter(&key(name, mapping), &METADATA)
                        .absolute(mapping.telemetry().metrics().get(count));
                }
                for (name, _, _, value) in health.gauges() {
                    recorder.register_gauge(&key(name, mapping), &METADATA).set(value);
                }
            }
            let dropped = Key::from_static_name("pollwright_dropped_lines_total");
            recorder.register_counter(&dropped, &METADATA).absolute(dropped_lines());
            (StatusCode::OK, recorder.handle().render())
        }
        _ => (StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n".into()),
    };
    let response =
        Response::builder().status(status).header("content-type", "text/plain; version=0.0.4; charset=utf-8");
    response.body(body).expect("the header is valid")
}
