//! What `import` asks of a source, and what the source reads and writes with.

pub(crate) mod draft;
pub(crate) mod fields;
pub(crate) mod unknown;
pub(crate) mod variables;

use std::str::FromStr;

use draft::Draft;
use fields::LambdaFields;

use crate::aws::Arn;

/// An error names its cause, and quotes no value that could be a secret.
pub(crate) type ImportResult<T> = Result<T, String>;

/// Turns a Lambda event source mapping into a source's own settings.
pub(crate) trait MappingImport {
    /// The service in an `EventSourceArn`, such as `sqs`.
    fn service(&self) -> &'static str;

    /// Whether a mapping whose ARN is unknown has this source's fields.
    fn is_likely(&self, fields: &LambdaFields) -> bool;

    /// Writes the keys that only this source has. `consumer` names the checkpoints, if it keeps any.
    fn write(&self, draft: &mut Draft, fields: &LambdaFields, arn: &str, consumer: &str) -> ImportResult<()>;

    /// Lambda's `BatchSize` for a mapping that has none.
    fn default_batch_size(&self) -> i64;

    /// How Lambda scaled a mapping that had no limit on its concurrency.
    fn scaling(&self) -> &'static str;

    /// Whether a message that one mapping deletes is gone for the others.
    fn readers_compete(&self) -> bool;
}

#[derive(Default)]
pub(crate) struct ImportReport {
    pub notes: Vec<String>,
    pub is_incomplete: bool,
}

impl ImportReport {
    /// Something that the settings should have, and do not.
    pub fn lacks(&mut self, note: String) {
        self.notes.push(note);
        self.is_incomplete = true;
    }
}

/// The address to write for an ARN, which must parse as a `T`.
///
/// A stack's own queue or stream is in the worker's account and region, where its name is enough.
pub(crate) fn address<T: FromStr>(draft: &mut Draft, arn: &str, field: &str) -> ImportResult<String> {
    let address = match Arn::parse(arn) {
        Some(Arn { region, account, resource, .. }) if account == draft.unknowns().account() => {
            let region = if unknown::is_in(region) { "its own region" } else { region };
            draft.note(format!(
                "{field} is written as a name; run the worker in the stack's account, and in {region}"
            ));
            resource.strip_prefix("stream/").unwrap_or(resource)
        }
        _ => arn,
    };
    if !unknown::is_in(address) && address.parse::<T>().is_err() {
        return Err(format!("{field} is not the ARN of a queue or a stream"));
    }
    Ok(address.into())
}
