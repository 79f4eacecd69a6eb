//! A custom source's records, in the shape that its [`EventLayout`] gives them.

use std::fmt;
use std::marker::PhantomData;

use base64_simd::STANDARD as BASE64;
use serde::ser::{SerializeMap, Serializer};
use serde_json::Value;

use crate::record::Message;
#[cfg(feature = "cli")]
use crate::source::event::SampleRecord;
use crate::source::event::{
    ATTRIBUTE_FIELDS, EventEnvelope, EventFormat, EventRecord, EventSchema, PartialResponse, RECORD_OVERHEAD,
    attributes_field, attributes_size, epoch_millis, escaped_length,
};
use crate::source::{ConsumerConfig, EventLayout};

pub(super) struct CustomEventFormat<S>(pub PhantomData<fn(S)>);

impl<S: ConsumerConfig> CustomEventFormat<S> {
    const LAYOUT: EventLayout = S::EVENT;
    const SCHEMA: EventSchema = EventSchema {
        service_noun: "this source's",
        source_noun: "this source",
        body_key: Self::LAYOUT.body_key,
        body_is_record: false,
        filters_text_bodies: true,
        ignores_other_formats: false,
        fields: Self::LAYOUT.fields,
        attribute_fields: ATTRIBUTE_FIELDS,
        identifier_path: "/messageId",
        has_envelopes: false,
        has_pointers: false,
        keeps_filtered_records: false,
    };

    fn event_source() -> &'static str {
        Self::LAYOUT.event_source.unwrap_or(S::KEY)
    }

    /// `None` if the body goes in base64.
    fn body_text(message: &Message) -> Option<&str> {
        (!Self::LAYOUT.has_base64_bodies).then(|| str::from_utf8(&message.body).ok()).flatten()
    }
}

impl<S: ConsumerConfig> EventFormat for CustomEventFormat<S> {
    fn schema(&self) -> &'static EventSchema {
        const { &Self::SCHEMA }
    }

    fn properties(&self, message: &Message) -> Option<Value> {
        super::dead_letter::own_fields(message)
    }

    fn field(&self, message: &Message, name: &str) -> Option<Value> {
        let details = message.custom_details()?;
        Some(match name {
            _ if details.fields.contains_key(name) => details.fields[name].clone(),
            "messageId" => message.id().into(),
            "orderingKey" => message.ordering_key()?.into(),
            "deliveryCount" => details.delivery_count.unwrap_or(1).into(),
            "sentTimestamp" => u64::try_from(epoch_millis(details.sent_at?)).ok()?.into(),
            "messageAttributes" => attributes_field(message),
            "eventSource" => Self::event_source().into(),
            "eventSourceARN" => (*details.origin).into(),
            _ => return None,
        })
    }

    fn source_arn<'a>(&self, message: &'a Message) -> &'a str {
        message.custom_details().map_or("", |details| &details.origin)
    }

    fn envelope(&self) -> EventEnvelope {
        let event_source = Self::event_source();
        match (Self::LAYOUT.list_key, Self::LAYOUT.group_field) {
            (None, _) => EventEnvelope::Records,
            (Some(key), None) => EventEnvelope::List { event_source, key },
            (Some(key), Some(_)) => EventEnvelope::ByQueue { event_source, key },
        }
    }

    fn queue_key(&self, message: &Message) -> String {
        match Self::LAYOUT.group_field.and_then(|name| self.field(message, name)) {
            Some(Value::String(text)) => text,
            other => other.map(|value| value.to_string()).unwrap_or_default(),
        }
    }

    fn write_record(&self, json: &mut Vec<u8>, record: EventRecord<'_>) -> serde_json::Result<()> {
        let message = record.message;
        let mut serializer = serde_json::Serializer::new(json);
        let mut object = serializer.serialize_map(None)?;
        for &name in Self::LAYOUT.fields {
            let Some(mut value) = self.field(message, name) else { continue };
            // In Lambda, each retry is a delivery.
            if let Some(count) = value.as_u64().filter(|_| name == "deliveryCount") {
                value = count.saturating_add(record.reruns.into()).into();
            }
            object.serialize_entry(name, &value)?;
        }
        if let Some(text) = Self::body_text(message) {
            object.serialize_entry(Self::LAYOUT.body_key, text)?;
        } else {
            object.serialize_entry(Self::LAYOUT.body_key, &BASE64.encode_to_string(&message.body))?;
            if !Self::LAYOUT.has_base64_bodies {
                object.serialize_entry("isBase64Encoded", &true)?;
            }
        }
        object.end()
    }

    fn size(&self, message: &Message) -> usize {
        let size_of = |name: &&str| match *name {
            "messageAttributes" if message.field(name).is_none() => attributes_size(message),
            _ => name.len() + 4 + self.field(message, name).map_or(0, |value| value.to_string().len()),
        };
        let encoded = BASE64.encoded_length(message.body.len());
        let body = Self::body_text(message).map_or(encoded, |text| escaped_length(text.as_bytes()));
        RECORD_OVERHEAD + Self::LAYOUT.fields.iter().map(size_of).sum::<usize>() + body
    }

    fn item_identifier<'a>(&self, message: &'a Message) -> &'a str {
        message.id()
    }

    fn partial_response(&self, first_failed: &Message) -> PartialResponse {
        if Self::LAYOUT.resumes_at_first_failure {
            return PartialResponse::RestAreUntried;
        }
        PartialResponse::by_key(first_failed)
    }

    #[cfg(feature = "cli")]
    fn sample_identifier(&self, number: usize) -> String {
        format!("message-{number}")
    }

    #[cfg(feature = "cli")]
    fn sample_arn(&self, _region: &str, name: &str) -> String {
        format!("{}://{name}", S::KEY)
    }

    #[cfg(feature = "cli")]
    fn sample_record(&self, sample: SampleRecord<'_>) -> Message {
        let message = Message::from_body(sample.body).with_id(sample.identifier).with_sent_at(sample.sent_at);
        message.with_details(|details| details.origin = sample.source_arn.into())
    }
}

impl<S: ConsumerConfig> fmt::Debug for CustomEventFormat<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CustomEventFormat").field(&S::KEY).finish()
    }
}
