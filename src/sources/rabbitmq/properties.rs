//! A message's properties and headers as JSON, for dead letters, and its headers as attributes.
//!
//! Dead letters outlive releases, so the JSON's shape may not change. A header is an object whose one key is
//! its type, as in `{"i32": 7}`. What JSON cannot hold is under `amqp`, in base64 as it is on the wire.

use std::collections::BTreeMap;

use base64_simd::STANDARD as BASE64;
use lapin::BasicProperties;
use lapin::types::generation::gen_value;
use lapin::types::parsing::parse_value;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::record::{Attribute, AttributeValue, RabbitMqDetails};

/// Tables and arrays below this depth are stored as `amqp`, since JSON parsers limit nesting.
const DEEPEST: usize = 16;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredHeader {
    String(String),
    Bool(bool),
    I32(i32),
    I64(i64),
    Timestamp(u64),
    Bytes(String),
    Array(Vec<StoredHeader>),
    Table(BTreeMap<ShortString, StoredHeader>),
    Amqp(String),
}

impl StoredHeader {
    fn new(value: &AMQPValue, depth: usize) -> Self {
        match value {
            AMQPValue::LongString(text) if str::from_utf8(text.as_bytes()).is_ok() => {
                Self::String(text.to_string())
            }
            AMQPValue::Boolean(switch) => Self::Bool(*switch),
            AMQPValue::LongInt(number) => Self::I32(*number),
            AMQPValue::LongLongInt(number) => Self::I64(*number),
            AMQPValue::Timestamp(seconds) => Self::Timestamp(*seconds),
            AMQPValue::ByteArray(bytes) => Self::Bytes(BASE64.encode_to_string(bytes.as_slice())),
            AMQPValue::FieldArray(items) if depth < DEEPEST => {
                Self::Array(items.into_iter().map(|item| Self::new(item, depth + 1)).collect())
            }
            AMQPValue::FieldTable(table) if depth < DEEPEST => Self::Table(Self::of_table(table, depth + 1)),
            other => {
                let written = gen_value(other)(Vec::new().into()).expect("it was read from the wire");
                Self::Amqp(BASE64.encode_to_string(written.into_inner().0))
            }
        }
    }

    fn of_table(table: &FieldTable, depth: usize) -> BTreeMap<ShortString, Self> {
        table.into_iter().map(|(name, value)| (name.clone(), Self::new(value, depth))).collect()
    }

    fn into_value(self) -> Option<AMQPValue> {
        Some(match self {
            Self::String(text) => AMQPValue::LongString(text.into()),
            Self::Bool(switch) => AMQPValue::Boolean(switch),
            Self::I32(number) => AMQPValue::LongInt(number),
            Self::I64(number) => AMQPValue::LongLongInt(number),
            Self::Timestamp(seconds) => AMQPValue::Timestamp(seconds),
            Self::Bytes(text) => AMQPValue::ByteArray(BASE64.decode_to_vec(text).ok()?.into()),
            Self::Array(items) => AMQPValue::FieldArray(
                items.into_iter().map(Self::into_value).collect::<Option<Vec<_>>>()?.into(),
            ),
            Self::Table(entries) => AMQPValue::FieldTable(Self::into_table(entries)?),
            Self::Amqp(text) => parse_value(&BASE64.decode_to_vec(text).ok()?[..]).ok()?.1,
        })
    }

    fn into_table(entries: BTreeMap<ShortString, Self>) -> Option<FieldTable> {
        let entries = entries.into_iter().map(|(name, header)| Some((name, header.into_value()?)));
        entries.collect::<Option<BTreeMap<_, _>>>().map(Into::into)
    }
}

/// The properties that are set, under AMQP's names, with the exchange and the routing key.
pub(super) fn to_json(details: &RabbitMqDetails) -> Value {
    let RabbitMqDetails { exchange, routing_key, properties, .. } = details;
    let Ok(Value::Object(mut fields)) =
        serde_json::to_value(properties.clone().with_headers(FieldTable::default()))
    else {
        unreachable!("the other properties are text and numbers")
    };
    let headers = properties.headers().as_ref().map(|headers| StoredHeader::of_table(headers, 0));
    let message_type = fields.remove("kind").unwrap_or_default();
    fields.insert("type".into(), message_type);
    fields.insert("headers".into(), serde_json::json!(headers));
    fields.insert("exchange".into(), exchange.as_str().into());
    fields.insert("routing_key".into(), routing_key.as_str().into());
    fields.retain(|_, value| !value.is_null());
    fields.into()
}

/// `None` if they are not in the form that [`to_json`] writes.
pub(super) fn from_json(json: &Value) -> Option<BasicProperties> {
    let mut fields = json.as_object()?.clone();
    let headers = fields.remove("headers");
    let message_type = fields.remove("type").unwrap_or_default();
    fields.insert("kind".into(), message_type);
    let properties: BasicProperties = serde_json::from_value(fields.into()).ok()?;
    let Some(headers) = headers else { return Some(properties) };
    Some(properties.with_headers(StoredHeader::into_table(serde_json::from_value(headers).ok()?)?))
}

