//! A Lambda mapping of a queue, as settings.

use crate::aws::QueueAddress;
use crate::source::admin::import::draft::Draft;
use crate::source::admin::import::fields::LambdaFields;
use crate::source::admin::import::{ImportResult, MappingImport, TemplateEvent, address};
use crate::sources::sqs::config::QueueSettings;

impl MappingImport for QueueSettings {
    fn service(&self) -> &'static str {
        "sqs"
    }

    /// Every stream has a starting position, and a broker's mapping lists its queues.
    fn is_likely(&self, fields: &LambdaFields) -> bool {
        !fields.has("StartingPosition") && !fields.has("Queues")
    }

    fn template_event(&self) -> TemplateEvent {
        TemplateEvent { sam_type: "SQS", sam_property: "Queue", serverless: "sqs" }
    }

    fn write(&self, draft: &mut Draft, _: &LambdaFields, arn: &str, _: &str) -> ImportResult<()> {
        let queue = address::<QueueAddress>(draft, arn, "EventSourceArn")?;
        draft.text("queue", &queue);
        draft.text("backoff", "visibility_timeout");
        Ok(())
    }

    fn default_batch_size(&self) -> i64 {
        10
    }

    fn scaling(&self) -> &'static str {
        "Lambda scaled this queue by itself"
    }

    fn readers_compete(&self) -> bool {
        true
    }
}
