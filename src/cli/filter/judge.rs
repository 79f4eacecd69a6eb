//! What a worker would do with a sample, by the steps that it takes itself.

use std::sync::Arc;

use super::sample::Sample;
use crate::payload::{Effort, FilterVerdict, Filters, Opened, Screen, Unwrapping, follow};
use crate::record::Payload;
use crate::source::MappingSettings;
use crate::source::event::EventSchema;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum SampleVerdict {
    Match,
    Mismatch,
    /// It is a near miss, or is rejected before the filters see it.
    Kept(String),
    /// It is a near miss, on a stream that dead-letters nothing.
    PassedOver(String),
}

/// A mapping, as far as it decides a record's fate. Like a worker, it remembers which filters have matched.
pub(super) struct Judge<'a> {
    pub filters: Filters,
    pub schema: &'a EventSchema,
    pub unwraps: bool,
    /// `None` if only the patterns are known.
    pub mapping: Option<&'a MappingSettings>,
}

impl Judge<'_> {
    /// Fails if the answer depends on something that the sample does not have.
    pub fn verdict(&self, sample: &Sample) -> Result<SampleVerdict, String> {
        let mut message = Arc::new(sample.message.clone());
        let bucket = self.mapping.and_then(|mapping| mapping.payload_bucket.as_deref());
        match Unwrapping::new(self.schema, self.unwraps, bucket.is_some()).open(&mut message) {
            Ok(Opened::Body) => {}
            Ok(Opened::Pointer(pointer)) => {
                return match follow(&mut message, pointer, bucket) {
                    Payload::Failed(failure) if self.mapping.is_some() => {
                        Ok(SampleVerdict::Kept(failure.to_string()))
                    }
                    _ => {
                        Err("its body points to S3, and filters see the payload; give that as the body"
                            .into())
                    }
                };
            }
            Err(failure) => return Ok(SampleVerdict::Kept(failure.to_string())),
        }
        let field = |message: &_, name: &str| sample.field(message, name);
        let verdict = self.filters.judge(&message, &field, &Effort::unlimited());
        let verdict = verdict.expect("the effort has no limit");
        if verdict != FilterVerdict::Match
            && let Some(name) = sample.unknown.iter().find(|name| self.filters.reads(name))
        {
            let advice = if *name == self.schema.body_key { ", or pass `--as body`" } else { "" };
            return Err(format!(
                "a filter tests {name:?}, which a real record has and this lacks; add it{advice}"
            ));
        }
        Ok(match verdict {
            FilterVerdict::Match => SampleVerdict::Match,
            FilterVerdict::Mismatch => SampleVerdict::Mismatch,
            FilterVerdict::NearMiss { reason, blames_filter: false }
                if self.mapping.is_some_and(Screen::passes_over) =>
            {
                SampleVerdict::PassedOver(reason)
            }
            FilterVerdict::NearMiss { reason, .. } => SampleVerdict::Kept(reason),
        })
    }
}
