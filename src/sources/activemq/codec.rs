//! Reads and writes frames. Each byte is searched once, however the frame is cut into reads.

use std::borrow::Cow;
use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use memchr::{memchr, memrchr};
use tokio_util::codec::Decoder;

use super::frame::Frame;

/// Above the 100 MiB that the broker takes by default.
const MAX_FRAME: usize = 128 << 20;
/// How much is read at a time, but for a large frame.
pub(super) const READ_SIZE: usize = 16 << 10;
/// A smaller body is copied, since a message that is held for long would keep the whole read buffer alive.
const SMALLEST_SHARED_BODY: usize = READ_SIZE / 4;
const COMMANDS: [&str; 4] = ["MESSAGE", "RECEIPT", "ERROR", "CONNECTED"];
const LONGEST_COMMAND_LINE: usize = "CONNECTED\r\n".len();
/// A character, and the letter that stands for it after a backslash.
const ESCAPES: [(u8, u8); 4] = [(b'\\', b'\\'), (b'\n', b'n'), (b'\r', b'r'), (b':', b'c')];

#[derive(Debug, thiserror::Error)]
pub(super) enum DecodeError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// With the first bytes, which may show what the peer speaks.
    #[error("the broker sent something that is not a STOMP frame")]
    NotStomp(Bytes),
    #[error("the broker sent a frame of over {} MiB", MAX_FRAME >> 20)]
    TooLarge,
    #[error("a message's `content-length` is not the length of its body")]
    WrongLength,
}

#[derive(Default)]
pub(super) struct FrameDecoder {
    partial: Option<PartialFrame>,
    /// How many bytes at the front of the buffer are known not to end the line or the body.
    searched: usize,
    /// ActiveMQ puts a line feed after each frame. That tells the end of a text from a NUL inside it.
    ends_with_line_feed: bool,
    /// Set by every read, even of a heartbeat or of a part of a frame.
    pub has_heard: bool,
}

struct PartialFrame {
    frame: Frame,
    head_size: usize,
    part: FramePart,
}

#[derive(Clone, Copy)]
enum FramePart {
    Headers,
    CountedBody(usize),
    /// It ends at a NUL.
    TextBody,
}

impl Decoder for FrameDecoder {
    type Item = Frame;
    type Error = DecodeError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Frame>, DecodeError> {
        self.has_heard |= !buffer.is_empty();
        let frame = self.read_frame(buffer)?;
        if frame.is_none() && buffer.capacity() - buffer.len() < READ_SIZE / 4 {
            make_room(buffer);
        }
        Ok(frame)
    }

    /// Half a frame at the end says no more than the end itself.
    fn decode_eof(&mut self, buffer: &mut BytesMut) -> Result<Option<Frame>, DecodeError> {
        self.decode(buffer)
    }
}

impl FrameDecoder {
    fn read_frame(&mut self, buffer: &mut BytesMut) -> Result<Option<Frame>, DecodeError> {
        if self.partial.is_none() {
            let start =
                |command| PartialFrame { frame: Frame::new(command), head_size: 0, part: FramePart::Headers };
            self.partial = read_command(buffer)?.map(start);
        }
        let Some(partial) = &mut self.partial else { return Ok(None) };
        let length = loop {
            let room = MAX_FRAME.saturating_sub(partial.head_size);
            match partial.part {
                FramePart::Headers => match find(b'\n', buffer, &mut self.searched, room)? {
                    Some(end) => partial.read_line(buffer, end)?,
                    None => return Ok(None),
                },
                FramePart::TextBody => match find(0, buffer, &mut self.searched, room)? {
                    Some(end) if !self.ends_with_line_feed => break end,
                    Some(end) => match buffer.get(end + 1) {
                        Some(b'\n') if may_start_frame(&buffer[end + 1..]) => break end,
                        Some(_) => self.searched = end + 1,
                        None => {
                            self.searched = end;
                            return Ok(None);
                        }
                    },
                    None => return Ok(None),
                },
                FramePart::CountedBody(length) if length > room => return Err(DecodeError::TooLarge),
                FramePart::CountedBody(length) => match buffer.get(length) {
                    Some(0) => break length,
                    Some(_) => return Err(DecodeError::WrongLength),
                    None => {
                        if buffer.capacity() <= length {
                            move_to_new(buffer, length + READ_SIZE);
                        }
                        return Ok(None);
                    }
                },
            }
        };
        let body = take_body(buffer, length);
        self.ends_with_line_feed |= partial.frame.command == "CONNECTED" && buffer.starts_with(b"\n");
        Ok(self.partial.take().map(|partial| Frame { body, ..partial.frame }))
    }
}

