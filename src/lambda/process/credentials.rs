//! The worker's credentials as variables, where a function that signs its own requests looks for them.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

/// Processes that start within this time of each other share one load.
const REUSE: Duration = Duration::from_secs(30);
const LOAD_LIMIT: Duration = Duration::from_secs(10);
/// For clocks that differ.
const MARGIN: Duration = Duration::from_secs(60);

/// What one process gets.
#[derive(Default)]
pub(super) struct Grant {
    pub variables: Vec<(&'static str, String)>,
    /// Variables cannot be renewed, so from then on a new process takes the calls.
    pub renew_at: Option<SystemTime>,
}

pub(super) struct CredentialSource {
    provider: Option<SharedCredentialsProvider>,
    last: Mutex<Option<(Instant, Option<Credentials>)>>,
}

impl CredentialSource {
    pub fn new(provider: Option<SharedCredentialsProvider>) -> Self {
        Self { provider, last: Mutex::default() }
    }

    pub async fn grant(&self, call_limit: Duration) -> Grant {
        let Some(provider) = &self.provider else { return Grant::default() };
        let mut last = self.last.lock().await;
        if last.as_ref().is_none_or(|(loaded_at, _)| loaded_at.elapsed() > REUSE) {
            let loaded = timeout(LOAD_LIMIT, provider.provide_credentials()).await;
            *last = Some((Instant::now(), loaded.ok().and_then(Result::ok)));
        }
        Grant::new(
            last.as_ref().and_then(|(_, credentials)| credentials.as_ref()),
            call_limit,
            SystemTime::now(),
        )
    }
}

impl Grant {
    /// Credentials that could expire within a call are left out. The function's SDK then finds and renews its own.
    fn new(credentials: Option<&Credentials>, call_limit: Duration, now: SystemTime) -> Self {
        let soon = now + 2 * REUSE;
        let Some(credentials) = credentials else { return Self { renew_at: Some(soon), ..Self::default() } };
        let renew_at = credentials.expiry().map(|expiry| expiry - call_limit - MARGIN);
        if renew_at.is_some_and(|time| time < soon) {
            return Self { renew_at: credentials.expiry().max(Some(soon)), ..Self::default() };
        }
        let mut variables = vec![
            ("AWS_ACCESS_KEY_ID", credentials.access_key_id().into()),
            ("AWS_SECRET_ACCESS_KEY", credentials.secret_access_key().into()),
        ];
        variables.extend(credentials.session_token().map(|token| ("AWS_SESSION_TOKEN", token.into())));
        Self { variables, renew_at }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn grant(minutes_left: u32) -> (usize, u64) {
        let now = SystemTime::UNIX_EPOCH + 1000 * MINUTE;
        let expiry = Some(now + minutes_left * MINUTE);
        let credentials = Credentials::new("id", "secret", Some("token".into()), expiry, "test");
        let grant = Grant::new(Some(&credentials), 15 * MINUTE, now);
        (grant.variables.len(), grant.renew_at.unwrap().duration_since(now).unwrap().as_secs() / 60)
    }

    #[test]
    fn no_call_can_outlast_the_credentials_that_it_was_given() {
        assert_eq!(grant(360), (3, 344));
        assert_eq!(grant(16), (0, 16));
        assert_eq!(grant(0), (0, 1));
    }
}
