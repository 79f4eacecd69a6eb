//! The table that names a broker and a queue, as in `rabbitmq = { url = "…", queue = "orders" }`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{BrokerUrl, Credentials, Protocol};
use crate::aws::Arn;
use crate::config::check::{parses, refuse};
use crate::config::{Checked, KeyError, Private, SharedSettings, TableReader};
use crate::dead_letter::{Destination, is_aws_address};
use crate::record::Error;

const MAX_QUEUE_NAME: usize = 255;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Debug, Clone)]
pub(crate) struct BrokerSettings {
    pub protocol: &'static Protocol,
    /// Each may hold several URLs, between commas.
    pub url: Vec<Private>,
    pub queue: String,
    pub username: Option<String>,
    pub password: Option<Private>,
    /// The name or ARN of a secret in Secrets Manager.
    pub secret: Option<String>,
    /// Relative to the settings file.
    pub ca_file: Option<String>,
    /// The broker's ARN in Amazon MQ, which only a Lambda function's events show.
    pub arn: Option<String>,
}

impl BrokerSettings {
    pub fn new(protocol: &'static Protocol, url: Option<String>, queue: String) -> Self {
        let url = url.into_iter().map(Private::from).collect();
        Self { protocol, url, queue, username: None, password: None, secret: None, ca_file: None, arn: None }
    }

    /// Reads the broker's table, and makes its queue the mapping's address.
    pub fn read(protocol: &'static Protocol, mapping: &mut TableReader<'_>) -> Result<Self, Error> {
        let Protocol { key, tls: (scheme, port), .. } = *protocol;
        let advice = format!("write `{key}` as {{ url = \"{scheme}://HOST:{port}\", queue = \"NAME\" }}");
        let mut broker = Self::new(protocol, None, String::new());
        mapping.read_inner(key, &advice, |table| {
            table.set_one_or_more("url", &mut broker.url)?;
            table.set("queue", &mut broker.queue)?;
            table.set("username", &mut broker.username)?;
            table.set("password", &mut broker.password)?;
            table.set("secret", &mut broker.secret)?;
            table.set("ca_file", &mut broker.ca_file)?;
            table.set("arn", &mut broker.arn)
        })?;
        // So that a variable which is not set can leave a key out.
        for text in [&mut broker.username, &mut broker.secret, &mut broker.ca_file, &mut broker.arn] {
            text.take_if(|text| text.is_empty());
        }
        broker.password.take_if(|password| password.reveal() == Ok(""));
        mapping.set_address(&broker.queue);
        Ok(broker)
    }

    pub fn validate(&self, shared: &SharedSettings) -> Checked {
        let key = self.protocol.key;
        queue_name(key, &format!("{key}.queue"), &self.queue)?;
        let has_login_in_url = self.urls()?.iter().any(|url| url.credentials.is_some());
        if self.username.is_some() != self.password.is_some() {
            return refuse(key, format!("`{key}` needs both a `username` and a `password`, or neither"));
        }
        if self.secret.is_some() && (has_login_in_url || self.username.is_some()) {
            return refuse(key, format!("`{key}` has both a `secret` and a user name; remove one"));
        }
        if has_login_in_url && self.username.is_some() {
            return refuse(
                key,
                format!("`{key}` has a user name both in `url` and in `username`; remove one"),
            );
        }
        let is_other_arn =
            |secret: &str| secret.starts_with("arn:") && Arn::service_of(secret) != Some("secretsmanager");
        if self.secret.as_deref().is_some_and(|secret| is_other_arn(secret) || secret.starts_with('{')) {
            return refuse(
                key,
                format!("`{key}.secret` takes the ARN or name of a secret in Secrets Manager"),
            );
        }
        if self.arn.as_deref().is_some_and(|arn| Arn::parse(arn).is_none_or(|arn| arn.service != "mq")) {
            return refuse(key, format!("`{key}.arn` takes the ARN of a broker in Amazon MQ"));
        }
        match shared.dead_letter.as_ref() {
            Some(address) if is_aws_address(address) => parses::<Destination>("dead_letter", address),
            Some(queue) if queue.contains("://") => refuse(
                "dead_letter",
                "`dead_letter` takes a queue's name on the same broker, an SQS URL or ARN, or s3://",
            ),
            Some(queue) if *queue == self.queue => {
                refuse("dead_letter", "`dead_letter` is the queue that this mapping reads; name another")
            }
            Some(queue) => queue_name("dead_letter", "dead_letter", queue),
            None => Ok(()),
        }
    }

