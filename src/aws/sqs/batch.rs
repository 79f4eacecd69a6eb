//! The entries of a batch call, and the result of each.

use std::borrow::Cow;

use aws_sdk_sqs::types::BatchResultErrorEntry;
use serde::Deserialize;

use crate::aws::AwsError;

pub(crate) const ENTRY_IDS: [&str; super::MAX_ENTRIES] = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"];

/// A result for each entry, in the order sent, or one fault for the whole call.
pub(crate) type BatchResult = Result<Vec<Result<(), AwsError>>, AwsError>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply<'a> {
    #[serde(borrow)]
    successful: Option<Vec<Succeeded<'a>>>,
    failed: Option<Vec<Failed<'a>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Succeeded<'a> {
    id: &'a str,
}

#[derive(Deserialize, Default)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct Failed<'a> {
    id: Cow<'a, str>,
    code: Cow<'a, str>,
    message: Option<Cow<'a, str>>,
    sender_fault: bool,
}

impl<'a> Failed<'a> {
    pub fn new(id: &'a str, code: &'a str, message: Option<&'a str>, sender_fault: bool) -> Self {
        Self { id: id.into(), code: code.into(), message: message.map(Cow::from), sender_fault }
    }
}

impl<'a> From<&'a BatchResultErrorEntry> for Failed<'a> {
    fn from(entry: &'a BatchResultErrorEntry) -> Self {
        Self::new(entry.id(), entry.code(), entry.message(), entry.sender_fault)
    }
}

pub(crate) fn parse(count: usize, json: &[u8]) -> BatchResult {
    let reply: Reply<'_> = serde_json::from_slice(json).map_err(AwsError::unreadable)?;
    let succeeded = reply.successful.iter().flatten().map(|entry| entry.id);
    Ok(by_entry(count, succeeded, reply.failed.into_iter().flatten()))
}

/// An entry has succeeded only if the reply says so.
pub(crate) fn by_entry<'a>(
    count: usize,
    succeeded: impl Iterator<Item = &'a str>,
    failed: impl Iterator<Item = Failed<'a>>,
) -> Vec<Result<(), AwsError>> {
    let mut results = vec![None; count];
    let failures = failed.map(|Failed { id, code, message, sender_fault }| {
        (id, Err(AwsError::of_entry(&code, message.as_deref().unwrap_or("no message"), sender_fault)))
    });
    for (id, result) in succeeded.map(|id| (id.into(), Ok(()))).chain(failures) {
        if let Some(place) = id.parse().ok().and_then(|index: usize| results.get_mut(index)) {
            *place = Some(result);
        }
    }
    let left_out = || Err(AwsError::transient("the reply left this entry out"));
    results.into_iter().map(|result| result.unwrap_or_else(left_out)).collect()
}
