//! Makes readable the frames that lapin would close the connection over.
//!
//! RabbitMQ passes on any bytes in a routing key, a property or a header's name, and lapin takes only UTF-8.
//! One binary correlation id would end every connection that it is delivered on, and stop its queue.

use lapin::BasicProperties;
use lapin::protocol::basic::{gen_properties, parse_properties};
use lapin::types::AMQPValue;

/// The header in which a mended message keeps its properties as they were on the wire.
pub(super) const RAW_PROPERTIES: &str = "pollwright.raw_properties";
/// Set if its headers could not be read at all.
pub(super) const HEADERS_UNREADABLE: &str = "pollwright.headers_unreadable";

/// A frame's type, channel and size.
pub(super) const FRAME_HEAD: usize = 7;
/// A content header's class, weight and body size.
const CONTENT_HEAD: usize = 12;
/// RabbitMQ's limit on a frame, less what surrounds the properties in one.
pub(super) const MAX_PROPERTIES: usize = (128 << 10) - FRAME_HEAD - CONTENT_HEAD - 1;
const METHOD: u8 = 1;
const CONTENT_HEADER: u8 = 2;
const BASIC_DELIVER: &[u8] = &[0, 60, 0, 60];
const BASIC_GET_OK: &[u8] = &[0, 60, 0, 71];
const READ_SIZE: usize = 64 << 10;
/// A peer that announces a larger frame is no broker, and is left to lapin to refuse.
const LARGEST_FRAME: usize = 16 << 20;

/// The bytes from the broker. They are passed on a whole frame at a time.
#[derive(Default)]
pub(super) struct Frames {
    bytes: Vec<u8>,
    taken: usize,
    checked: usize,
    filled: usize,
}

impl Frames {
    pub fn ready(&self) -> &[u8] {
        &self.bytes[self.taken..self.checked]
    }

    pub fn take(&mut self, out: &mut [u8]) -> usize {
        let length = out.len().min(self.ready().len());
        out[..length].copy_from_slice(&self.ready()[..length]);
        self.taken += length;
        length
    }

    /// Where to read to, before a [`fill`](Self::fill).
    pub fn space(&mut self) -> &mut [u8] {
        self.bytes.copy_within(self.taken..self.filled, 0);
        self.filled -= self.taken;
        self.checked -= std::mem::take(&mut self.taken);
        self.bytes.resize(self.bytes.len().max(self.filled + READ_SIZE), 0);
        &mut self.bytes[self.filled..]
    }

    pub fn fill(&mut self, length: usize) {
        self.filled += length;
        while let Some(&[kind, _, _, size @ ..]) =
            self.bytes[self.checked..self.filled].first_chunk::<FRAME_HEAD>()
        {
            let start = self.checked + FRAME_HEAD;
            let size = u32::from_be_bytes(size) as usize;
            if size > LARGEST_FRAME {
                self.checked = self.filled;
            }
            if size > LARGEST_FRAME || start + size >= self.filled {
                return;
            }
            let size = match kind {
                METHOD => mend_routing_key(&mut self.bytes[start..start + size]).map_or(size, |()| size),
                CONTENT_HEADER if size > CONTENT_HEAD => self.mend_content_header(start, size),
                _ => size,
            };
            // One more byte ends the frame.
            self.checked = start + size + 1;
        }
    }

    /// Returns the payload's new size.
    fn mend_content_header(&mut self, start: usize, size: usize) -> usize {
        let properties = start + CONTENT_HEAD..start + size;
        let Some(mended) = mend_properties(&self.bytes[properties.clone()]) else { return size };
        let new_size = CONTENT_HEAD + mended.len();
        self.bytes.splice(properties, mended);
        self.bytes[start - 4..start].copy_from_slice(&(new_size as u32).to_be_bytes());
        self.filled = self.filled + new_size - size;
        new_size
    }
}

/// Passes over the short string at `place`, and puts `?` for its odd bytes if it is not UTF-8.
fn mend_short_string(bytes: &mut [u8], place: usize) -> Option<usize> {
    let end = place + 1 + usize::from(*bytes.get(place)?);
    let text = bytes.get_mut(place + 1..end)?;
    if str::from_utf8(text).is_err() {
        text.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?');
    }
    Some(end)
}

fn mend_routing_key(method: &mut [u8]) -> Option<()> {
    let after_consumer = match method.get(..4)? {
        BASIC_DELIVER => mend_short_string(method, 4)?,
        BASIC_GET_OK => 4,
        _ => return None,
    };
    // The delivery tag and the `redelivered` flag come before the exchange.
    let routing_key = mend_short_string(method, after_consumer + 9)?;
    mend_short_string(method, routing_key).map(drop)
}

