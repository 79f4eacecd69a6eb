use super::Protocol;

pub(super) const PROTOCOL: Protocol = Protocol { key: "mq", plain: ("mq", 1), tls: ("mqs", 2) };
