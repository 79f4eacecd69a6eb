//! Amazon Resource Names.

use std::fmt;

/// `arn:PARTITION:SERVICE:REGION:ACCOUNT:RESOURCE`, borrowed from its text. Any part may be empty.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Arn<'a> {
    pub partition: &'a str,
    pub service: &'a str,
    pub region: &'a str,
    pub account: &'a str,
    /// All the rest, which may have colons of its own.
    pub resource: &'a str,
}

impl<'a> Arn<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut parts = text.strip_prefix("arn:")?.splitn(5, ':');
        Some(Self {
            partition: parts.next()?,
            service: parts.next()?,
            region: parts.next()?,
            account: parts.next()?,
            resource: parts.next()?,
        })
    }

    /// Reads no further than the service, so it also works where the rest is missing or a placeholder.
    pub fn service_of(text: &str) -> Option<&str> {
        text.strip_prefix("arn:")?.split(':').nth(1)
    }
}

impl fmt::Display for Arn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partition, service, region, account, resource } = self;
        write!(f, "arn:{partition}:{service}:{region}:{account}:{resource}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_resource_keeps_its_own_colons() {
        let text = "arn:aws-cn:lambda:cn-north-1:111122223333:function:ship:live";
        let arn = Arn {
            partition: "aws-cn",
            service: "lambda",
            region: "cn-north-1",
            account: "111122223333",
            resource: "function:ship:live",
        };
        assert_eq!(Arn::parse(text), Some(arn));
        assert_eq!(arn.to_string(), text);
    }

    #[test]
    fn a_part_may_be_empty_but_not_missing() {
        assert_eq!(Arn::parse("arn:aws:s3:::bucket").map(|arn| arn.resource), Some("bucket"));
        for text in ["", "orders", "arn:aws:sqs:eu-west-1:orders", "urn:aws:sqs:eu-west-1:1:orders"] {
            assert_eq!(Arn::parse(text), None, "{text}");
        }
    }

    #[test]
    fn the_service_is_known_from_the_start_of_an_arn() {
        assert_eq!(Arn::service_of("arn:aws:sqs:${REST}"), Some("sqs"));
        assert_eq!(Arn::service_of("my:own:sqs"), None);
    }
}
