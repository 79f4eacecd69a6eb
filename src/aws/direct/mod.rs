//! The calls that are made for every record, without the twenty steps that the SDK takes for each call.
//!
//! The SDK prepares the first request of an operation, and stops short of sending it. Every call is then a
//! copy of that request with its own JSON and signature, sent through the SDK's HTTP client. So the endpoint,
//! the headers and the signature's scope are the SDK's own, whatever the configuration.

mod rehearsal;
mod template;

use std::sync::Arc;

use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use bytes::Bytes;
use http_body_util::BodyExt;
use serde::Serialize;
use tokio::sync::OnceCell;

use self::rehearsal::Rehearsal;
use self::template::RequestTemplate;
use super::AwsError;
use crate::record::with_causes;

/// Room for most requests: ten receipt handles, or a shard iterator.
const REQUEST_SIZE: usize = 5 << 10;
/// More than any service's longest reply. A length that claims more is not trusted with memory.
const LONGEST_REPLY: u64 = 64 << 20;

/// One operation of a JSON protocol, at one endpoint. Clones share what the SDK has prepared.
#[derive(Debug, Clone, Default)]
pub(crate) struct DirectCall(Arc<OnceCell<RequestTemplate>>);

impl DirectCall {
    /// Makes one attempt, with no deadline, and returns the body of the reply unread.
    ///
    /// `rehearse` makes the same call through the SDK, with the interceptor that it is given. Its input needs
    /// only the fields that choose the endpoint.
    pub async fn send<T, E, F>(
        &self,
        input: &impl Serialize,
        rehearse: impl FnOnce(Rehearsal) -> F,
    ) -> Result<SdkBody, AwsError>
    where
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        // The SDK's futures run to kilobytes, which every call would hold and copy.
        let template = self.0.get_or_try_init(|| Box::pin(Rehearsal::run(rehearse))).await?;
        let mut json = Vec::with_capacity(REQUEST_SIZE);
        serde_json::to_writer(&mut json, input).expect("strings and numbers always serialise");
        template.send(json).await
    }
}

/// Reads a whole body. One that comes in a single piece is not copied.
pub(crate) async fn read_body(mut body: SdkBody) -> Result<Bytes, AwsError> {
    let length = body.content_length();
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| AwsError::transient(with_causes(&*error)))?;
        let Ok(piece) = frame.into_data() else { continue };
        if whole.is_empty() {
            if length == Some(piece.len() as u64) {
                return Ok(piece);
            }
            whole.reserve_exact(length.unwrap_or(0).min(LONGEST_REPLY) as usize);
        }
        whole.extend_from_slice(&piece);
    }
    Ok(whole.into())
}
