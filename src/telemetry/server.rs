//! `/healthz`, `/readyz` and `/metrics`. They are served by the engine's thread, so if that is
//! wedged they do not answer, and a handler that blocks cannot silence them.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use super::{Health, HealthState, prometheus};

/// One more closes the oldest. A probe asks as soon as it connects, so idle clients cannot keep it out.
const MAX_CONNECTIONS: usize = 64;
const REQUEST_DEADLINE: Duration = Duration::from_secs(5);
const ACCEPT_BACKOFF: Duration = Duration::from_secs(1);

pub(crate) async fn serve(listener: TcpListener, mappings: Vec<HealthState>) {
    for mapping in &mappings {
        mapping.telemetry().metrics().keep_histograms();
    }
    let mappings: Arc<[HealthState]> = mappings.into();
    let mut connections = JoinSet::new();
    let mut oldest_first = VecDeque::<AbortHandle>::new();
    loop {
        tokio::select! {
            biased;
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    oldest_first.retain(|connection| !connection.is_finished());
                    if oldest_first.len() >= MAX_CONNECTIONS && let Some(oldest) = oldest_first.pop_front() {
                        oldest.abort();
                    }
                    let exchange = timeout(REQUEST_DEADLINE, answer(stream, Arc::clone(&mappings)));
                    oldest_first.push_back(connections.spawn(exchange));
                    // In a burst, each connection is served before the next ones can push it out.
                    tokio::task::yield_now().await;
                }
                // Out of descriptors, most likely. Trying again at once would only spin.
                Err(_) => tokio::time::sleep(ACCEPT_BACKOFF).await,
            },
        }
    }
}

async fn answer(stream: TcpStream, mappings: Arc<[HealthState]>) {
    let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
        std::future::ready(Ok::<_, Infallible>(respond(request.uri().path(), &mappings)))
    });
    let _ = hyper::server::conn::http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

fn respond(path: &str, mappings: &[HealthState]) -> Response<String> {
    let health = Health { mappings: mappings.iter().map(HealthState::read).collect() };
    let states =
        || health.mappings.iter().map(|mapping| format!("{}: {:?}\n", mapping.name, mapping.state)).collect();
    let verdict = |is_well| if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let (status, body) = match path {
        "/healthz" => (verdict(health.is_live()), states()),
        "/readyz" => (verdict(health.is_ready()), states()),
        "/metrics" => (StatusCode::OK, prometheus::render(mappings)),
        _ => (StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n".into()),
    };
    let response =
        Response::builder().status(status).header("content-type", "text/plain; version=0.0.4; charset=utf-8");
    response.body(body).expect("the header is valid")
}
