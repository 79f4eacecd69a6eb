//! Signs requests to a service that has no SDK client here, with the credentials and clock that the clients use.

use std::sync::Arc;

use aws_sigv4::http_request::{PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings};
use aws_smithy_async::time::TimeSource;
use http::StatusCode;
use http::header::DATE;

use super::ErrorKind;
use super::credentials::CredentialCache;
use super::signing::{Signature, Signing};
use super::sigv4::SigningScope;
use crate::record::{AnyError, Error};

#[derive(Debug)]
pub(crate) struct RequestSigner {
    signing: Arc<Signing>,
    credentials: CredentialCache,
    scope: SigningScope,
}

/// Stands for a request that has been signed, until its reply comes.
pub(crate) struct SignedRequest(Signature);

impl RequestSigner {
    pub(super) fn new(signing: Arc<Signing>, service: &'static str, region: &str) -> Result<Self, Error> {
        let credentials = signing.credentials.clone();
        let credentials =
            credentials.ok_or_else(|| Error::aws("the given SdkConfig has no credentials provider"))?;
        Ok(Self {
            signing,
            credentials,
            scope: SigningScope { region: region.into(), service: service.into() },
        })
    }

    /// Adds the signature's headers. `body_hash` is the body's SHA-256 in hex.
    pub async fn sign(
        &self,
        request: &mut reqwest::Request,
        body_hash: &str,
    ) -> Result<SignedRequest, AnyError> {
        let identity = self.credentials.identity().await?;
        let signature = self.signing.signature();
        let mut settings = SigningSettings::default();
        // OpenSearch Serverless requires the hash as a header too.
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        // It also refuses a signature that covers the length.
        settings.excluded_headers.get_or_insert_default().push("content-length".into());
        let headers =
            request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Precomputed(body_hash.into());
        let signable =
            SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, body)?;
        for header in self.scope.sign(signable, &identity, self.signing.clock.now(), settings)? {
            let (name, mut value) = header?;
            value.set_sensitive(true);
            request.headers_mut().insert(name, value);
        }
        Ok(SignedRequest(signature))
    }
}

impl SignedRequest {
    /// After a refusal, the clock is corrected or the credentials are refreshed.
    pub fn review(self, reply: &reqwest::Response) {
        if matches!(reply.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            self.0.learn(reply.headers().get(DATE).and_then(|date| date.to_str().ok()), ErrorKind::Denied);
        }
    }
}
