//! The two ways into the simulator: the SDK's HTTP client hook, and a loopback server.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::task::{Poll, ready};
use std::time::{Duration, SystemTime};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_smithy_async::rt::sleep::TokioSleep;
use aws_smithy_async::time::TimeSource;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::reply::ReplyBody;
use super::router::answer;
use super::{REGION, Sim, SimClock, sqs};

const MAX_REQUEST_SIZE: usize = 256 << 20;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

fn config(endpoint: &str) -> SdkConfig {
    SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::from_static(REGION))
        .endpoint_url(endpoint)
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new(
            "test",
            "test",
            None,
            None,
            "simulator",
        )))
        .sleep_impl(TokioSleep::new())
        .build()
}

pub(super) fn in_process(sim: &Sim) -> SdkConfig {
    let builder = config(sqs::ENDPOINT).into_builder().time_source(sim.world.lock().clock);
    let sim = sim.clone();
    let pools = Mutex::new(BTreeMap::new());
    let client = http_client_fn(move |settings, _| {
        let key = (settings.connect_timeout(), settings.read_timeout());
        pools.lock().entry(key).or_insert_with(|| SharedHttpConnector::new(sim.open())).clone()
    });
    builder.http_client(client).build()
}

impl TimeSource for SimClock {
    fn now(&self) -> SystemTime {
        self.time_at(Instant::now())
    }
}

impl HttpConnector for Sim {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let sim = self.clone();
        HttpConnectorFuture::new(async move {
            let request = request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
            let (head, body) = request.into_parts();
            let body = body.collect().await.map_err(ConnectorError::user)?.to_bytes();
            let response = answer(&sim, &head, &body).await;
            HttpResponse::try_from(response.map(|body| SdkBody::from_body_1_x(body.into_http(&sim))))
                .map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}

/// The simulator on a loopback port, from [`Sim::serve`]. It stops when dropped.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    task: AbortHandle,
}

impl Server {
    pub(super) async fn start(sim: Sim) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                // An error here passes: a client has gone, or the process has no file to spare.
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                };
                while connections.try_join_next().is_some() {}
                let _ = stream.set_nodelay(true);
                let sim = sim.open();
                let service = hyper::service::service_fn(move |request| serve(sim.clone(), request));
                connections.spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Ok(Self { address, task: task.abort_handle() })
    }

    /// The value for `AWS_ENDPOINT_URL`. Any keys and any region will do.
    pub fn endpoint_url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// A configuration that leads here, for [`Worker::sdk_config`](crate::Worker::sdk_config).
    pub fn sdk_config(&self) -> SdkConfig {
        config(&self.endpoint_url())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(
    sim: Sim,
    request: http::Request<Incoming>,
) -> Result<http::Response<BoxBody<Bytes, Infallible>>, Infallible> {
    let (head, body) = request.into_parts();
    // A body that is cut short or too long is answered as malformed.
    let body =
        Limited::new(body, MAX_REQUEST_SIZE).collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    Ok(answer(&sim, &head, &body).await.map(|body| body.into_http(&sim)))
}

impl ReplyBody {
    fn into_http(self, sim: &Sim) -> BoxBody<Bytes, Infallible> {
        match self {
            Self::Whole(bytes) => Full::new(bytes).boxed(),
            Self::Events(mut events) => {
                let sim = sim.clone();
                let frames = futures_util::stream::poll_fn(move |cx| {
                    let event = ready!(events.poll_recv(cx));
                    if sim.is_dead() {
                        return Poll::Pending;
                    }
                    Poll::Ready(event.map(|bytes| Ok(Frame::data(bytes))))
                });
                StreamBody::new(frames).boxed()
            }
        }
    }
}
