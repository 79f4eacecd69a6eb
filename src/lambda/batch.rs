//! A batch, as the JSON of the event that a function gets.

use serde::Serialize;
use serde_json::json;

use super::response::WindowState;
use crate::payload::Binary;
use crate::record::{Record, Window};
use crate::source::event::{EventEnvelope, EventFormat, EventRecord};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WindowEnding {
    NotYet,
    OnTime,
    Early,
}

pub(super) struct BatchEvent<'a> {
    pub format: &'a dyn EventFormat,
    pub records: &'a [Record<Binary>],
    pub window: Option<(&'a Window, WindowEnding)>,
    pub mapping: &'a str,
}

impl BatchEvent<'_> {
    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        let size = self.records.iter().map(|record| record.body.0.len() * 4 / 3 + 1024).sum();
        let mut json = Vec::with_capacity(size);
        let closing = self.open_list(&mut json)?;
        for (index, record) in self.records.iter().enumerate() {
            if index > 0 {
                json.push(b',');
            }
            let record =
                EventRecord { message: record.message(), reruns: record.reruns, mapping: self.mapping };
            self.format.write_record(&mut json, record)?;
        }
        json.extend_from_slice(closing);
        if let Some((window, ending)) = self.window {
            write_window(&mut json, window, ending)?;
        }
        json.push(b'}');
        Ok(json)
    }

    /// Writes all that comes before the first record, and returns what closes the list.
    fn open_list(&self, json: &mut Vec<u8>) -> serde_json::Result<&'static [u8]> {
        let envelope = self.format.envelope();
        // A batch is from one queue.
        let first = self.records.first().map(Record::message);
        json.push(b'{');
        if let Some(event_source) = envelope.event_source() {
            write_key(json, "eventSource")?;
            serde_json::to_writer(&mut *json, event_source)?;
            write_field(json, "eventSourceArn", first.map(|message| self.format.source_arn(message)))?;
            json.push(b',');
        }
        write_key(json, envelope.key())?;
        let is_by_queue = matches!(envelope, EventEnvelope::ByQueue { .. });
        if is_by_queue {
            json.push(b'{');
            write_key(json, &first.map(|message| self.format.queue_key(message)).unwrap_or_default())?;
        }
        json.push(b'[');
        Ok(if is_by_queue { b"]}" } else { b"]" })
    }
}

fn write_window(json: &mut Vec<u8>, window: &Window, ending: WindowEnding) -> serde_json::Result<()> {
    let [start, end] = [window.start(), window.end()]
        .map(|time| jiff::Timestamp::try_from(time).unwrap_or_default().to_string());
    write_field(json, "window", json!({ "start": start, "end": end }))?;
    write_field(json, "shardId", window.shard_id())?;
    write_field(json, "eventSourceARN", window.event_source_arn())?;
    write_field(json, "isFinalInvokeForWindow", ending != WindowEnding::NotYet)?;
    write_field(json, "isWindowTerminatedEarly", ending == WindowEnding::Early)?;
    // The state goes back as it came, and serde would refuse the `NaN` that Python may have written.
    json.extend_from_slice(br#","state":"#);
    json.extend_from_slice(window.state::<WindowState>().0.as_bytes());
    Ok(())
}

fn write_field(json: &mut Vec<u8>, name: &str, value: impl Serialize) -> serde_json::Result<()> {
    json.push(b',');
    write_key(json, name)?;
    serde_json::to_writer(json, &value)
}

fn write_key(json: &mut Vec<u8>, name: &str) -> serde_json::Result<()> {
    serde_json::to_writer(&mut *json, name)?;
    json.push(b':');
    Ok(())
}
