//! A Lambda mapping of a table's stream, as settings.

use crate::aws::Arn;
use crate::source::admin::import::draft::Draft;
use crate::source::admin::import::fields::LambdaFields;
use crate::source::admin::import::{ImportResult, MappingImport, TemplateEvent, unknown};
use crate::sources::dynamodb::TableSettings;
use crate::sources::dynamodb::address::TableAddress;
use crate::sources::sharded::admin::import::{DEFAULT_BATCH_SIZE, SCALING, write_consumer, write_reading};

impl MappingImport for TableSettings {
    fn service(&self) -> &'static str {
        "dynamodb"
    }

    /// Its fields are all a Kinesis stream's too.
    fn is_likely(&self, _: &LambdaFields) -> bool {
        false
    }

    fn template_event(&self) -> TemplateEvent {
        TemplateEvent { sam_type: "DynamoDB", sam_property: "Stream", serverless: "stream" }
    }

    fn write(&self, draft: &mut Draft, fields: &LambdaFields, arn: &str, consumer: &str) -> ImportResult<()> {
        let table = address(draft, arn)?;
        draft.text("table", table);
        write_consumer(draft, consumer)?;
        write_reading(draft, fields)
    }

    fn default_batch_size(&self) -> i64 {
        DEFAULT_BATCH_SIZE
    }

    fn scaling(&self) -> &'static str {
        SCALING
    }

    fn readers_compete(&self) -> bool {
        false
    }
}

/// A template does not know the label of its own table's stream, and the table's name is enough.
fn address<'a>(draft: &mut Draft, arn: &'a str) -> ImportResult<&'a str> {
    let own = Arn::parse(arn).filter(|arn| arn.account == draft.unknowns().account());
    if let Some(name) = own.and_then(|arn| arn.resource.strip_prefix("table/")?.split('/').next()) {
        draft.note(
            "EventSourceArn is written as the table's name; run the worker in the stack's account and region",
        );
        return Ok(name);
    }
    match arn.split_once("/stream/") {
        Some((table, label)) if unknown::is_in(label) => Ok(table),
        _ if unknown::is_in(arn) || arn.parse::<TableAddress>().is_ok() => Ok(arn),
        _ => Err("EventSourceArn is not the ARN of a table's stream".into()),
    }
}
