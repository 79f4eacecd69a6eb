//! The ways to name a queue, which any source may need for its dead letters.

use std::str::FromStr;

use url::Url;

use super::Arn;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct QueueAddress {
    pub name: String,
    pub region: Option<String>,
    /// Known from an ARN.
    pub account: Option<String>,
    pub url: Option<String>,
}

impl FromStr for QueueAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = if text.starts_with("arn:") {
            Self::from_arn(text)
                .ok_or(format!("{text:?} is not a queue's ARN; write arn:aws:sqs:REGION:ACCOUNT:NAME"))?
        } else if text.contains("://") && text.contains('@') {
            // It is not quoted, since it may have a password.
            let advice = "a broker's URL goes in `rabbitmq = { url = … }` or `activemq = { url = … }`";
            return Err(format!("a URL with a login is not an SQS queue's; {advice}"));
        } else if text.contains("://") {
            Self::from_url(text).ok_or(format!(
                "{text:?} is not a queue's URL; write https://sqs.REGION.amazonaws.com/ACCOUNT/NAME"
            ))?
        } else {
            Self { name: text.into(), ..Self::default() }
        };
        let stem = address.name.strip_suffix(".fifo").unwrap_or(&address.name);
        if stem.is_empty()
            || address.name.len() > 80
            || !stem.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        {
            return Err(format!(
                "{:?} is not a queue's name; use 1 to 80 letters, digits, `-` and `_`, then `.fifo` for a FIFO queue",
                address.name
            ));
        }
        Ok(address)
    }
}

impl QueueAddress {
    pub fn is_fifo(&self) -> bool {
        self.name.ends_with(".fifo")
    }

    fn from_arn(text: &str) -> Option<Self> {
        let arn = Arn::parse(text).filter(|arn| arn.service == "sqs" && !arn.resource.contains(':'))?;
        let Arn { region, account, resource: name, .. } = arn;
        // An emulator may put a word there, such as `elasticmq`. Its queues are in the worker's region.
        let is_word = !region.is_empty() && region.chars().all(|c| c.is_ascii_lowercase());
        ((is_region(region) || is_word) && !account.is_empty()).then(|| Self {
            name: name.into(),
            region: (!is_word).then(|| region.into()),
            account: Some(account.into()),
            url: None,
        })
    }

    fn from_url(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let path: Vec<&str> = url.path().trim_matches('/').split('/').collect();
        let [before @ .., _account, name] = &path[..] else { return None };
        // AWS puts the region in the host, beside `sqs` or `queue`. Emulators may put it in the path.
        let host: Vec<&str> = url.host_str()?.split('.').collect();
        let in_host = host.windows(2).filter_map(|pair| match pair {
            ["sqs" | "sqs-fips", region] | [region, "queue"] => Some(region),
            _ => None,
        });
        let region = in_host.chain(before).find(|label| is_region(label)).map(|region| (*region).to_owned());
        Some(Self {
            name: (*name).into(),
            region,
            account: None,
            url: Some(text.trim_end_matches('/').into()),
        })
    }
}

/// Regions look like `eu-west-1` or `us-gov-east-1`.
pub(crate) fn is_region(text: &str) -> bool {
    let words: Vec<&str> = text.split('-').collect();
    let [places @ .., number] = &words[..] else { return false };
    places.len() >= 2
        && number.parse::<u8>().is_ok()
        && places.iter().all(|word| word.chars().all(|c| c.is_ascii_lowercase()))
}

pub(crate) fn may_be_aws(url: &str) -> bool {
    let Ok(url) = Url::parse(url) else { return true };
    let Some(host) = url.host_str() else { return true };
    let host = host.trim_end_matches('.');
    host.ends_with(".aws") || host.split('.').any(|label| matches!(label, "amazonaws" | "amazonwebservices"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_read_from_every_form_of_address() {
        for (text, region) in [
            ("orders", None),
            ("arn:aws-us-gov:sqs:us-gov-west-1:111122223333:orders", Some("us-gov-west-1")),
            ("arn:aws:sqs:elasticmq:000000000000:orders", None),
            ("https://sqs.eu-west-1.amazonaws.com/111122223333/orders", Some("eu-west-1")),
            ("https://sqs.cn-north-1.amazonaws.com.cn/111122223333/orders/", Some("cn-north-1")),
            ("https://eu-west-1.queue.amazonaws.com/111122223333/orders", Some("eu-west-1")),
            (
                "https://vpce-0a1b-2c3d.sqs.eu-west-1.vpce.amazonaws.com/111122223333/orders",
                Some("eu-west-1"),
            ),
            ("http://127.0.0.1:4566/queue/eu-west-1/000000000000/orders", Some("eu-west-1")),
            ("http://my-emulator-1:4566/000000000000/orders", None),
        ] {
            let address: QueueAddress = text.parse().unwrap();
            assert_eq!((address.name.as_str(), address.region.as_deref()), ("orders", region), "{text}");
        }
    }

    #[test]
    fn what_names_no_queue_is_refused() {
        for text in [
            "",
            ".fifo",
            "my queue",
            "arn:aws:sns:eu-west-1:1:orders",
            "arn:aws:sqs:eu-west1:1:orders",
            "arn:aws:sqs::1:orders",
            "s3://bucket/a/b",
            "https://sqs.amazonaws.com/",
        ] {
            assert!(text.parse::<QueueAddress>().is_err(), "{text}");
        }
    }
}
