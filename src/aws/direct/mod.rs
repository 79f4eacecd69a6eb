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
use futures_util::TryStreamExt;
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

/// Reads a body to its end. One that comes in a single piece is not copied.
pub(crate) async fn read_body(body: SdkBody) -> Result<Bytes, AwsError> {
    let length = body.content_length().filter(|&length| length <= LONGEST_REPLY).unwrap_or(0) as usize;
    let mut pieces = body.into_data_stream().map_err(|error| AwsError::transient(with_causes(&*error)));
    let mut whole = Vec::new();
    let mut only = None;
    while let Some(piece) = pieces.try_next().await? {
        if length > 0 && piece.len() == length {
            only = Some(piece);
        } else {
            // Copying each piece as it comes lets the connection use its buffer again.
            whole.reserve_exact(length.saturating_sub(whole.len()));
            whole.extend_from_slice(&piece);
        }
    }
    Ok(only.unwrap_or_else(|| whole.into()))
}

#[cfg(test)]
mod tests {
    use std::io::{Error, ErrorKind};

    use http_body_util::StreamBody;
    use hyper::body::Frame;

    use super::*;

    async fn read(pieces: &[Result<&'static str, ErrorKind>]) -> Option<Bytes> {
        let frame =
            |piece: &Result<&'static str, _>| piece.map(Bytes::from).map(Frame::data).map_err(Error::from);
        let frames = futures_util::stream::iter(pieces.iter().map(frame).collect::<Vec<_>>());
        read_body(SdkBody::from_body_1_x(StreamBody::new(frames))).await.ok()
    }

    #[tokio::test]
    async fn a_body_is_read_whole_or_not_at_all() {
        assert_eq!(read_body("abc".into()).await.unwrap(), "abc");
        assert_eq!(read(&[]).await.unwrap(), "");
        assert_eq!(read(&[Ok(""), Ok("a"), Ok("bc"), Ok("")]).await.unwrap(), "abc");
        assert_eq!(read(&[Ok("a"), Err(ErrorKind::ConnectionReset)]).await, None);
    }
}
