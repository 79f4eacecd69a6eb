//! A broker's URL, which never shows its password.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

/// How one kind of broker is named.
#[derive(Debug)]
pub(crate) struct Protocol {
    /// The key of its table in a mapping, such as `rabbitmq`.
    pub key: &'static str,
    /// The scheme and the usual port without TLS.
    pub plain: (&'static str, u16),
    /// The same, with TLS.
    pub tls: (&'static str, u16),
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Credentials {
    pub username: String,
    pub password: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("username", &self.username).finish_non_exhaustive()
    }
}

/// It is displayed without its credentials.
#[derive(Debug, Clone)]
pub(crate) struct BrokerUrl {
    pub is_tls: bool,
    /// A name or an IP address, with no brackets.
    pub host: String,
    pub port: u16,
    /// The path, decoded and without its first slash. `None` if that leaves nothing.
    pub virtual_host: Option<String>,
    pub credentials: Option<Credentials>,
    shown: String,
}

impl BrokerUrl {
    /// Reads one URL, or several between commas. An error quotes nothing, since any part may be a password.
    pub fn parse_list(text: &str, protocol: &Protocol) -> Result<Vec<Self>, String> {
        // A password may have a comma too, so only one that comes before a scheme parts two URLs.
        let starts_url = |&(comma, _): &(usize, &str)| {
            let scheme = text[comma + 1..].trim_start().split_once("://").map(|(scheme, _)| scheme);
            scheme.is_some_and(|scheme| scheme.chars().all(|c| c.is_ascii_alphabetic() || c == '+'))
        };
        let ends = text.match_indices(',').filter(starts_url).map(|(comma, _)| comma).chain([text.len()]);
        let mut start = 0;
        ends.map(|end| Self::parse(text[std::mem::replace(&mut start, end + 1)..end].trim(), protocol))
            .collect()
    }

    /// RabbitMQ's default is `/`.
    #[cfg(any(feature = "rabbitmq", feature = "cli"))]
    pub fn virtual_host_or_default(&self) -> &str {
        self.virtual_host.as_deref().unwrap_or("/")
    }

    fn parse(text: &str, protocol: &Protocol) -> Result<Self, String> {
        let Protocol { plain, tls, .. } = *protocol;
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let Some((scheme, usual_port)) =
            [plain, tls].into_iter().find(|it| it.0.eq_ignore_ascii_case(scheme))
        else {
            return Err(format!("must start with {}://, or without TLS {}://", tls.0, plain.0));
        };
        // A URL parser would take a password with a `/`, `?` or `#` for a port and a path, and show it.
        let (login, place) =
            rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
        let form = format!("write {scheme}://USER:PASSWORD@HOST:PORT");
        let url = Url::parse(&format!("{scheme}://{place}"))
            .map_err(|error| format!("is wrong: {error}; {form}"))?;
        let host = match url.host() {
            None => return Err(format!("has no host; {form}")),
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => host.to_string(),
        };
        if url.query().is_some() || url.fragment().is_some() {
            return Err("takes no options after a `?` or `#`; remove them".into());
        }
        let port = url.port().unwrap_or(usual_port);
        let path = Some(url.path()).filter(|path| path.len() > 1);
        Ok(Self {
            is_tls: scheme == tls.0,
            shown: format!(
                "{scheme}://{}:{port}{}",
                url.host_str().unwrap_or(&host),
                path.unwrap_or_default()
            ),
            host,
            port,
            virtual_host: path.map(|path| decode(&path[1..])).transpose()?,
            credentials: login.map(read_login).transpose()?,
        })
    }
}

fn read_login(login: &str) -> Result<Credentials, String> {
    let (username, password) = login.split_once(':').unwrap_or((login, ""));
    Ok(Credentials { username: decode(username)?, password: decode(password)? })
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded
        .map(Into::into)
        .map_err(|_| "has a `%` escape that is not UTF-8; write a `%` itself as %25".into())
}

impl fmt::Display for BrokerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROTOCOL: Protocol = Protocol { key: "mq", plain: ("mq", 1), tls: ("mqs", 2) };

    #[test]
    fn a_password_may_have_any_character_and_is_never_shown() {
        for password in ["s3cret", "12/s3cret", "s3cret#?", "a@s3cret", "s3cret,b:c"] {
            let urls =
                BrokerUrl::parse_list(&format!("mqs://app:{password}@mq.test/%2f"), &PROTOCOL).unwrap();
            let [url] = &urls[..] else { panic!("{password} was split") };
            assert_eq!(url.credentials.as_ref().unwrap().password, password);
            assert_eq!(url.virtual_host.as_deref(), Some("/"));
            assert_eq!(url.to_string(), "mqs://mq.test:2/%2f");
            assert!(!format!("{url:?}").contains("s3cret"));
        }
    }

    #[test]
    fn commas_part_the_hosts_of_a_failover() {
        let urls = BrokerUrl::parse_list("mq://a:9/, mqs://[::1]", &PROTOCOL).unwrap();
        let parts: Vec<_> = urls.iter().map(|url| (url.is_tls, url.host.as_str(), url.port)).collect();
        assert_eq!(parts, [(false, "a", 9), (true, "::1", 2)]);
    }

    #[test]
    fn an_error_quotes_no_part_of_the_url() {
        for text in
            ["s3cret", "http://a:s3cret@b", "mq://a:s3cret", "mq://a:s3cret@", "mq://b?password=s3cret"]
        {
            let problem = BrokerUrl::parse_list(text, &PROTOCOL).unwrap_err();
            assert!(!problem.contains("s3cret"), "{problem}");
        }
    }
}
