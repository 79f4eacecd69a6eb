//! A Lambda mapping of a queue, as settings.

use crate::aws::QueueAddress;
use crate::source::admin::import::draft::Draft;
use crate::source::admin::import::fields::LambdaFields;
use crate::source::admin::import::{ImportResult, MappingImport, address};
use crate::sources::sqs::config::QueueSettings;

impl MappingImport for QueueSettings {
    fn service(&self) -> &'static str {
        "sqs"
    }

    /// Every stream has a starting position, and no queue does.
    fn is_likely(&self, fields: &LambdaFields) -> bool {
        !fields.has("StartingPosition")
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