    pub fn calls_aws(&self, shared: &SharedSettings) -> bool {
        self.secret.is_some() || shared.dead_letter.as_deref().is_some_and(is_aws_address)
    }

    /// The hosts in the order that they are tried. There is at least one.
    pub fn urls(&self) -> Result<Vec<BrokerUrl>, KeyError> {
        let mut urls = Vec::new();
        for text in &self.url {
            let parsed = text
                .reveal()
                .map_err(String::from)
                .and_then(|text| BrokerUrl::parse_list(text, self.protocol));
            urls.extend(parsed.map_err(|problem| self.mistake("url", &problem))?);
        }
        match urls.first() {
            None => Err(self.mistake("url", "is missing")),
            Some(first) if urls.iter().any(|url| url.virtual_host != first.virtual_host) => Err(self
                .mistake("url", "names several virtual hosts; a failover needs the same one on each host")),
            Some(_) => Ok(urls),
        }
    }

    /// The `username` and `password`, if they are set.
    pub(super) fn credentials(&self) -> Result<Option<Credentials>, KeyError> {
        let Some((username, password)) = self.username.clone().zip(self.password.as_ref()) else {
            return Ok(None);
        };
        let password = password.reveal().map_err(|problem| self.mistake("password", problem))?;
        Ok(Some(Credentials { username, password: password.into() }))
    }

    /// How failure notes and dead letters name a queue of this broker.
    pub fn origin(&self, queue: &str) -> String {
        let url = self.urls().map(|urls| urls[0].to_string()).unwrap_or_default();
        format!("{url}?queue={}", utf8_percent_encode(queue, ESCAPED))
    }

    /// The `eventSourceArn` of a Lambda function's events.
    pub fn source_arn(&self) -> String {
        self.arn.clone().unwrap_or_else(|| self.origin(&self.queue))
    }

    pub(super) fn mistake(&self, inner_key: &str, problem: &str) -> KeyError {
        let key = self.protocol.key;
        KeyError::new(key, format!("`{key}.{inner_key}` {problem}"))
    }
}

fn queue_name(key: &'static str, shown_key: &str, name: &str) -> Checked {
    if name.is_empty() || name.len() > MAX_QUEUE_NAME || name.contains(char::is_control) {
        return refuse(
            key,
            format!(
                "`{shown_key}` must name a queue in 1 to {MAX_QUEUE_NAME} bytes, with no control characters"
            ),
        );
    }
    Ok(())
}

/// The builder methods for the keys of a broker's table. Call it in the builder's `impl`, with the path of the
/// field that holds the [`BrokerSettings`].
macro_rules! broker_methods {
    ($($field:ident).+) => {
        /// Adds a host to try when those before it do not answer.
        pub fn failover(mut self, url: impl Into<String>) -> Self {
            self.$($field).+.url.push(url.into().into());
            self
        }

        /// Logs in as this user. Unlike in a URL, no character needs an escape.
        pub fn credentials(mut self, username: impl Into<String>, password: impl Into<String>) -> Self {
            self.$($field).+.username = Some(username.into());
            self.$($field).+.password = Some(password.into().into());
            self
        }

        /// Logs in with the `username` and `password` of this secret in Secrets Manager. The secret is read
        /// again whenever the broker refuses them.
        pub fn secret(mut self, arn_or_name: impl Into<String>) -> Self {
            self.$($field).+.secret = Some(arn_or_name.into());
            self
        }

        /// Trusts the certificate authorities in this PEM file, in place of the system's.
        pub fn ca_file(mut self, path: impl AsRef<std::path::Path>) -> Self {
            self.$($field).+.ca_file = Some(path.as_ref().to_string_lossy().into());
            self
        }

        /// The broker's ARN in Amazon MQ, which a Lambda function gets as `eventSourceArn`.
        pub fn arn(mut self, arn: impl Into<String>) -> Self {
            self.$($field).+.arn = Some(arn.into());
            self
        }
    };
}

pub(crate) use broker_methods;
