//! Signature Version 4, for the requests that no SDK client sends.

use std::time::SystemTime;

use aws_sigv4::http_request::{SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::identity::Identity;
use http::{HeaderName, HeaderValue};

/// What a signature is valid for.
#[derive(Debug)]
pub(super) struct SigningScope {
    pub region: String,
    pub service: String,
}

impl SigningScope {
    /// Reads `Credential=KEY/DATE/REGION/SERVICE/aws4_request`. An endpoint's region may differ from its client's.
    pub fn of_authorization(header: &str) -> Option<Self> {
        let (credential, _) = header.rsplit_once("/aws4_request")?;
        let mut parts = credential.rsplit('/');
        let service = parts.next()?.into();
        Some(Self { region: parts.next()?.into(), service })
    }

    /// The headers that sign `request`.
    pub fn sign(
        &self,
        request: SignableRequest<'_>,
        identity: &Identity,
        time: SystemTime,
        settings: SigningSettings,
    ) -> Result<impl Iterator<Item = Result<(HeaderName, HeaderValue), BoxError>> + use<>, BoxError> {
        let parameters = v4::SigningParams::builder()
            .identity(identity)
            .region(&self.region)
            .name(&self.service)
            .time(time)
            .settings(settings)
            .build()?;
        let (instructions, _) = sign(request, &parameters.into())?.into_parts();
        let (headers, _) = instructions.into_parts();
        Ok(headers.into_iter().map(|header| {
            let mut value = HeaderValue::from_str(header.value())?;
            value.set_sensitive(header.sensitive());
            Ok((HeaderName::from_static(header.name()), value))
        }))
    }
}