/// `None` if lapin can read them as they are.
fn mend_properties(raw: &[u8]) -> Option<Vec<u8>> {
    if raw.len() <= MAX_PROPERTIES && parse_properties(raw).is_ok() {
        return None;
    }
    let read = |bytes: Vec<u8>| parse_properties(&bytes[..]).ok().map(|(_, properties)| properties);
    // Their raw copy has to fit in the frame too.
    let with_headers = with_text_mended(raw, true).and_then(read).filter(|_| raw.len() < MAX_PROPERTIES / 3);
    let has_headers = with_headers.is_some();
    let properties = with_headers.or_else(|| with_text_mended(raw, false).and_then(read)).unwrap_or_default();
    let mut headers = properties.headers().clone().unwrap_or_default();
    let kept = &raw[..raw.len().min(MAX_PROPERTIES - (8 << 10))];
    headers.insert(RAW_PROPERTIES.into(), AMQPValue::ByteArray(kept.into()));
    if !has_headers {
        headers.insert(HEADERS_UNREADABLE.into(), true.into());
    }
    encode(&properties.with_headers(headers))
}

/// The properties with each short string mended. The flags at their start say which of the fourteen follow.
fn with_text_mended(raw: &[u8], keeps_headers: bool) -> Option<Vec<u8>> {
    const HEADERS: u16 = 2;
    let mut bytes = raw.to_vec();
    let flags = u16::from_be_bytes(*raw.first_chunk()?);
    let mut place = 2;
    for property in (0..14).filter(|property| flags & (0x8000 >> property) != 0) {
        place = match property {
            HEADERS => {
                let end = place + 4 + u32::from_be_bytes(*bytes.get(place..)?.first_chunk()?) as usize;
                if keeps_headers {
                    end
                } else {
                    bytes.splice(place..end.min(bytes.len()), [0; 4]);
                    place + 4
                }
            }
            // The delivery mode and the priority, and the timestamp.
            3 | 4 => place + 1,
            9 => place + 8,
            _ => mend_short_string(&mut bytes, place)?,
        };
    }
    Some(bytes)
}

/// The properties as they go on the wire.
pub(super) fn encode(properties: &BasicProperties) -> Option<Vec<u8>> {
    gen_properties(properties)(Vec::new().into()).ok().map(|written| written.into_inner().0)
}

#[cfg(test)]
mod tests {
    use lapin::types::FieldTable;

    use super::*;

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [&[kind, 0, 1][..], &(payload.len() as u32).to_be_bytes(), payload, &[0xCE]].concat()
    }

    /// Every `~` becomes a byte that is not UTF-8.
    fn spoilt(bytes: &[u8]) -> Vec<u8> {
        bytes.iter().map(|&byte| if byte == b'~' { 0xFF } else { byte }).collect()
    }

    /// Passes a content header and a body through, a byte at a time.
    fn passed(raw: &[u8]) -> BasicProperties {
        let body = frame(3, &[0xFF; 9]);
        let mut frames = Frames::default();
        let mut output = Vec::new();
        for byte in [frame(CONTENT_HEADER, &[&[0; CONTENT_HEAD], raw].concat()), body.clone()].concat() {
            frames.space()[0] = byte;
            frames.fill(1);
            let mut out = [0; 4096];
            let length = frames.take(&mut out);
            output.extend(&out[..length]);
        }
        let header = output.strip_suffix(&body[..]).expect("the body follows unchanged");
        assert_eq!(header, frame(CONTENT_HEADER, &header[FRAME_HEAD..header.len() - 1]));
        parse_properties(&header[FRAME_HEAD + CONTENT_HEAD..]).unwrap().1
    }

    fn with_header(name: &str) -> BasicProperties {
        let mut headers = FieldTable::default();
        headers.insert(name.into(), 7.into());
        BasicProperties::default()
            .with_headers(headers)
            .with_priority(3)
            .with_timestamp(5)
            .with_app_id("é".into())
    }

    #[test]
    fn readable_properties_pass_unchanged() {
        assert_eq!(passed(&encode(&with_header("tenant")).unwrap()), with_header("tenant"));
    }

    #[test]
    fn a_binary_property_is_masked_and_its_bytes_are_kept() {
        let raw = spoilt(&encode(&with_header("tenant").with_correlation_id("a~b".into())).unwrap());
        let properties = passed(&raw);
        assert_eq!(properties.correlation_id(), &Some("a?b".into()));
        assert_eq!(properties.app_id(), &Some("é".into()));
        let headers = properties.headers().as_ref().unwrap().inner();
        assert_eq!(headers.keys().map(|name| name.as_str()).collect::<Vec<_>>(), [RAW_PROPERTIES, "tenant"]);
        assert_eq!(headers[RAW_PROPERTIES], AMQPValue::ByteArray(raw.into()));
    }

    #[test]
    fn unreadable_headers_are_marked_and_leave_the_other_properties() {
        let properties = passed(&spoilt(&encode(&with_header("ten~nt")).unwrap()));
        assert_eq!((properties.priority(), properties.timestamp()), (&Some(3), &Some(5)));
        assert!(properties.headers().as_ref().unwrap().contains_key(HEADERS_UNREADABLE));
    }

    #[test]
    fn a_binary_routing_key_is_masked() {
        let deliver = |key: &[u8]| [BASIC_DELIVER, b"\x01c", &[0xFF; 9], b"\x01x\x03", key].concat();
        let mut method = deliver(b"a\xFFb");
        mend_routing_key(&mut method);
        assert_eq!(method, deliver(b"a?b"));
    }
}
