//! The values that every layer shares: a message, the record that a handler sees, and what can go wrong.

#[cfg(feature = "activemq")]
mod activemq;
mod call_span;
#[cfg(feature = "classify")]
pub mod classify;
mod custom;
mod delivered;
mod error;
mod failure;
mod kept_error;
mod message;
mod origin;
mod outgoing;
mod payload;
mod pointer;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
mod scope;
mod send_fault;
mod signals;
mod sns;
mod table;
mod trace;
mod window;

#[cfg(feature = "activemq")]
pub use activemq::ActiveMqDetails;
pub(crate) use call_span::CallSpan;
pub use custom::CustomDetails;
pub(crate) use delivered::DeliveryId;
pub use delivered::Record;
pub(crate) use error::without_middle;
pub(crate) use error::{AnyError, Cause, exit_code, with_causes};
pub use error::{Error, ErrorDetail};
pub(crate) use failure::panic_message;
pub use failure::{Failure, FailureKind, OptionExt, ResultExt};
pub use message::{Attribute, AttributeValue, Message, QueueDetails, SourceDetails, StreamDetails};
pub(crate) use message::{Receipt, lossy_text, message_size};
pub(crate) use origin::{SendCounter, SendOrigin};
pub use outgoing::Outgoing;
pub(crate) use payload::Payload;
pub(crate) use pointer::Pointer;
#[cfg(feature = "rabbitmq")]
pub use rabbitmq::RabbitMqDetails;
pub(crate) use scope::{DEFAULT_HANDLER_TIMEOUT, Scope};
pub(crate) use send_fault::{SendFault, SendFaultKind, SendResults};
pub use signals::Signals;
pub use sns::SnsDetails;
pub use table::TableDetails;
pub(crate) use trace::{TraceParent, XRAY_HEADER};
#[cfg(any(feature = "kinesis", feature = "dynamodb-streams", feature = "lambda"))]
pub(crate) use window::MAX_STATE_SIZE;
pub use window::Window;
