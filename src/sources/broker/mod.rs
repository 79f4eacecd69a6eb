//! What the message brokers share: their settings, logging in, and a source that outlives its connections.
//!
//! A broker's folder implements [`Broker`] and [`Session`], and passes them to [`open`].

#[cfg(feature = "cli")]
pub(crate) mod admin;
mod connector;
mod error;
mod held;
mod link;
mod open;
mod recall;
mod renewal;
mod secret;
mod session;
mod settings;
mod socket;
mod source;
mod url;

pub(crate) use connector::Connector;
pub(crate) use error::{BrokerError, BrokerErrorKind};
#[cfg(feature = "activemq")]
pub(crate) use held::held_size;
pub(crate) use open::{OpenedBroker, dead_letter_queue, open};
pub(crate) use session::{Arrival, Broker, Departure, Intake, Session, SessionEvent, Tag, Wear};
pub(crate) use settings::{BrokerSettings, broker_methods};
pub(crate) use socket::{CALL_DEADLINE, Endpoint, Socket, in_time};
pub(crate) use url::{BrokerUrl, Credentials, Protocol};
