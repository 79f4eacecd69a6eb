//! The fields that every dead letter in JSON has.

use bytes::Bytes;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serializer};

pub(super) const VERSION: u32 = 1;

pub(super) fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        version @ ..=VERSION => Ok(version),
        newer => Err(D::Error::custom(format!(
            "the dead letter has format {newer}, from a newer Pollwright; upgrade to read it"
        ))),
    }
}

pub(super) fn to_base64<S: Serializer>(data: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&base64_simd::STANDARD.encode_to_string(data))
}

pub(super) fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    base64_simd::STANDARD
        .decode_to_vec(String::deserialize(deserializer)?)
        .map(Bytes::from)
        .map_err(D::Error::custom)
}
