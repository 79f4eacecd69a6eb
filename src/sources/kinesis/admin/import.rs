//! A Lambda mapping of a stream, as settings.

use crate::aws::StreamAddress;
use crate::source::admin::import::draft::Draft;
use crate::source::admin::import::fields::LambdaFields;
use crate::source::admin::import::{ImportResult, MappingImport, TemplateEvent, address};
use crate::sources::kinesis::config::StreamSettings;
use crate::sources::sharded::admin::import::{DEFAULT_BATCH_SIZE, SCALING, write_consumer, write_reading};

impl MappingImport for StreamSettings {
    fn service(&self) -> &'static str {
        "kinesis"
    }

    fn is_likely(&self, fields: &LambdaFields) -> bool {
        fields.has("StartingPosition")
    }

    fn template_event(&self) -> TemplateEvent {
        TemplateEvent { sam_type: "Kinesis", sam_property: "Stream", serverless: "stream" }
    }

    fn write(&self, draft: &mut Draft, fields: &LambdaFields, arn: &str, consumer: &str) -> ImportResult<()> {
        let (stream, fan_out) = match arn.split_once("/consumer/") {
            Some((stream, consumer)) => (stream, consumer.split(':').next()),
            None => (arn, None),
        };
        let stream = address::<StreamAddress>(draft, stream, "EventSourceArn")?;
        draft.text("stream", &stream);
        write_consumer(draft, fan_out.unwrap_or(consumer))?;
        if fan_out.is_some() {
            draft.plain("fan_out", true);
        }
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
