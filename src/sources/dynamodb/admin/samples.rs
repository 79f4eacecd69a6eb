//! A table's records in a sample file, which is Lambda's event or the output of `get-records`, and for `invoke`.

use std::sync::Arc;
use std::time::UNIX_EPOCH;

use serde_dynamo::AttributeValue;
use serde_json::{Value, json};

use super::SAMPLE_KEY;
use crate::record::{Message, SourceDetails, TableDetails};
use crate::source::admin::{SampleFormat, SampleObject};
use crate::source::event::{EventFormat, SampleRecord, epoch_millis, region_field};
use crate::sources::dynamodb::TableSettings;
use crate::sources::dynamodb::admin::plain::parse_item;
use crate::sources::dynamodb::event::TableEventFormat;
use crate::sources::dynamodb::wire::IdentityJson;

const EVENT_SOURCE: &str = "aws:dynamodb";
const EVENT_VERSION: &str = "1.1";

impl SampleFormat for TableSettings {
    fn other_fields(&self) -> &'static [&'static str] {
        &["dynamodb"]
    }

    fn varying_fields(&self) -> &'static [&'static str] {
        &["dynamodb", "eventName", "eventID", "eventSourceARN", "awsRegion"]
    }

    fn is_evident(&self, object: &SampleObject<'_>, has_only_known_fields: bool) -> bool {
        object.text("eventSource").as_deref() == Some(EVENT_SOURCE)
            || (has_only_known_fields && object.object("dynamodb").is_some())
    }

    fn is_record_by_itself(&self, _object: &SampleObject<'_>) -> bool {
        true
    }

    fn message(&self, fields: &SampleObject<'_>, stream_arn: Arc<str>) -> Result<Message, String> {
        let unreadable = |error| format!("it cannot be read: {error}");
        let mut record = json!({
            "eventSource": EVENT_SOURCE, "eventVersion": EVENT_VERSION,
            "eventSourceARN": *stream_arn, "awsRegion": region_field(&stream_arn),
        });
        for &name in TableEventFormat.schema().fields.iter().chain(self.other_fields()) {
            let Some(json) = fields.get(name) else { continue };
            record[name] = match name {
                "userIdentity" => {
                    json!(serde_json::from_str::<IdentityJson<'_>>(json.get()).map_err(unreadable)?)
                }
                _ => serde_json::from_str(json.get()).map_err(unreadable)?,
            };
        }
        let details = TableDetails {
            stream_arn,
            shard_id: Arc::default(),
            sequence_number: record["dynamodb"]["SequenceNumber"].as_str().unwrap_or_default().into(),
            item_key: Arc::default(),
            changed_at: UNIX_EPOCH,
        };
        let id = fields.text("eventID").unwrap_or_default();
        Ok(Message::new(id.into(), record.to_string().into(), None, SourceDetails::Table(details)))
    }
}

/// The record of an insert of the sample's body. A body that is no JSON object becomes the item's key.
pub(in crate::sources::dynamodb) fn sample_insert(sample: &SampleRecord<'_>) -> String {
    let as_key =
        |_| [(SAMPLE_KEY.into(), AttributeValue::S(String::from_utf8_lossy(&sample.body).into()))].into();
    let item = parse_item(&sample.body).unwrap_or_else(as_key);
    let key = item.get_key_value(SAMPLE_KEY).or_else(|| item.iter().min_by_key(|(name, _)| *name));
    let keys: Value = key.into_iter().map(|(name, value)| (name.clone(), json!(value))).collect();
    let record = json!({
        "eventID": format!("{:0>32}", sample.identifier), "eventName": "INSERT", "eventVersion": EVENT_VERSION,
        "eventSource": EVENT_SOURCE, "awsRegion": region_field(sample.source_arn), "eventSourceARN": sample.source_arn,
        "dynamodb": {
            "ApproximateCreationDateTime": epoch_millis(sample.sent_at) / 1000, "Keys": keys, "NewImage": item,
            "SequenceNumber": sample.identifier, "SizeBytes": sample.body.len(), "StreamViewType": "NEW_AND_OLD_IMAGES",
        },
    });
    record.to_string()
}
