//! What `import` asks of a source, and what the source reads and writes with.

pub(crate) mod draft;
pub(crate) mod fields;
pub(crate) mod unknown;
pub(crate) mod variables;

use std::str::FromStr;

use draft::Draft;
use fields::LambdaFields;
use serde_json::{Value, json};

use crate::aws::Arn;

/// An error names its cause, and quotes no value that could be a secret.
pub(crate) type ImportResult<T> = Result<T, String>;

/// The field that is added to a mapping if some file describes its source.
pub(crate) const DESCRIPTION: &str = "SourceDescription";

/// What templates call the event that makes a mapping of a source.
#[derive(Clone, Copy)]
pub(crate) struct TemplateEvent {
    /// SAM's `Type`, and the property that has the source's ARN.
    pub sam_type: &'static str,
    pub sam_property: &'static str,
    /// The event's key in a `serverless.yml`.
    pub serverless: &'static str,
}

/// Turns a Lambda event source mapping into a source's own settings.
pub(crate) trait MappingImport {
    /// The service in an `EventSourceArn`, such as `sqs`.
    fn service(&self) -> &'static str;

    /// Whether a mapping whose ARN is unknown has this source's fields.
    fn is_likely(&self, fields: &LambdaFields) -> bool;

    /// Why a mapping of its service may be another source's, as when an ARN does not tell a broker's engine.
    fn doubt(&self, _fields: &LambdaFields) -> Option<&'static str> {
        None
    }

    fn template_event(&self) -> TemplateEvent;

    /// The fields that the Serverless Framework gives a mapping whose event does not set them.
    fn serverless_defaults(&self) -> Value {
        json!({ "BatchSize": 10 })
    }

    /// Adds a setting that only this source's event has to the mapping's fields. False for any other.
    fn serverless_setting(&self, _key: &str, _value: &Value, _fields: &mut Value) -> bool {
        false
    }

    /// The type of the CloudFormation resource that describes the source, and the property that is needed of it.
    fn described_by(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// The source's ARN, if this output of the AWS CLI describes one.
    fn described_in<'a>(&self, _output: &'a Value) -> Option<&'a str> {
        None
    }

    /// The fields that [`write`](Self::write) carries over, beside those of a queue or a stream.
    fn own_fields(&self) -> &'static [&'static str] {
        &[]
    }

    /// Which of the source's queues the mapping reads, if the ARN stands for several.
    fn queue_in(&self, _fields: &LambdaFields) -> String {
        String::new()
    }

    /// Writes the keys that only this source has. `consumer` names the checkpoints, if it keeps any.
    fn write(&self, draft: &mut Draft, fields: &LambdaFields, arn: &str, consumer: &str) -> ImportResult<()>;

    /// Lambda's `BatchSize` for a mapping that has none.
    fn default_batch_size(&self) -> i64;

    /// Lambda's batching window for a mapping that has none, as a setting.
    fn default_batching_window(&self) -> Option<&'static str> {
        None
    }

    /// The most calls that Lambda made at once, if that is fixed.
    fn fixed_concurrency(&self) -> Option<i64> {
        None
    }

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
