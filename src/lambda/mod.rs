//! What Lambda's users rely on.

pub(crate) mod event;
