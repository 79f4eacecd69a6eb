//! Lets the SDK prepare and sign a request, and takes it instead of sending it.

use std::sync::Arc;

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::BeforeTransmitInterceptorContextRef;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::SdkError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::config_bag::ConfigBag;
use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use parking_lot::Mutex;

use super::template::RequestTemplate;
use crate::aws::AwsError;

#[derive(Debug, Clone, Default)]
pub(crate) struct Rehearsal(Arc<Mutex<Option<RequestTemplate>>>);

impl Rehearsal {
    /// It fails as the call would have, if there are no credentials or the settings name no endpoint.
    pub(super) async fn run<T, E, F>(call: impl FnOnce(Self) -> F) -> Result<RequestTemplate, AwsError>
    where
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let rehearsal = Self::default();
        let error = call(rehearsal.clone()).await.err().expect("the interceptor stops the call");
        rehearsal.0.lock().take().ok_or_else(|| error.into())
    }
}

impl Intercept for Rehearsal {
    fn name(&self) -> &'static str {
        "Rehearsal"
    }

    fn read_after_signing(
        &self,
        context: &BeforeTransmitInterceptorContextRef<'_>,
        components: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        *self.0.lock() = Some(RequestTemplate::new(context.request(), components, config)?);
        Err("this request is only a template".into())
    }
}
