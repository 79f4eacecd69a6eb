//! Reads an item as a user's type, with no type tags.
//!
//! serde_dynamo reads each plain value. This walks the maps and lists around them, so as to add what it lacks:
//! numbers that no float holds, binary as a `Vec<u8>` or in a `Value`, and the attribute's name in an error.

use std::collections::hash_map;

use serde::de::value::{MapAccessDeserializer, SeqDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, Visitor,
};
use serde::forward_to_deserialize_any;
use serde_dynamo::{AttributeValue, Error, Item};

use super::number::{canonical_number, exact_float};

pub(super) fn from_item<T: DeserializeOwned>(item: Item) -> Result<T, Error> {
    T::deserialize(Untagged(AttributeValue::M(item.into())))
}

struct Untagged(AttributeValue);

impl IntoDeserializer<'_, Error> for Untagged {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

fn visit_list<'de, T, V: Visitor<'de>>(
    values: Vec<T>,
    tag: fn(T) -> AttributeValue,
    visitor: V,
) -> Result<V::Value, Error> {
    SeqDeserializer::new(values.into_iter().map(|value| Untagged(tag(value)))).deserialize_any(visitor)
}

/// A number that would have to be rounded is given as its digits.
fn visit_number<'de, V: Visitor<'de>>(text: String, visitor: V) -> Result<V::Value, Error> {
    if let Ok(number) = text.parse() {
        visitor.visit_u64(number)
    } else if let Ok(number) = text.parse() {
        visitor.visit_i64(number)
    } else if let Some(number) = exact_float(&text) {
        visitor.visit_f64(number)
    } else {
        visitor.visit_string(text)
    }
}

macro_rules! left_to_serde_dynamo {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            serde_dynamo::Deserializer::from_attribute_value(self.0).$method(visitor)
        }
    )*};
}

macro_rules! wide_integers {
    ($($method:ident $visit:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let AttributeValue::N(text) = &self.0 else { return self.deserialize_any(visitor) };
            match canonical_number(text).and_then(|digits| digits.parse().ok()) {
                Some(number) => visitor.$visit(number),
                None => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Untagged {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            AttributeValue::S(text) => visitor.visit_string(text),
            AttributeValue::N(text) => visit_number(text, visitor),
            AttributeValue::Bool(switch) => visitor.visit_bool(switch),
            AttributeValue::Null(_) => visitor.visit_unit(),
            AttributeValue::B(bytes) => SeqDeserializer::new(bytes.into_iter()).deserialize_any(visitor),
            AttributeValue::M(map) => {
                visitor.visit_map(ItemAttributes { rest: map.into_iter(), current: None })
            }
            AttributeValue::L(list) => visit_list(list, |value| value, visitor),
            AttributeValue::Ss(set) => visit_list(set, AttributeValue::S, visitor),
            AttributeValue::Ns(set) => visit_list(set, AttributeValue::N, visitor),
            AttributeValue::Bs(set) => visit_list(set, AttributeValue::B, visitor),
        }
    }

    left_to_serde_dynamo! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_u8 deserialize_u16
        deserialize_u32 deserialize_u64 deserialize_f32 deserialize_f64 deserialize_bytes deserialize_byte_buf
    }

    wide_integers! { deserialize_i128 visit_i128 deserialize_u128 visit_u128 }

    forward_to_deserialize_any! { bool char seq tuple tuple_struct map struct identifier unit_struct }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_string(visitor)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            AttributeValue::N(digits) => visitor.visit_string(digits),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if matches!(self.0, AttributeValue::Null(_)) {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0 {
            AttributeValue::S(variant) => visitor.visit_enum(variant.into_deserializer()),
            AttributeValue::M(map) if map.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(ItemAttributes {
                    rest: map.into_iter(),
                    current: None,
                }))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    /// `Change<()>` wants nothing of an item.
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }
}

struct ItemAttributes {
    rest: hash_map::IntoIter<String, AttributeValue>,
    current: Option<(String, AttributeValue)>,
}

impl<'de> MapAccess<'de> for ItemAttributes {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        self.current = self.rest.next();
        self.current.as_ref().map(|(name, _)| seed.deserialize(AttributeName(name))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let (name, value) =
            self.current.take().ok_or_else(|| Error::custom("a value was read before its name"))?;
        seed.deserialize(Untagged(value)).map_err(|error| Error::custom(format!("in {name:?}: {error}")))
    }
}

/// A map's key, which may stand for a number, a switch or a variant.
struct AttributeName<'a>(&'a str);

macro_rules! parsed_names {
    ($($method:ident $visit:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            match self.0.parse() {
                Ok(value) => visitor.$visit(value),
                Err(_) => visitor.visit_str(self.0),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for AttributeName<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.0)
    }

    parsed_names! {
        deserialize_i8 visit_i8 deserialize_i16 visit_i16 deserialize_i32 visit_i32 deserialize_i64 visit_i64
        deserialize_u8 visit_u8 deserialize_u16 visit_u16 deserialize_u32 visit_u32 deserialize_u64 visit_u64
        deserialize_i128 visit_i128 deserialize_u128 visit_u128 deserialize_bool visit_bool
    }

    forward_to_deserialize_any! {
        f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple tuple_struct map struct
        identifier ignored_any
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.0.into_deserializer())
    }
}