/// A header as plain JSON. `bytes` writes its strings and byte arrays.
pub(super) fn plain_json(value: &AMQPValue, bytes: fn(&[u8]) -> Value) -> Value {
    match value {
        AMQPValue::Boolean(switch) => (*switch).into(),
        AMQPValue::ShortShortInt(number) => (*number).into(),
        AMQPValue::ShortShortUInt(number) => (*number).into(),
        AMQPValue::ShortInt(number) => (*number).into(),
        AMQPValue::ShortUInt(number) => (*number).into(),
        AMQPValue::LongInt(number) => (*number).into(),
        AMQPValue::LongUInt(number) => (*number).into(),
        AMQPValue::LongLongInt(number) => (*number).into(),
        AMQPValue::Timestamp(seconds) => (*seconds).into(),
        AMQPValue::Float(number) => (*number).into(),
        AMQPValue::Double(number) => (*number).into(),
        AMQPValue::DecimalValue(decimal) => {
            (f64::from(decimal.value.cast_signed()) / 10_f64.powi(decimal.scale.into())).into()
        }
        AMQPValue::ShortString(text) => bytes(text.as_str().as_bytes()),
        AMQPValue::LongString(text) => bytes(text.as_bytes()),
        AMQPValue::ByteArray(array) => bytes(array.as_slice()),
        AMQPValue::FieldArray(items) => items.into_iter().map(|item| plain_json(item, bytes)).collect(),
        AMQPValue::FieldTable(table) => {
            table.into_iter().map(|(name, value)| (name.as_str(), plain_json(value, bytes))).collect()
        }
        AMQPValue::Void => Value::Null,
    }
}

/// A header as a handler sees it. What is not text, bytes or a number is given as JSON.
pub(super) fn to_attribute(header: &AMQPValue) -> Attribute {
    match header {
        AMQPValue::LongString(text) => {
            str::from_utf8(text.as_bytes()).map_or_else(|_| text.as_bytes().to_vec().into(), Attribute::from)
        }
        AMQPValue::ByteArray(bytes) => bytes.as_slice().to_vec().into(),
        other => {
            let json = plain_json(other, |bytes| String::from_utf8_lossy(bytes).into());
            let data_type = if json.is_number() { "Number" } else { "String.json" };
            Attribute { data_type: data_type.into(), value: AttributeValue::Text(json.to_string()) }
        }
    }
}

pub(super) fn to_header(attribute: &Attribute) -> AMQPValue {
    match &attribute.value {
        AttributeValue::Binary(bytes) => AMQPValue::ByteArray(bytes.as_slice().into()),
        AttributeValue::Text(text) => match text.parse() {
            Ok(number) if attribute.data_type.starts_with("Number") => AMQPValue::LongLongInt(number),
            _ => AMQPValue::LongString(text.as_str().into()),
        },
    }
}

#[cfg(test)]
mod tests {
    use lapin::types::DecimalValue;

    use super::*;
    use crate::sources::rabbitmq::mend::encode;

    fn stored(properties: &BasicProperties) -> String {
        let details = RabbitMqDetails {
            queue: "orders".into(),
            virtual_host: "/".into(),
            exchange: "shop".into(),
            routing_key: "order.paid".into(),
            redelivered: false,
            properties: properties.clone(),
            source_arn: "".into(),
        };
        to_json(&details).to_string()
    }

    fn with_header(value: AMQPValue) -> BasicProperties {
        BasicProperties::default().with_headers(BTreeMap::from([("h".into(), value)]).into())
    }

    #[test]
    fn the_stored_form_is_as_documented() {
        let properties = with_header(7.into()).with_type("paid".into()).with_delivery_mode(2);
        let documented = r#"{"delivery_mode":2,"exchange":"shop","headers":{"h":{"i32":7}},"routing_key":"order.paid","type":"paid"}"#;
        let documented: Value = serde_json::from_str(documented).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&stored(&properties)).unwrap(), documented);
        assert_eq!(from_json(&documented), Some(properties));
    }

    #[test]
    fn every_type_of_header_comes_back_as_it_was() {
        let nest = |inner, _| AMQPValue::FieldTable(BTreeMap::from([("in".into(), inner)]).into());
        for value in [
            AMQPValue::LongString(vec![0xFF, 0].into()),
            AMQPValue::ByteArray(vec![1, 2].into()),
            AMQPValue::Double(f64::NAN),
            AMQPValue::ShortShortUInt(200),
            AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 314 }),
            AMQPValue::FieldArray(
                vec![AMQPValue::Void, i64::MIN.into(), AMQPValue::Timestamp(u64::MAX)].into(),
            ),
            (0..30).fold(AMQPValue::Boolean(true), nest),
        ] {
            let properties = with_header(value);
            let restored = from_json(&serde_json::from_str(&stored(&properties)).unwrap()).unwrap();
            assert_eq!(encode(&restored).unwrap(), encode(&properties).unwrap());
        }
    }
}
