//! The verdicts, in words and in JSON.

use serde_json::{Value, json};

use super::judge::Fate;
use super::sample::Sample;
use crate::cli::output::{self, inert};
use crate::cli::{Outcome, Output};
use crate::record::SourceDetails;

pub(super) struct Line {
    /// The record's place in the file, from 1, and its place inside an aggregate, from 0.
    number: usize,
    part: Option<u32>,
    is_bare: bool,
    fate: Fate,
    /// What becomes of it if its SNS envelope is not opened, where that differs.
    as_function: Option<Fate>,
}

impl Line {
    pub fn new(number: usize, sample: &Sample, fate: Fate, as_function: Option<Fate>) -> Self {
        let part = match &sample.message.source {
            SourceDetails::Stream(stream) => stream.sub_sequence,
            SourceDetails::Queue(_) => None,
        };
        let as_function = as_function.filter(|other| name(other) != name(&fate));
        Self { number, part, is_bare: sample.is_bare, fate, as_function }
    }

    fn json(&self) -> Value {
        let reason = match &self.fate {
            Fate::Kept(reason) | Fate::PassedOver(reason) => Some(reason),
            Fate::Match | Fate::Mismatch => None,
        };
        json!({
            "record": self.number, "part": self.part, "read_as": if self.is_bare { "body" } else { "record" },
            "verdict": name(&self.fate), "reason": reason, "as_function": self.as_function.as_ref().map(name),
        })
    }

    fn print(&self, is_alone: bool) -> crate::cli::Fallible<()> {
        let noun = if self.is_bare { "body" } else { "record" };
        let label = match self.part {
            Some(part) => format!("{noun} {}, part {part}: ", self.number),
            None if is_alone && !self.is_bare => String::new(),
            None => format!("{noun} {}: ", self.number),
        };
        output::print(inert(&format!("{label}{}", sentence(&self.fate))))?;
        match &self.as_function {
            Some(fate) => {
                output::print(inert(&format!("  for a Lambda function (--no-unwrap), {}", brief(fate))))
            }
            None => Ok(()),
        }
    }
}

fn name(fate: &Fate) -> &'static str {
    match fate {
        Fate::Match => "match",
        Fate::Mismatch => "discarded",
        Fate::Kept(_) => "kept",
        Fate::PassedOver(_) => "passed over",
    }
}

fn brief(fate: &Fate) -> &'static str {
    match fate {
        Fate::Match => "it matches",
        Fate::Mismatch => "it does not match, so a worker would delete it, or on a stream skip it",
        Fate::Kept(_) => "it does not match, but a worker would keep it",
        Fate::PassedOver(_) => "it does not match, and a worker would pass over it with a warning",
    }
}

fn sentence(fate: &Fate) -> String {
    match fate {
        Fate::Kept(reason) | Fate::PassedOver(reason) => format!("{}, because {reason}", brief(fate)),
        Fate::Match | Fate::Mismatch => brief(fate).into(),
    }
}

/// True if every record matches.
pub(super) fn print(lines: &[Line], out: Output) -> Outcome {
    let matching = lines.iter().filter(|line| line.fate == Fate::Match).count();
    let all_match = matching == lines.len();
    if out.json {
        let mut json =
            json!({ "matches": all_match, "records": lines.iter().map(Line::json).collect::<Value>() });
        if let [Line { fate: Fate::Kept(reason), .. }] = lines {
            json["kept"] = reason.as_str().into();
        }
        out.say(&json, "")?;
        return Ok(all_match);
    }
    lines.iter().try_for_each(|line| line.print(lines.len() == 1))?;
    if lines.len() > 1 {
        output::print(format!("{matching} of {} match", lines.len()))?;
    }
    Ok(all_match)
}
