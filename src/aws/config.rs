//! The SDK configuration that the engine's own clients are built from.

use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};

use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_millis(3100);

#[derive(Debug, Clone)]
pub(crate) struct Aws {
    config: SdkConfig,
}

impl Aws {
    /// Starts from the caller's configuration, or else the environment's.
    ///
    /// The caller's connection pool and credential cache are left out: tasks on the caller's runtime
    /// drive them, so a handler that blocked there would stall the engine's calls.
    pub async fn load(given: Option<SdkConfig>) -> Self {
        let mut config = match given {
            Some(config) => config.into_builder(),
            None => aws_config::load_defaults(BehaviorVersion::latest()).await.into_builder(),
        };
        config.set_http_client(None).set_identity_cache(None);
        Self::new(config.build())
    }

    /// Turns off the SDK's retries and timeouts, since the engine has its own and two layers multiply.
    pub fn new(config: SdkConfig) -> Self {
        let timeouts = TimeoutConfig::disabled().into_builder().connect_timeout(CONNECT_TIMEOUT);
        let config = config
            .into_builder()
            .behavior_version(BehaviorVersion::latest())
            .retry_config(RetryConfig::disabled())
            .timeout_config(timeouts.build())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        Self { config: config.build() }
    }

    pub fn default_region(&self) -> Option<&str> {
        self.config.region().map(Region::as_ref).filter(|region| !region.is_empty())
    }

    /// The configuration for a resource in `region`, or else in the default region.
    pub fn in_region(&self, region: Option<&str>, resource: &str) -> Result<SdkConfig, Error> {
        let region = region.or(self.default_region()).ok_or_else(|| {
            Error::Aws(format!("no AWS region is set for {resource}; set AWS_REGION, or name it by its ARN"))
        })?;
        if self.config.credentials_provider().is_none() {
            return Err(Error::Aws("the given SdkConfig has no credentials provider".into()));
        }
        Ok(self.config.to_builder().region(Region::new(region.to_owned())).build())
    }

    /// DynamoDB's client turns retries back on unless it is told again. Its retry of a conditional write
    /// that had landed would fail the condition, and so look like another worker's doing.
    #[cfg(feature = "dynamodb")]
    pub fn dynamodb(&self, region: Option<&str>, table: &str) -> Result<aws_sdk_dynamodb::Client, Error> {
        let config = aws_sdk_dynamodb::config::Builder::from(&self.in_region(region, table)?);
        Ok(aws_sdk_dynamodb::Client::from_conf(config.retry_config(RetryConfig::disabled()).build()))
    }
}
