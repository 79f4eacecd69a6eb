//! The ActiveMQ source in a build without the `activemq` feature, so that the error says what is missing.

use crate::config::SourceDefaults;
use crate::source::SourceType;

pub(crate) const SOURCE_TYPE: SourceType = SourceType {
    key: "activemq",
    noun: "queue of ActiveMQ",
    own_keys: &[],
    defaults: SourceDefaults::USUAL,
    read: |table| Err(table.missing_feature("activemq")),
};
