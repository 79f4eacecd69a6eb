//! The ways to name a table, or one of its streams.

use std::str::FromStr;

use crate::aws::{Arn, is_region};
use crate::config::is_plain_name;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct TableAddress {
    pub name: String,
    /// Both are known from an ARN.
    pub region: Option<String>,
    pub account: Option<String>,
    /// The label that ends a stream's ARN. Without one, the address means whichever stream the table has.
    pub stream_label: Option<String>,
}

impl FromStr for TableAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let by_name = || Self { name: text.into(), region: None, account: None, stream_label: None };
        let address = Self::from_arn(text).unwrap_or_else(by_name);
        if !is_plain_name(&address.name) || !(3..=255).contains(&address.name.len()) {
            return Err(format!(
                "{text:?} names no table; write its name, or \
                 arn:aws:dynamodb:REGION:ACCOUNT:table/NAME/stream/LABEL"
            ));
        }
        Ok(address)
    }
}

impl TableAddress {
    fn from_arn(text: &str) -> Option<Self> {
        let arn = Arn::parse(text).filter(|arn| arn.service == "dynamodb")?;
        let path = arn.resource.strip_prefix("table/")?;
        let (name, label) = match path.split_once("/stream/") {
            Some((_, "")) => return None,
            Some((name, label)) => (name, Some(label.into())),
            None => (path, None),
        };
        // An emulator may put a word there, such as `ddblocal`. Its tables are in the worker's region.
        let is_word = !arn.region.is_empty() && arn.region.chars().all(|c| c.is_ascii_lowercase());
        (is_word || is_region(arn.region)).then(|| Self {
            name: name.into(),
            region: (!is_word).then(|| arn.region.into()),
            account: Some(arn.account.into()),
            stream_label: label,
        })
    }

    /// A part that one address leaves out may be what the other has.
    pub fn may_be(&self, other: &Self) -> bool {
        let agree =
            |one: &Option<String>, other: &Option<String>| one.is_none() || other.is_none() || one == other;
        self.name == other.name
            && agree(&self.region, &other.region)
            && agree(&self.account, &other.account)
            && agree(&self.stream_label, &other.stream_label)
    }
}