impl PartialFrame {
    /// Takes a header, or the empty line after the last.
    fn read_line(&mut self, buffer: &mut BytesMut, end: usize) -> Result<(), DecodeError> {
        let line = without_return(&buffer[..end]);
        if line.is_empty() {
            self.part = match self.frame.get("content-length") {
                Some(length) => {
                    FramePart::CountedBody(length.trim().parse().map_err(|_| DecodeError::WrongLength)?)
                }
                None => FramePart::TextBody,
            };
        } else {
            // ActiveMQ escapes a message's values but not its names, so only a name can have a bare colon.
            let colon =
                if self.frame.command == "MESSAGE" { memrchr(b':', line) } else { memchr(b':', line) };
            let (name, value) = colon.map_or((line, &[][..]), |colon| (&line[..colon], &line[colon + 1..]));
            self.frame.headers.push((header_name(name), unescape(value)));
        }
        self.head_size += end + size_of::<(String, String)>();
        buffer.advance(end + 1);
        Ok(())
    }
}

/// Skips heartbeats, and takes the line that starts a frame.
fn read_command(buffer: &mut BytesMut) -> Result<Option<&'static str>, DecodeError> {
    buffer.advance(buffer.iter().take_while(|byte| b"\r\n".contains(byte)).count());
    let start = &buffer[..buffer.len().min(LONGEST_COMMAND_LINE)];
    let end = memchr(b'\n', start);
    let line = without_return(&start[..end.unwrap_or(start.len())]);
    match (end, COMMANDS.into_iter().find(|command| command.as_bytes().starts_with(line))) {
        (None, Some(_)) => Ok(None),
        (Some(end), Some(command)) if command.len() == line.len() => {
            buffer.advance(end + 1);
            Ok(Some(command))
        }
        _ => Err(DecodeError::NotStomp(buffer.split().freeze())),
    }
}

/// False if these bytes can only be the rest of a text.
fn may_start_frame(bytes: &[u8]) -> bool {
    let start = bytes.iter().skip_while(|byte| b"\r\n".contains(byte));
    let agrees =
        |command: &str| command.bytes().chain([b'\n']).zip(start.clone()).all(|(due, &byte)| due == byte);
    COMMANDS.into_iter().any(agrees)
}

/// Where a byte first comes. `searched` keeps the place for the next try.
fn find(byte: u8, buffer: &[u8], searched: &mut usize, most: usize) -> Result<Option<usize>, DecodeError> {
    let found = memchr(byte, &buffer[*searched..]).map(|place| *searched + place);
    *searched = if found.is_some() { 0 } else { buffer.len() };
    if found.unwrap_or(buffer.len()) >= most { Err(DecodeError::TooLarge) } else { Ok(found) }
}

/// Takes a body, and the NUL after it.
fn take_body(buffer: &mut BytesMut, length: usize) -> Bytes {
    if length < SMALLEST_SHARED_BODY {
        let body = Bytes::copy_from_slice(&buffer[..length]);
        buffer.advance(length + 1);
        return body;
    }
    let body = buffer.split_to(length).freeze();
    buffer.advance(1);
    // Later bodies must not keep a large one's memory alive.
    if length > 4 * READ_SIZE {
        move_to_new(buffer, buffer.len() + READ_SIZE);
    }
    body
}

/// Doubling keeps the time linear for a body of unknown length.
fn make_room(buffer: &mut BytesMut) {
    if buffer.len() < READ_SIZE {
        move_to_new(buffer, buffer.len() + READ_SIZE);
    } else {
        buffer.reserve(READ_SIZE);
    }
}

/// Unlike `reserve`, this lets go of an allocation that one large frame has left behind.
fn move_to_new(buffer: &mut BytesMut, capacity: usize) {
    let old = std::mem::replace(buffer, BytesMut::with_capacity(capacity));
    buffer.extend_from_slice(&old);
}

fn without_return(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// The names that every message has take no allocation.
fn header_name(name: &[u8]) -> Cow<'static, str> {
    const USUAL: [&str; 8] = [
        "ack",
        "destination",
        "expires",
        "message-id",
        "persistent",
        "priority",
        "subscription",
        "timestamp",
    ];
    let usual = USUAL.into_iter().find(|usual| usual.as_bytes() == name);
    usual.map_or_else(|| String::from_utf8_lossy(name).into_owned().into(), Cow::Borrowed)
}

