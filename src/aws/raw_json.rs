//! Lets the calls that are made for every record write and read their own JSON.
//!
//! The SDK's parser copies every record twice and builds maps that are then taken apart, and its writer
//! is slow on long receipts. The SDK still finds the endpoint, signs, sends, and reads errors.

use std::cell::Cell;
use std::fmt::Debug;
use std::time::Duration;

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::context::{
    BeforeDeserializationInterceptorContextMut, BeforeDeserializationInterceptorContextRef,
    BeforeTransmitInterceptorContextMut, Output, OutputOrError,
};
use aws_smithy_runtime_api::client::interceptors::{Intercept, SharedInterceptor};
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_runtime_api::client::ser_de::{DeserializeResponse, SharedResponseDeserializer};
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::config_bag::ConfigBag;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;

use super::AwsError;

tokio::task_local! {
    /// Set only around a [`call_raw`]. An interceptor for each call would cost much of the saving.
    static EXCHANGE: Exchange;
}

struct Exchange {
    request: Cell<Option<Vec<u8>>>,
    empty: Cell<Option<Output>>,
    reply: Cell<Option<SdkBody>>,
    /// The body of a longer reply is returned unread.
    longest_read: Option<u64>,
}

/// Like [`call`](super::call), but returns the body of the reply. The client needs the [`interceptor`]
/// and a JSON protocol. `empty` is what the SDK gets in the body's place. `json`, if there is one,
/// replaces the body of the request.
pub(crate) fn call_raw<T, E>(
    deadline: Duration,
    json: Option<Vec<u8>>,
    empty: T,
    request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
) -> impl Future<Output = Result<SdkBody, AwsError>>
where
    T: Debug + Send + Sync + 'static,
    E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
{
    call_raw_up_to(None, deadline, json, empty, request)
}

/// The same, but a body of more than `longest_read` bytes is left for the caller to read.
pub(crate) fn call_raw_up_to<T, E>(
    longest_read: Option<u64>,
    deadline: Duration,
    json: Option<Vec<u8>>,
    empty: T,
    request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
) -> impl Future<Output = Result<SdkBody, AwsError>>
where
    T: Debug + Send + Sync + 'static,
    E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
{
    let empty = Some(Output::erase(empty)).into();
    let exchange = Exchange { request: json.into(), empty, reply: None.into(), longest_read };
    let call = super::call(deadline, request);
    EXCHANGE.scope(exchange, async {
        call.await?;
        EXCHANGE
            .with(|exchange| exchange.reply.take())
            .ok_or_else(|| AwsError::transient("the reply had no body"))
    })
}

/// Permanent, or the SDK would look for a switch that turns it off at each of a call's twenty steps.
pub(super) fn interceptor() -> SharedInterceptor {
    SharedInterceptor::permanent(RawJson)
}

#[derive(Debug)]
struct RawJson;

impl Intercept for RawJson {
    fn name(&self) -> &'static str {
        "RawJson"
    }

    fn modify_before_retry_loop(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Ok(Some(json)) = EXCHANGE.try_with(|exchange| exchange.request.take()) {
            context.request_mut().headers_mut().insert("content-length", json.len().to_string());
            *context.request_mut().body_mut() = json.into();
        }
        Ok(())
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response_mut();
        let _ = EXCHANGE.try_with(|exchange| {
            let is_long = |most| response.body().content_length().is_none_or(|length| length > most);
            if response.status().is_success() && exchange.longest_read.is_some_and(is_long) {
                // The SDK would check the empty body against it.
                response.headers_mut().remove("content-length");
                exchange.reply.set(Some(std::mem::replace(response.body_mut(), SdkBody::empty())));
            }
        });
        Ok(())
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if context.response().status().is_success() && EXCHANGE.try_with(|_| ()).is_ok() {
            config.interceptor_state().store_put(SharedResponseDeserializer::new(Self));
        }
        Ok(())
    }
}

impl DeserializeResponse for RawJson {
    fn deserialize_nonstreaming_with_config(&self, response: &HttpResponse, _: &ConfigBag) -> OutputOrError {
        EXCHANGE.with(|exchange| {
            exchange.reply.set(exchange.reply.take().or_else(|| response.body().try_clone()));
            Ok(exchange.empty.take().expect("the SDK's retries are off, so a call has one reply"))
        })
    }
}
