//! A name for each record that a replay repeats, and that no other record has.
//!
//! Where a source's ids may repeat, only a retry in place keeps the name: a duplicate is better than a lost record.

use std::collections::HashMap;

use foldhash::fast::RandomState;

use crate::record::{Record, SourceDetails};
use crate::sender::FieldHasher;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RecordDigest(pub [u8; 16]);

impl RecordDigest {
    /// The digests of a call's records, in order.
    pub fn of_each<T>(records: &[Record<T>]) -> Vec<Self> {
        // Copies of one delivery are several rows that were made from it.
        let mut copies = HashMap::with_capacity_and_hasher(records.len(), RandomState::default());
        let digests = records.iter().map(|record| {
            let copy: &mut u64 = copies.entry((record.message().serial, record.id())).or_default();
            *copy += 1;
            let mut fields = FieldHasher::default();
            add_record(&mut fields, record);
            fields.add(copy.to_be_bytes());
            Self::of(fields)
        });
        digests.collect()
    }

    pub fn of(fields: FieldHasher) -> Self {
        Self(*fields.finish().first_chunk().expect("a hash has 32 bytes"))
    }

    pub fn to_hex(self) -> String {
        hex::encode(self.0)
    }
}

fn add_record<T>(fields: &mut FieldHasher, record: &Record<T>) {
    fields.add(record.id());
    match record.source() {
        SourceDetails::Custom(source) if source.has_unique_id => {
            for field in ["custom", record.mapping(), &source.origin] {
                fields.add(field);
            }
        }
        SourceDetails::Queue(queue) if queue.queue_arn.is_empty() && !is_default_id(record.id()) => {
            for field in ["built", record.mapping()] {
                fields.add(field);
            }
        }
        _ => fields.add_delivery(&record.send_origin()),
    }
}

/// [`Record::new`] counts from 1 in every process.
fn is_default_id(id: &str) -> bool {
    id.strip_prefix("record-").is_some_and(|number| number.parse::<u64>().is_ok())
}
