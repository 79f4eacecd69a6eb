//! The certificate authorities that calls to AWS trust, and connectors that trust them.

use aws_config::SdkConfig;
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient, SharedHttpConnector,
    http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_types::service_config::ServiceConfigKey;
use rustls::RootCertStore;

use crate::record::{AnyError, Error};
use crate::tls::add_certificates;

const VARIABLE: &str = "AWS_CA_BUNDLE";

/// A bundle of certificates, or else the system's.
#[derive(Debug, Clone, Default)]
pub(super) struct TrustedRoots(Option<TlsContext>);

impl TrustedRoots {
    /// Reads `AWS_CA_BUNDLE`, or else the profile's `ca_bundle`. The Rust SDK ignores both.
    pub fn of(config: &SdkConfig) -> Result<Self, Error> {
        let key = ServiceConfigKey::builder().service_id("pollwright").env(VARIABLE).profile("ca_bundle");
        let key = key.build().expect("all fields are set");
        let in_config = config.service_config().and_then(|settings| settings.load_config(key));
        let path = in_config.or_else(|| std::env::var(VARIABLE).ok());
        let Some(path) = path.filter(|path| !path.is_empty()) else { return Ok(Self(None)) };
        Self::read(&path).map_err(|error| {
            Error::settings(format!(
                "cannot use the CA bundle {path}, from {VARIABLE} or the profile's `ca_bundle`: {error}"
            ))
        })
    }

    fn read(path: &str) -> Result<Self, AnyError> {
        let pem = std::fs::read(path)?;
        // The SDK would panic on a bad certificate.
        add_certificates(&mut RootCertStore::empty(), &pem)?;
        let store = TrustStore::empty().with_pem_certificate(pem);
        Ok(Self(Some(TlsContext::builder().with_trust_store(store).build()?)))
    }

    /// A new pool of connections, set up as the SDK's default is.
    pub fn connector(
        &self,
        settings: &HttpConnectorSettings,
        components: &RuntimeComponents,
    ) -> SharedHttpConnector {
        self.connector_through(ProxyConfig::from_env(), settings, components)
    }

    fn connector_through(
        &self,
        proxy: ProxyConfig,
        settings: &HttpConnectorSettings,
        components: &RuntimeComponents,
    ) -> SharedHttpConnector {
        let mut builder = Connector::builder()
            .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
            .tls_context(self.0.clone().unwrap_or_default())
            .connector_settings(settings.clone())
            .proxy_config(proxy);
        builder.set_sleep_impl(components.sleep_impl());
        SharedHttpConnector::new(builder.build())
    }

    /// The HTTP client for the SDK's credential providers, unless their own will do.
    pub fn for_providers(&self) -> Option<SharedHttpClient> {
        let trust = Self(Some(self.0.clone()?));
        Some(http_client_fn(move |settings, components| {
            SharedHttpConnector::new(ProviderConnector {
                remote: trust.connector(settings, components),
                local: trust.connector_through(ProxyConfig::disabled(), settings, components),
            })
        }))
    }
}

/// A task's or an instance's credentials come over plain HTTP, and must not pass through a proxy.
#[derive(Debug)]
struct ProviderConnector {
    remote: SharedHttpConnector,
    local: SharedHttpConnector,
}

impl HttpConnector for ProviderConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        if request.uri().starts_with("https:") { self.remote.call(request) } else { self.local.call(request) }
    }
}
