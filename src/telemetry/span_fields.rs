//! A span's fields, as JSON. Every handler call has a span, and hardly any is ever logged.

use std::fmt;

use serde::Serializer;
use tracing::span::Record;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::FormattedFields;
use tracing_subscriber::fmt::format::{FormatFields, JsonFields, Writer};

/// Writes the fields straight out. [`JsonFields`] first builds a map of them, for a twentieth of a
/// draining worker's CPU.
pub(super) struct SpanFields;

impl<'w> FormatFields<'w> for SpanFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'w>, fields: R) -> fmt::Result {
        let mut json = Vec::with_capacity(128);
        let mut serializer = serde_json::Serializer::new(&mut json);
        let mut map =
            tracing_serde::SerdeMapVisitor::new(serializer.serialize_map(None).map_err(|_| fmt::Error)?);
        fields.record(&mut map);
        map.finish().map_err(|_| fmt::Error)?;
        writer.write_str(str::from_utf8(&json).map_err(|_| fmt::Error)?)
    }

    fn add_fields(&self, current: &'w mut FormattedFields<Self>, more: &Record<'_>) -> fmt::Result {
        let mut merged = FormattedFields::new(current.fields.clone());
        JsonFields::new().add_fields(&mut merged, more)?;
        current.fields = merged.fields;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};
    use std::sync::Arc;

    use super::*;

    #[test]
    fn fields_reach_the_log_whether_given_at_once_or_later() {
        let file = Arc::new(tempfile::tempfile().unwrap());
        let subscriber =
            tracing_subscriber::fmt().json().fmt_fields(SpanFields).with_writer(Arc::clone(&file));
        tracing::subscriber::with_default(subscriber.finish(), || {
            let span =
                tracing::info_span!("record", id = "a\"\n", attempt = 2, later = tracing::field::Empty);
            span.record("later", true).in_scope(|| tracing::info!("working"));
        });
        let mut line = String::new();
        (&*file).rewind().and_then(|()| (&*file).read_to_string(&mut line)).unwrap();
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&line).unwrap()["span"],
            serde_json::json!({ "name": "record", "id": "a\"\n", "attempt": 2, "later": true })
        );
    }
}
