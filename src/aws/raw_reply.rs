//! Takes the JSON of a reply before the SDK parses it.
//!
//! For a read, the SDK's parser copies every record twice and builds maps that are then taken apart.
//! Reading the same JSON with serde saves about a seventh of a draining worker's CPU. The SDK still signs, sends,
//! and reads errors.

use std::cell::Cell;
use std::fmt::Debug;
use std::time::Duration;

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::{
    BeforeDeserializationInterceptorContextRef, Output, OutputOrError,
};
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_runtime_api::client::ser_de::{DeserializeResponse, SharedResponseDeserializer};
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::config_bag::ConfigBag;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;

use super::Fault;

tokio::task_local! {
    /// Set only around a [`call_raw`]. An interceptor for each call would cost much of the saving.
    static CAPTURE: (Cell<Option<Output>>, Cell<Option<SdkBody>>);
}

/// Like [`call`](super::call), but returns the body of the reply. The client needs [`RawReplies`]
/// and a JSON protocol. `empty` is what the SDK gets in the body's place.
pub(crate) async fn call_raw<T, E>(
    deadline: Duration,
    empty: T,
    request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
) -> Result<SdkBody, Fault>
where
    T: Debug + Send + Sync + 'static,
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let capture = (Cell::new(Some(Output::erase(empty))), Cell::new(None));
    let call = async {
        super::call(deadline, request).await?;
        CAPTURE.with(|(_, body)| body.take()).ok_or_else(|| Fault::transient("the reply had no body"))
    };
    CAPTURE.scope(capture, call).await
}

#[derive(Debug)]
pub(super) struct RawReplies;

impl Intercept for RawReplies {
    fn name(&self) -> &'static str {
        "RawReplies"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if context.response().status().is_success() && CAPTURE.try_with(|_| ()).is_ok() {
            config.interceptor_state().store_put(SharedResponseDeserializer::new(Self));
        }
        Ok(())
    }
}

impl DeserializeResponse for RawReplies {
    fn deserialize_nonstreaming_with_config(&self, response: &HttpResponse, _: &ConfigBag) -> OutputOrError {
        CAPTURE.with(|(empty, body)| {
            body.set(response.body().try_clone());
            Ok(empty.take().expect("the SDK's retries are off, so a call has one reply"))
        })
    }
}
