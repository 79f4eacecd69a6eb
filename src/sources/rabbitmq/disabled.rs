//! The RabbitMQ source in a build without the `rabbitmq` feature, so that the error says what is missing.

use crate::config::SourceDefaults;
use crate::source::SourceType;

pub(crate) const SOURCE_TYPE: SourceType = SourceType {
    key: "rabbitmq",
    noun: "RabbitMQ queue",
    own_keys: &[],
    defaults: SourceDefaults::USUAL,
    read: |table| Err(table.missing_feature("rabbitmq")),
};
