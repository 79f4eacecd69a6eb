//! The worker's two plain HTTP calls: to the ECS agent, and to itself.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use crate::record::with_causes;

const DEADLINE: Duration = Duration::from_secs(4);

/// Whether the status was a success, and the reply's text.
pub(super) async fn request(method: &str, url: &str, body: String) -> Result<(bool, String), String> {
    let exchange = async {
        let request = http::Request::builder()
            .method(method)
            .uri(url)
            .header("content-type", "application/json")
            .body(body)?;
        let (head, body) =
            Client::builder(TokioExecutor::new()).build_http().request(request).await?.into_parts();
        let body = Limited::new(body, 1 << 20).collect().await?.to_bytes();
        Ok::<_, crate::record::AnyError>((head.status.is_success(), String::from_utf8_lossy(&body).into()))
    };
    let result = tokio::time::timeout(DEADLINE, exchange)
        .await
        .map_err(|_| format!("{url} gave no reply within {DEADLINE:?}"))?;
    result.map_err(|error| format!("{url} cannot be reached: {}", with_causes(&*error)))
}
