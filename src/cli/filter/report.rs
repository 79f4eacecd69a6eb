//! The verdicts, in words and in JSON.

use serde_json::{Value, json};

use super::judge::SampleVerdict;
use super::sample::Sample;
use crate::cli::output::{self, inert};
use crate::cli::{CommandResult, Output};

pub(super) struct SampleResult {
    /// The record's place in the file, from 1, and its place inside an aggregate, from 0.
    number: usize,
    part: Option<u32>,
    is_bare: bool,
    verdict: SampleVerdict,
    /// What becomes of it if its SNS envelope is not opened, where that differs.
    as_function: Option<SampleVerdict>,
}

impl SampleResult {
    pub fn new(
        number: usize,
        sample: &Sample,
        verdict: SampleVerdict,
        as_function: Option<SampleVerdict>,
    ) -> Self {
        let as_function = as_function.filter(|other| name(other) != name(&verdict));
        Self { number, part: sample.sub_sequence, is_bare: sample.is_bare, verdict, as_function }
    }

    fn json(&self) -> Value {
        let reason = match &self.verdict {
            SampleVerdict::Kept(reason) | SampleVerdict::PassedOver(reason) => Some(reason),
            SampleVerdict::Match | SampleVerdict::Mismatch => None,
        };
        json!({
            "record": self.number, "part": self.part, "read_as": if self.is_bare { "body" } else { "record" },
            "verdict": name(&self.verdict), "reason": reason, "as_function": self.as_function.as_ref().map(name),
        })
    }

    fn print(&self, is_alone: bool) -> crate::cli::CliResult<()> {
        let noun = if self.is_bare { "body" } else { "record" };
        let label = match self.part {
            Some(part) => format!("{noun} {}, part {part}: ", self.number),
            None if is_alone && !self.is_bare => String::new(),
            None => format!("{noun} {}: ", self.number),
        };
        output::print(inert(&format!("{label}{}", sentence(&self.verdict))))?;
        match &self.as_function {
            Some(verdict) => {
                output::print(inert(&format!("  for a Lambda function (--no-unwrap), {}", brief(verdict))))
            }
            None => Ok(()),
        }
    }
}

fn name(verdict: &SampleVerdict) -> &'static str {
    match verdict {
        SampleVerdict::Match => "match",
        SampleVerdict::Mismatch => "discarded",
        SampleVerdict::Kept(_) => "kept",
        SampleVerdict::PassedOver(_) => "passed over",
    }
}

fn brief(verdict: &SampleVerdict) -> &'static str {
    match verdict {
        SampleVerdict::Match => "it matches",
        SampleVerdict::Mismatch => "it does not match, so a worker would delete it, or on a stream skip it",
        SampleVerdict::Kept(_) => "it does not match, but a worker would keep it",
        SampleVerdict::PassedOver(_) => "it does not match, and a worker would pass over it with a warning",
    }
}

fn sentence(verdict: &SampleVerdict) -> String {
    match verdict {
        SampleVerdict::Kept(reason) | SampleVerdict::PassedOver(reason) => {
            format!("{}, because {reason}", brief(verdict))
        }
        SampleVerdict::Match | SampleVerdict::Mismatch => brief(verdict).into(),
    }
}

/// True if every record matches.
pub(super) fn print(lines: &[SampleResult], out: Output) -> CommandResult {
    let matching = lines.iter().filter(|line| line.verdict == SampleVerdict::Match).count();
    let all_match = matching == lines.len();
    if out.json {
        let mut json = json!({ "matches": all_match, "records": lines.iter().map(SampleResult::json).collect::<Value>() });
        if let [SampleResult { verdict: SampleVerdict::Kept(reason), .. }] = lines {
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