/// An unknown escape stays as it is, and what is not UTF-8 is replaced. Neither is worth a connection.
fn unescape(mut value: &[u8]) -> String {
    let mut plain = Vec::with_capacity(value.len());
    while let Some(place) = memchr(b'\\', value) {
        let escape = ESCAPES.iter().find(|(_, letter)| value.get(place + 1) == Some(letter));
        plain.extend_from_slice(&value[..place]);
        plain.push(escape.map_or(b'\\', |&(character, _)| character));
        value = &value[place + 1 + usize::from(escape.is_some())..];
    }
    plain.extend_from_slice(value);
    String::from_utf8(plain).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// A body with a NUL needs a `content-length` header.
pub(super) fn encode(frame: &Frame, buffer: &mut BytesMut) {
    buffer.put_slice(frame.command.as_bytes());
    for (name, value) in &frame.headers {
        buffer.put_u8(b'\n');
        // ActiveMQ does not unescape names, so each escape there would become a part of the name.
        escape(name, b"\n\r:", buffer);
        buffer.put_u8(b':');
        // STOMP has no escapes in CONNECT, but ActiveMQ reads them there too.
        escape(value, if frame.command == "CONNECT" { b"\\\n\r" } else { b"\\\n\r:" }, buffer);
    }
    buffer.put_slice(b"\n\n");
    buffer.put_slice(&frame.body);
    buffer.put_u8(0);
}

fn escape(text: &str, special: &[u8], buffer: &mut BytesMut) {
    for piece in text.as_bytes().split_inclusive(|byte| special.contains(byte)) {
        let last = piece.last().filter(|last| special.contains(last));
        match ESCAPES.iter().find(|(character, _)| Some(character) == last) {
            Some(&(_, letter)) => {
                buffer.put_slice(&piece[..piece.len() - 1]);
                buffer.put_slice(&[b'\\', letter]);
            }
            None => buffer.put_slice(piece),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Feeds the bytes in reads of this size.
    fn decode(bytes: &[u8], read_size: usize) -> Result<Vec<Frame>, DecodeError> {
        let (mut decoder, mut buffer, mut frames) = (FrameDecoder::default(), BytesMut::new(), Vec::new());
        for read in bytes.chunks(read_size) {
            buffer.extend_from_slice(read);
            while let Some(frame) = decoder.decode(&mut buffer)? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    proptest! {
        #[test]
        fn any_header_and_body_survive_any_cutting(
            value in "[\\\\:\r\n\0ncé]*", body in any::<Vec<u8>>(), read_size in 1..40_usize,
        ) {
            let frame = Frame::new("MESSAGE").header("note", value).header("content-length", body.len());
            let frame = Frame { body: body.into(), ..frame };
            let mut bytes = BytesMut::new();
            for _ in 0..2 {
                encode(&frame, &mut bytes);
                bytes.put_slice(b"\n\r\n");
            }
            prop_assert!(decode(&bytes, read_size).unwrap() == [frame.clone(), frame]);
        }

        #[test]
        fn no_input_panics(tail in "[\\\\:\r\n\0a1]*", read_size in 1..9_usize) {
            let _ = decode(format!("MESSAGE\n{tail}\ncontent-length:{tail}").as_bytes(), read_size);
        }
    }

    #[test]
    fn odd_headers_are_read_as_the_broker_meant_them() {
        let bytes = b"MESSAGE\r\na:b:c\\cd\r\nbad:\xff\\q\\\nbare\nbad:second\n\ntext\0";
        let frame = decode(bytes, 3).unwrap().remove(0);
        assert_eq!(["a:b", "bad", "bare"].map(|name| frame.get(name).unwrap()), ["c:d", "\u{FFFD}\\q\\", ""]);
        assert_eq!(frame.body, "text");
    }

    #[test]
    fn a_nul_inside_a_text_does_not_end_it() {
        let frames = decode(b"CONNECTED\n\n\0\nMESSAGE\n\naaa\0b\0\0\n", 13).unwrap();
        assert_eq!(frames[1].body, "aaa\0b\0");
    }

    #[test]
    fn nor_does_a_nul_and_a_line_feed_that_no_frame_follows() {
        let frames = decode(b"CONNECTED\n\n\0\nMESSAGE\n\na\0\nb\0\n\nRECEIPT\n\n\0\n", 100).unwrap();
        assert_eq!((&frames[1].body[..], frames[2].command), (&b"a\0\nb"[..], "RECEIPT"));
    }

    #[test]
    fn a_name_cannot_add_a_header() {
        let mut bytes = BytesMut::new();
        encode(&Frame::new("SEND").header("a\nexpires:1", "b"), &mut bytes);
        assert_eq!(bytes, "SEND\na\\nexpires\\c1:b\n\n\0");
    }

    #[test]
    fn what_is_not_a_frame_is_refused_at_once() {
        assert!(matches!(decode(b"\0", 1), Err(DecodeError::NotStomp(_))));
        assert!(matches!(decode(b"MESS\n", 1), Err(DecodeError::NotStomp(_))));
        assert!(matches!(decode(b"MESSAGE\ncontent-length:1\n\nab\0", 1), Err(DecodeError::WrongLength)));
        assert!(matches!(decode(b"MESSAGE\ncontent-length:999999999999\n\n", 1), Err(DecodeError::TooLarge)));
    }

    #[test]
    fn a_body_with_no_end_is_refused_at_the_limit() {
        let mut bytes = b"MESSAGE\n\n".to_vec();
        bytes.resize(MAX_FRAME + 10, b'x');
        assert!(matches!(decode(&bytes, 1 << 20), Err(DecodeError::TooLarge)));
    }

    #[test]
    fn a_large_body_is_not_copied() {
        let mut buffer = BytesMut::from(format!("MESSAGE\n\n{}\0", "x".repeat(1 << 20)).as_bytes());
        let place = buffer["MESSAGE\n\n".len()..].as_ptr();
        assert_eq!(FrameDecoder::default().decode(&mut buffer).unwrap().unwrap().body.as_ptr(), place);
    }
}
