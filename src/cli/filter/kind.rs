//! The kinds of record that a sample file can hold, one for each source that can read them.

use std::fmt;

use serde_json::value::RawValue;

use crate::source::admin::{SampleFormat, SampleObject};
use crate::source::event::{EventFormat, EventSchema};
use crate::source::{MappingSettings, Registry, SourceConfig};

#[derive(Clone, Copy)]
pub(super) struct RecordKind {
    service_name: &'static str,
    pub events: &'static dyn EventFormat,
    pub samples: &'static dyn SampleFormat,
}

impl RecordKind {
    pub fn all(registry: Registry) -> impl Iterator<Item = Self> {
        let kind = |source: &'static dyn SourceConfig| {
            let admin = source.admin()?;
            Some(Self {
                service_name: admin.service_name(),
                events: source.event_format(),
                samples: admin.samples()?,
            })
        };
        registry.unconfigured().filter_map(kind)
    }

    /// What a sample is taken for when nothing tells: the registry's first, which is SQS.
    pub fn usual(registry: Registry) -> Self {
        Self::all(registry).next().expect("SQS reads samples")
    }

    /// `None` if the mapping's source reads no samples.
    pub fn of(registry: Registry, mapping: &MappingSettings) -> Option<Self> {
        let service_name = mapping.source.admin()?.service_name();
        Self::all(registry).find(|kind| kind.service_name == service_name)
    }

    /// As in "SQS or Kinesis".
    pub fn service_names(registry: Registry) -> String {
        Self::all(registry).map(|kind| kind.service_name).collect::<Vec<_>>().join(" or ")
    }

    /// The kind whose service alone would put these fields together.
    pub fn evident_in(registry: Registry, object: &SampleObject<'_>) -> Option<Self> {
        Self::all(registry).find(|kind| kind.samples.is_evident(object, kind.foreign_key(object).is_none()))
    }

    /// The kind that has all of the object's fields, as a record that was written by hand does.
    pub fn fitting(registry: Registry, object: &SampleObject<'_>) -> Option<Self> {
        Self::all(registry).find(|kind| !object.0.is_empty() && kind.foreign_key(object).is_none())
    }

    /// The kind whose event this is, and its records, if the source has an envelope of its own.
    pub fn of_event<'a>(registry: Registry, event: &SampleObject<'a>) -> Option<(Self, Vec<&'a RawValue>)> {
        Self::all(registry).find_map(|kind| {
            let envelope = kind.events.envelope();
            let is_own = event.text("eventSource")? == envelope.event_source()?;
            Some((kind, envelope.records(event.get(envelope.key()).filter(|_| is_own)?)?))
        })
    }

    /// A key that no record of this kind has.
    pub fn foreign_key<'a>(self, object: &'a SampleObject<'_>) -> Option<&'a str> {
        let known = [self.schema().fields, self.samples.other_fields()].concat();
        object
            .0
            .keys()
            .map(String::as_str)
            .find(|key| !known.iter().any(|name| name.eq_ignore_ascii_case(key)))
    }

    pub fn schema(self) -> &'static EventSchema {
        self.events.schema()
    }

    pub fn body_key(self) -> &'static str {
        self.schema().body_key
    }
}

impl PartialEq for RecordKind {
    fn eq(&self, other: &Self) -> bool {
        self.service_name == other.service_name
    }
}

impl fmt::Display for RecordKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.schema().source_noun)
    }
}
