//! A RabbitMQ queue as a source, over AMQP 0-9-1.

mod acks;
#[cfg(feature = "cli")]
mod admin;
mod arguments;
mod config;
mod connection;
mod consumers;
mod copies;
mod dead_letter;
mod deliveries;
mod event;
mod mend;
mod open;
mod ordered;
mod plan;
mod prefetch;
mod properties;
mod publisher;
mod received;
mod replies;
mod requeue;
mod route;
mod session;
mod transport;

pub use config::RabbitMq;
pub(crate) use config::SOURCE_TYPE;
