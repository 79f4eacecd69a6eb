//! A request as the SDK prepared it, and the SDK's parts that sign and send a copy.

use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings};
use aws_smithy_async::time::SharedTimeSource;
use aws_smithy_json::protocol::aws_json_rpc::AwsJsonRpcProtocol;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::auth::AuthSchemeId;
use aws_smithy_runtime_api::client::connection::CaptureSmithyConnection;
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorSettings, SharedHttpClient,
};
use aws_smithy_runtime_api::client::identity::{ResolveCachedIdentity, SharedIdentityResolver};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::{ConnectorError, SdkError};
use aws_smithy_runtime_api::client::runtime_components::{GetIdentityResolver, RuntimeComponents};
use aws_smithy_schema::protocol::ClientProtocol;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::config_bag::ConfigBag;
use aws_smithy_types::error::ErrorMetadata;
use aws_smithy_types::timeout::TimeoutConfig;
use aws_types::request_id::{RequestId, apply_request_id};
use http::HeaderValue;
use http::header::{AUTHORIZATION, CONTENT_LENGTH};
use http_body_util::BodyExt;
use tracing::debug;

use super::read_body;
use crate::aws::sigv4::SigningScope;
use crate::aws::{AwsError, ErrorKind};

/// The headers that differ from one request to the next.
const OWN_HEADERS: [&str; 4] = ["authorization", "content-length", "x-amz-date", "x-amz-security-token"];

type CallError = SdkError<ErrorMetadata, HttpResponse>;

#[derive(Debug)]
pub(super) struct RequestTemplate {
    request: HttpRequest,
    scope: SigningScope,
    components: RuntimeComponents,
    credentials: SharedIdentityResolver,
    clock: SharedTimeSource,
    pool: SharedHttpClient,
    settings: HttpConnectorSettings,
    /// The SDK's parts take one, and need nothing from it.
    no_config: ConfigBag,
}

impl RequestTemplate {
    pub fn new(
        signed: &HttpRequest,
        components: &RuntimeComponents,
        config: &ConfigBag,
    ) -> Result<Self, BoxError> {
        let mut request = signed.try_clone().ok_or("the request's body is a stream")?;
        let scope = signed.headers().get(AUTHORIZATION).and_then(SigningScope::of_authorization);
        for name in OWN_HEADERS {
            request.headers_mut().remove(name);
        }
        let mut settings = HttpConnectorSettings::builder();
        settings.set_connect_timeout(config.load::<TimeoutConfig>().and_then(TimeoutConfig::connect_timeout));
        Ok(Self {
            request,
            scope: scope.ok_or("the request has no Signature Version 4")?,
            components: components.clone(),
            credentials: components.identity_resolver(AuthSchemeId::new("sigv4")).ok_or("no credentials")?,
            clock: components.time_source().unwrap_or_default(),
            pool: components.http_client().ok_or("no HTTP client")?,
            settings: settings.build(),
            no_config: ConfigBag::base(),
        })
    }

    pub async fn send(&self, json: Vec<u8>) -> Result<SdkBody, AwsError> {
        let unsent = |error| CallError::dispatch_failure(ConnectorError::other(error, None));
        let mut request = self.signed(json).await.map_err(unsent)?;
        let connection = CaptureSmithyConnection::new();
        request.add_extension(connection.clone());
        let reply = self.pool.http_connector(&self.settings, &self.components).call(request);
        let response = reply.await.map_err(CallError::dispatch_failure)?;
        debug!(request_id = response.request_id(), status = response.status().as_u16(), "AWS has answered");
        if response.status().is_success() {
            let body = response.into_body().map_err(move |error| {
                poison(&connection);
                error
            });
            return Ok(SdkBody::from_body_1_x(body));
        }
        let error = Box::pin(self.refusal(response)).await;
        if error.kind == ErrorKind::Transient {
            poison(&connection);
        }
        Err(error)
    }

    async fn signed(&self, json: Vec<u8>) -> Result<HttpRequest, BoxError> {
        let cache = self.components.identity_cache();
        let identity = cache
            .resolve_cached_identity(self.credentials.clone(), &self.components, &self.no_config)
            .await?;
        let mut request = self.request.try_clone().expect("it was cloned before");
        request.headers_mut().insert(CONTENT_LENGTH, HeaderValue::from(json.len()));
        let headers = request.headers().iter();
        let signable =
            SignableRequest::new(request.method(), request.uri(), headers, SignableBody::Bytes(&json))?;
        for header in self.scope.sign(signable, &identity, self.clock.now(), SigningSettings::default())? {
            let (name, value) = header?;
            request.headers_mut().try_insert(name, value)?;
        }
        *request.body_mut() = json.into();
        Ok(request)
    }

    async fn refusal(&self, mut response: HttpResponse) -> AwsError {
        *response.body_mut() = match read_body(response.take_body()).await {
            Ok(body) => body.into(),
            Err(error) => return error,
        };
        // Both versions of the protocol word their errors alike.
        let protocol = AwsJsonRpcProtocol::aws_json_1_0();
        // A proxy's page of HTML has no code, and its status then tells what went wrong.
        let metadata = protocol.parse_error_metadata(&response, &self.no_config).unwrap_or_default();
        let metadata = apply_request_id(metadata, response.headers());
        CallError::service_error(metadata.build(), response).into()
    }
}

/// Keeps later calls off a connection, since they would reach the same failing host.
fn poison(connection: &CaptureSmithyConnection) {
    if let Some(connection) = connection.get() {
        connection.poison();
    }
}
