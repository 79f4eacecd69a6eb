//! The Lambda Runtime API, on a loopback port.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::lambda::context::InvocationContext;

/// Lambda's own limit, to the byte.
const MAX_RESPONSE_SIZE: usize = (6 << 20) + 100;
/// The wait after a connection could not be accepted, as when the worker is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) enum Heard {
    Next(oneshot::Sender<(InvocationContext, Bytes)>),
    Answer { id: String, result: Result<Bytes, String> },
    InitError(String),
}

pub(super) struct RuntimeApi {
    pub address: SocketAddr,
    pub heard: mpsc::Receiver<Heard>,
    _server: JoinSet<()>,
}

impl RuntimeApi {
    pub async fn start() -> std::io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (tell, heard) = mpsc::channel(2);
        let mut server = JoinSet::new();
        let address = listener.local_addr()?;
        server.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                };
                while connections.try_join_next().is_some() {}
                let _ = stream.set_nodelay(true);
                let tell = tell.clone();
                let service = hyper::service::service_fn(move |request| answer(request, tell.clone()));
                connections.spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Ok(Self { address, heard, _server: server })
    }
}

async fn answer(
    request: Request<Incoming>,
    tell: mpsc::Sender<Heard>,
) -> http::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let reply = |status, body| {
        Response::builder().status(status).header("content-type", "application/json").body(Full::from(body))
    };
    let body = Limited::new(body, MAX_RESPONSE_SIZE).collect().await.map(|body| body.to_bytes());
    let status = if body.is_ok() { 202 } else { 413 };
    let body = body.map_err(|_| "the function's response is over 6 MiB, or was cut short".to_owned());
    let path: Vec<&str> = head.uri.path().trim_start_matches("/2018-06-01/runtime/").split('/').collect();
    let heard = match (head.method.as_str(), &path[..]) {
        ("GET", ["invocation", "next"]) => {
            let (request, invocation) = oneshot::channel();
            let _ = tell.send(Heard::Next(request)).await;
            let Ok((context, event)) = invocation.await else { return reply(500, "{}") };
            return (Response::builder().header("content-type", "application/json"))
                .header("lambda-runtime-aws-request-id", context.request_id)
                .header("lambda-runtime-deadline-ms", context.deadline_ms)
                .header("lambda-runtime-invoked-function-arn", context.function_arn)
                .header("lambda-runtime-trace-id", context.trace_id)
                .body(event.into());
        }
        ("POST", ["invocation", id, "response"]) => Heard::Answer { id: (*id).into(), result: body },
        ("POST", ["invocation", id, "error"]) => {
            Heard::Answer { id: (*id).into(), result: body.and_then(|json| Err(error_text(&json))) }
        }
        ("POST", ["init", "error"]) => {
            Heard::InitError(body.map_or_else(|problem| problem, |json| error_text(&json)))
        }
        _ => return reply(404, "{}"),
    };
    let _ = tell.send(heard).await;
    reply(status, r#"{"status":"OK"}"#)
}

fn error_text(json: &[u8]) -> String {
    let error: Value = serde_json::from_slice(json).unwrap_or_default();
    let [kind, message] = ["errorType", "errorMessage"].map(|field| error[field].as_str());
    format!("{}: {}", kind.unwrap_or("Error"), message.unwrap_or("the function gave no message"))
}
