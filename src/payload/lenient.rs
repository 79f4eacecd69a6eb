//! A second try at decoding JSON that has a flaw, in case the type does not read the flawed value.
//!
//! A plain struct skips unknown values unread. But serde reads every key, and for a tagged enum or a
//! flattened struct it buffers every value. Here a flawed value is presented as bytes that are not UTF-8:
//! serde can buffer and skip those, while a string, a number or a `Value` refuses them.

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IgnoredAny, IntoDeserializer, Visitor};
use serde_json::value::RawValue;
use serde_json::{Error, Value};

use super::json;

/// Each level is scanned anew, so what holds a flaw deeper than this counts as flawed whole.
const MAX_DEPTH: usize = 16;

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice::<IgnoredAny>(bytes).ok()?;
    let text = json::text(bytes);
    T::deserialize(Lenient { raw: serde_json::from_str(&text).ok()?, depth: 0 }).ok()
}

#[derive(Clone, Copy)]
struct Lenient<'a> {
    raw: &'a RawValue,
    depth: usize,
}

type LenientMembers<'a> = MapDeserializer<'a, std::vec::IntoIter<(Lenient<'a>, Lenient<'a>)>, Error>;

impl<'a> Lenient<'a> {
    fn is_sound(self) -> bool {
        serde_json::from_str::<Value>(self.raw.get()).is_ok()
    }

    fn child(self, raw: &'a RawValue) -> Self {
        Self { raw, depth: self.depth + 1 }
    }

    fn members(self) -> Result<LenientMembers<'a>, Error> {
        let mut members = Vec::new();
        json::members(self.raw.get(), |key, value| members.push((self.child(key), self.child(value))))?;
        Ok(MapDeserializer::new(members.into_iter()))
    }

    fn visit_flawed<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.raw.get().as_bytes().first().filter(|_| self.depth < MAX_DEPTH) {
            Some(b'{') => self.members()?.deserialize_any(visitor),
            Some(b'[') => {
                let mut elements = Vec::new();
                json::elements(self.raw.get(), |element| elements.push(self.child(element)))?;
                SeqDeserializer::new(elements.into_iter()).deserialize_any(visitor)
            }
            _ => visitor.visit_bytes(b"\xFF"),
        }
    }
}

impl<'a> IntoDeserializer<'a, Error> for Lenient<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! as_usual_if_sound {
    ($($method:ident($($argument:ident: $kind:ty),*))*) => {$(
        fn $method<V: Visitor<'a>>(self, $($argument: $kind,)* visitor: V) -> Result<V::Value, Error> {
            if self.is_sound() { self.raw.$method($($argument,)* visitor) } else { self.visit_flawed(visitor) }
        }
    )*};
}

macro_rules! as_usual {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
            self.raw.$method(visitor)
        }
    )*};
}

impl<'a> Deserializer<'a> for Lenient<'a> {
    type Error = Error;

    as_usual! {
        deserialize_bool deserialize_char deserialize_str deserialize_string deserialize_bytes
        deserialize_byte_buf deserialize_unit deserialize_ignored_any deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
    }

    as_usual_if_sound! {
        deserialize_any() deserialize_identifier() deserialize_seq() deserialize_map()
        deserialize_unit_struct(name: &'static str)
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.raw.get() == "null" { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        // serde_json's own types, such as `RawValue`, have names that no Rust type can have.
        if name.starts_with('$') {
            return self.raw.deserialize_newtype_struct(name, visitor);
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.is_sound() || self.depth >= MAX_DEPTH {
            return self.raw.deserialize_enum(name, variants, visitor);
        }
        let mut members = self.members()?;
        let value = visitor.visit_enum(MapAccessDeserializer::new(&mut members))?;
        members.end().map(|()| value)
    }
}
