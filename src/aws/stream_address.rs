//! The ways to name a stream.

use std::str::FromStr;

use crate::aws::{Arn, is_region};
use crate::config::is_plain_name;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct StreamAddress {
    pub name: String,
    /// The ARN and its region, if it was named so.
    pub arn: Option<(String, String)>,
}

impl FromStr for StreamAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, arn) = match Arn::parse(text) {
            Some(Arn { service: "kinesis", region, resource, .. })
                if is_region(region) && resource.starts_with("stream/") =>
            {
                (&resource["stream/".len()..], Some((text.into(), region.into())))
            }
            _ => (text, None),
        };
        if !is_plain_name(name) || name.len() > 128 {
            return Err(format!(
                "{text:?} names no stream; write its name, or arn:aws:kinesis:REGION:ACCOUNT:stream/NAME"
            ));
        }
        Ok(Self { name: name.into(), arn })
    }
}
