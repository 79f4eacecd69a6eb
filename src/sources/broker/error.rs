//! A failure to reach or use a broker, sorted by what can be done about it.

use std::fmt;

use rustls::pki_types::InvalidDnsNameError;

use crate::record::{Error, ErrorDetail, SendFault, SendFaultKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BrokerErrorKind {
    /// It may pass by itself, or another host may answer.
    Unavailable,
    /// The broker refuses the user name or the password. A secret is then read again.
    Login,
    /// It needs an operator: a missing queue, virtual host or permission, or a certificate that is not trusted.
    Misconfigured,
}

/// The message never holds a password.
#[derive(Debug, Clone)]
pub(crate) struct BrokerError {
    pub kind: BrokerErrorKind,
    message: String,
}

impl BrokerError {
    /// The message may quote the broker, so control characters are taken out of it.
    pub fn new(kind: BrokerErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().replace(char::is_control, " ") }
    }

    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(BrokerErrorKind::Unavailable, message)
    }

    pub fn misconfigured(message: impl fmt::Display) -> Self {
        Self::new(BrokerErrorKind::Misconfigured, message)
    }

    /// A failure to connect, or to agree on TLS.
    pub fn of_io(error: &std::io::Error) -> Self {
        match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
            Some(cause @ rustls::Error::InvalidCertificate(_)) => Self::misconfigured(format!(
                "{cause}; check the host's name, and set `ca_file` if a private authority signed it"
            )),
            Some(cause) => {
                Self::misconfigured(format!("TLS failed: {cause}; is this the broker's port for TLS?"))
            }
            None if error.get_ref().is_some_and(|cause| cause.is::<InvalidDnsNameError>()) => {
                Self::misconfigured(error)
            }
            None => Self::unavailable(error),
        }
    }
}

impl fmt::Display for BrokerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for BrokerError {}

impl From<BrokerError> for Error {
    fn from(error: BrokerError) -> Self {
        Self::Source(ErrorDetail::new(error.message))
    }
}

impl From<BrokerError> for SendFault {
    fn from(error: BrokerError) -> Self {
        let kind = match error.kind {
            BrokerErrorKind::Unavailable => SendFaultKind::Unavailable,
            BrokerErrorKind::Login | BrokerErrorKind::Misconfigured => SendFaultKind::Misconfigured,
        };
        Self::new(kind, error.message)
    }
}
