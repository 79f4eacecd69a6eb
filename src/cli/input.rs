//! A file of JSON values, each of which starts on a line of its own and may run over several.

use std::fmt::{self, Display};
use std::io::Read;
use std::path::Path;

use serde_json::value::RawValue;

use super::config_error;
use super::output::warn;
use crate::record::Error;

/// The input is held in memory, so that all of it is checked before any of it is sent.
const MAX_SIZE: u64 = 1 << 30;
const MOST_PROBLEMS: usize = 20;

/// Where a message is in the input. Numbers start at 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum InputLocation {
    Argument(usize),
    Line(usize),
    Element { line: usize, number: usize },
}

impl Display for InputLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Argument(number) => write!(f, "argument {number}"),
            Self::Line(line) => write!(f, "line {line}"),
            Self::Element { line, number } => write!(f, "line {line} (element {number})"),
        }
    }
}

pub(super) type InputProblem = (InputLocation, String);

/// One value, as it was written.
#[derive(Debug, Clone, Copy)]
pub(super) struct InputValue<'a> {
    pub place: InputLocation,
    pub text: &'a str,
}

/// Reads a file, or standard input for `-`.
pub(super) fn read(path: &Path) -> Result<String, Error> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
    let unreadable = |error| config_error(format!("cannot read {name}: {error}"));
    let too_large = || config_error(format!("{name} is over the limit of 1 GiB; split it"));
    let source: Box<dyn Read> = if is_stdin {
        Box::new(std::io::stdin())
    } else {
        let file = std::fs::File::open(path).map_err(unreadable)?;
        if file.metadata().map_err(unreadable)?.len() > MAX_SIZE {
            return Err(too_large());
        }
        Box::new(file)
    };
    let decoder =
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut bytes = Vec::new();
    if decoder.take(MAX_SIZE + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > MAX_SIZE {
        return Err(too_large());
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = 1 + line_breaks(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
        config_error(format!("line {line} of {name} is not UTF-8, so nothing was sent"))
    })
}

fn line_breaks(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
}

/// The values of a text. Past a flaw, it goes on at the next line that opens an object or an array.
pub(super) fn values(text: &str) -> impl Iterator<Item = Result<InputValue<'_>, InputProblem>> {
    let mut rest = text;
    let mut line = 1;
    std::iter::from_fn(move || {
        let start = rest.trim_start();
        line += line_breaks(&rest.as_bytes()[..rest.len() - start.len()]);
        let parsed = serde_json::Deserializer::from_str(start).into_iter::<&RawValue>().next()?;
        let value = parsed.map_err(|error| not_json(&error, line)).and_then(|value| {
            let mut after = start[value.get().len()..].chars().take_while(|c| !matches!(c, '\n' | '\r'));
            match after.find(|c| !c.is_whitespace()) {
                None => Ok(value.get()),
                Some(next) => {
                    let last_line = line + line_breaks(value.get().as_bytes());
                    Err(format!("it is not JSON: {next:?} follows the value that ends on line {last_line}"))
                }
            }
        });
        let length = match &value {
            Ok(text) => text.len(),
            Err(_) => {
                let mut breaks = start.match_indices('\n').map(|(offset, _)| offset);
                breaks.find(|offset| start[offset + 1..].starts_with(['{', '['])).unwrap_or(start.len())
            }
        };
        let place = InputLocation::Line(line);
        line += line_breaks(&start.as_bytes()[..length]);
        rest = &start[length..];
        Some(value.map(|text| InputValue { place, text }).map_err(|problem| (place, problem)))
    })
}

fn not_json(error: &serde_json::Error, first_line: usize) -> String {
    if error.is_eof() {
        return "it is not JSON: the input ends before the value does".into();
    }
    let line = first_line + error.line().saturating_sub(1);
    format!("it is not JSON: {}, at line {line}, column {}", without_position(error), error.column())
}

/// serde counts lines from the start of the value, and not of the file.
pub(super) fn without_position(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    text.strip_suffix(&position).unwrap_or(&text).to_owned()
}

impl<'a> InputValue<'a> {
    /// An array's elements, or else the value itself.
    pub fn split(self) -> Vec<InputValue<'a>> {
        let (InputLocation::Line(mut line), true) = (self.place, self.text.starts_with('[')) else {
            return vec![self];
        };
        let elements: Vec<&RawValue> = serde_json::from_str(self.text).expect("it was read as JSON before");
        let mut counted = 0;
        let locate = |(number, element): (usize, &'a RawValue)| {
            let offset = element.get().as_ptr().addr() - self.text.as_ptr().addr();
            line += line_breaks(&self.text.as_bytes()[counted..offset]);
            counted = offset;
            InputValue { place: InputLocation::Element { line, number }, text: element.get() }
        };
        (1..).zip(elements).map(locate).collect()
    }
}

/// Names the first problems and fails, if there are any.
pub(super) fn refuse_any(problems: impl IntoIterator<Item = InputProblem>) -> Result<(), Error> {
    let problems: Vec<_> = problems.into_iter().take(MOST_PROBLEMS + 1).collect();
    if let [(place, problem)] = &problems[..] {
        return Err(config_error(format!("nothing was sent, because of {place}: {problem}")));
    }
    if let [(first, problem), others @ ..] = &problems[..]
        && others.len() == MOST_PROBLEMS
        && others.iter().all(|(_, other)| other == problem)
    {
        return Err(config_error(format!(
            "nothing was sent, because of {first} and at least {MOST_PROBLEMS} more like it: {problem}"
        )));
    }
    for (place, problem) in problems.iter().take(MOST_PROBLEMS) {
        warn(format!("{place}: {problem}"));
    }
    match problems.len() {
        0 => Ok(()),
        count @ ..=MOST_PROBLEMS => {
            Err(config_error(format!("nothing was sent, because of these {count} problems")))
        }
        _ => Err(config_error(format!("nothing was sent; these are the first {MOST_PROBLEMS} problems"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places_of_problems(text: &str) -> Vec<String> {
        values(text).filter_map(Result::err).map(|(place, _)| place.to_string()).collect()
    }

    #[test]
    fn values_keep_their_text_and_their_first_line() {
        let items: Vec<_> = values("\n 1.50 \r\n[\n  {},\n  \"a\"\n]\n\nnull").map(Result::unwrap).collect();
        let describe = |item: InputValue| format!("{}={}", item.place, item.text);
        assert_eq!(
            items.into_iter().flat_map(InputValue::split).map(describe).collect::<Vec<_>>(),
            ["line 2=1.50", "line 4 (element 1)={}", "line 5 (element 2)=\"a\"", "line 8=null"]
        );
    }

    #[test]
    fn each_flawed_value_is_named_once() {
        assert_eq!(places_of_problems("{}\n{\"a\":\n{}\n{},\n{} {}\n[]"), ["line 2", "line 4", "line 5"]);
        assert_eq!(places_of_problems("{\n  \"a\": [\n    1\n    2\n  ]\n}\n"), ["line 1"]);
        assert_eq!(places_of_problems("12 34"), ["line 1"]);
    }
}
