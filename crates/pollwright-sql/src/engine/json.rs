//! Writes a result's rows as JSON.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder,
};
use datafusion::common::Result;
use serde::de::IgnoredAny;

/// A time with no zone is in UTC, and readers should not have to guess that.
const TIMESTAMP_FORMAT: &str = "%Y-%m-%dT%H:%M:%S%.fZ";

/// What becomes of an infinity or a NaN, which JSON cannot hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NonFinite {
    Null,
    Fails,
}

pub struct JsonRows {
    columns: SchemaRef,
    /// Each column's name in quotes, and a colon.
    keys: Vec<String>,
    options: EncoderOptions,
}

impl JsonRows {
    /// Batches must start with columns of these types. Any further columns are left out.
    pub fn new(columns: SchemaRef, non_finite: NonFinite) -> Self {
        let keys = columns.fields().iter().map(|field| quoted(field.name()) + ":").collect();
        let options = EncoderOptions::default()
            .with_explicit_nulls(true)
            .with_timestamp_format(TIMESTAMP_FORMAT.into())
            .with_encoder_factory(Arc::new(Exceptions(non_finite)));
        Self { columns, keys, options }
    }

    /// Fails if JSON has no form for one of the types.
    pub fn check(&self) -> Result<()> {
        self.objects(&RecordBatch::new_empty(Arc::clone(&self.columns))).map(drop)
    }

    /// One object for each row.
    pub fn objects(&self, batch: &RecordBatch) -> Result<Vec<Vec<u8>>> {
        let mut encoders = self.encoders(batch)?;
        let object = |row| {
            let mut json = vec![b'{'];
            for (key, encoder) in self.keys.iter().zip(&mut encoders) {
                if json.len() > 1 {
                    json.push(b',');
                }
                json.extend_from_slice(key.as_bytes());
                encode(encoder, row, &mut json);
            }
            json.push(b'}');
            json
        };
        Ok((0..batch.num_rows()).map(object).collect())
    }

    /// For each row, the JSON of each value.
    pub fn values(&self, batch: &RecordBatch) -> Result<Vec<Vec<Vec<u8>>>> {
        let mut encoders = self.encoders(batch)?;
        let values = |row| {
            let value = |encoder: &mut NullableEncoder<'_>| {
                let mut json = Vec::new();
                encode(encoder, row, &mut json);
                json
            };
            encoders.iter_mut().map(value).collect()
        };
        Ok((0..batch.num_rows()).map(values).collect())
    }

    fn encoders<'a>(&'a self, batch: &'a RecordBatch) -> Result<Vec<NullableEncoder<'a>>, ArrowError> {
        let columns = self.columns.fields().iter().zip(batch.columns());
        columns.map(|(field, array)| make_encoder(field, array, &self.options)).collect()
    }
}

fn encode(encoder: &mut NullableEncoder<'_>, row: usize, json: &mut Vec<u8>) {
    if encoder.is_null(row) { json.extend_from_slice(b"null") } else { encoder.encode(row, json) }
}

/// The text as a JSON string.
pub fn quoted(text: &str) -> String {
    serde_json::to_string(text).expect("any string is JSON")
}

/// Whether the field is of the schema's type `json`. A cast to VARCHAR keeps the mark, but changes the type.
fn holds_json(field: &Field) -> bool {
    field.extension_type_name() == Some("arrow.json") && *field.data_type() == DataType::Utf8
}

/// Where a row differs from what Arrow would write.
#[derive(Debug)]
struct Exceptions(NonFinite);

impl EncoderFactory for Exceptions {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if self.0 == NonFinite::Fails && has_non_finite(array) {
            let problem = format!("`{}` is not a finite number, as after a division by zero", field.name());
            return Err(ArrowError::ArithmeticOverflow(problem));
        }
        let texts = array.as_string_opt::<i32>().filter(|_| holds_json(field));
        Ok(texts.map(|texts| NullableEncoder::new(Box::new(Verbatim(texts)), array.nulls().cloned())))
    }
}

fn has_non_finite(array: &dyn Array) -> bool {
    match array.data_type() {
        DataType::Float32 => array.as_primitive::<Float32Type>().iter().flatten().any(|x| !x.is_finite()),
        DataType::Float64 => array.as_primitive::<Float64Type>().iter().flatten().any(|x| !x.is_finite()),
        _ => false,
    }
}

/// Writes JSON text as the value that it stands for.
struct Verbatim<'a>(&'a StringArray);

impl Encoder for Verbatim<'_> {
    fn encode(&mut self, row: usize, json: &mut Vec<u8>) {
        let text = self.0.value(row);
        // An expression can pass the mark on to text that is no longer JSON.
        if serde_json::from_str::<IgnoredAny>(text).is_ok() {
            json.extend_from_slice(text.as_bytes());
        } else {
            json.extend_from_slice(quoted(text).as_bytes());
        }
    }
}
