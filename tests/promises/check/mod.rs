//! Reads a history, and tests each promise. It knows the docs and the stored formats, and none of the engine.

mod bounds;
mod loss;
mod openings;
mod order;
mod repeats;
mod stalls;
mod story;
mod waits;

use crate::history::Entry;
use crate::scenario::Scenario;
use story::Story;

/// What went wrong.
type Verdict = Result<(), String>;

/// Ends a check unless `$holds`, naming the time of the offence.
macro_rules! require {
    ($holds:expr, $at:expr, $($offence:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!("at {:.3} s, {}", $at.as_secs_f64(), format!($($offence)+)));
        }
    };
}
use require;

/// Names each promise that was broken, with its first offence.
pub fn promises(scenario: &Scenario, history: &[Entry]) -> Verdict {
    let story = Story::read(scenario, history);
    let verdicts = [
        ("1, nothing is lost", loss::check(&story)),
        ("2, order holds", order::check(&story)),
        ("3, no needless repeats", repeats::check(&story)),
        ("4, no silent stall", stalls::check(&story)),
        ("5, bounded", bounds::check(&story)),
        ("6, bad work does not hold up good work", waits::check(&story)),
    ];
    let broken = verdicts
        .into_iter()
        .filter_map(|(name, verdict)| Some(format!("promise {name}: {}", verdict.err()?)));
    broken.reduce(|all, next| format!("{all}; and {next}")).map_or(Ok(()), Err)
}
