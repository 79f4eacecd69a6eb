//! One pass over a queue's or a bucket's dead letters.

use std::time::SystemTime;

use super::queue::MOST_COUNTED;
use super::{DlqMessage, DlqReader, DlqSelection};
use crate::cli::output::{progress, warn};
use crate::cli::{CliResult, interrupt};

#[derive(Clone, Copy)]
pub(super) struct PassPlan {
    /// The most letters held at once. Each reader has a limit of its own too.
    pub batch: usize,
    /// The most letters to read.
    pub limit: usize,
    /// Letters that arrive later are left alone, so a pass ends even if a worker keeps rejecting.
    pub cutoff: SystemTime,
    /// The chosen letters are to be deleted.
    pub deletes: bool,
    /// They are deleted only after the pass, if at all.
    pub counts_first: bool,
    /// It is meant to reach no more letters than its limit.
    pub is_sample: bool,
}

impl PassPlan {
    pub fn reading() -> Self {
        let cutoff = SystemTime::now();
        Self {
            batch: usize::MAX,
            limit: usize::MAX,
            cutoff,
            deletes: false,
            counts_first: false,
            is_sample: false,
        }
    }

    pub fn deleting() -> Self {
        Self { deletes: true, ..Self::reading() }
    }
}

#[derive(Default)]
pub(super) struct PassTally {
    pub met: u64,
    pub chosen: u64,
    pub deleted: u64,
    pub was_interrupted: bool,
    pub is_complete: bool,
}

/// Gives `act` the chosen letters, a batch at a time. It says for each whether to delete it.
pub(super) async fn pass(
    selection: &DlqSelection,
    reader: &mut DlqReader<'_>,
    plan: PassPlan,
    mut act: impl AsyncFnMut(&[DlqMessage]) -> CliResult<Vec<bool>>,
) -> CliResult<PassTally> {
    interrupt::listen();
    let takes_all = plan.deletes && !plan.counts_first && selection.is_everything();
    reader.begin((!takes_all).then_some(plan.limit), plan.counts_first).await?;

    let bar = progress(reader.depth());
    let mut tally = PassTally::default();
    let mut read = 0;
    let mut doubtful = 0;
    let most = reader.depth().map_or(u64::MAX, |depth| 2 * depth + 1000).min(plan.limit as u64);
    // The search for a few must not hide a whole long queue.
    let most = if selection.chosen.is_some() { most.min(MOST_COUNTED) } else { most };
    let mut obstacle = None;
    let work = async {
        while read < most && !interrupt::has_come() && !selection.is_spent() {
            obstacle = reader.obstacle();
            if obstacle.is_some() {
                break;
            }
            let room = usize::try_from(most - read).unwrap_or(usize::MAX);
            let letters = reader.next(plan.batch.min(room)).await?;
            if letters.is_empty() {
                break;
            }
            read += letters.len() as u64;
            bar.set_position(read);
            let mut chosen = Vec::new();
            let mut staying = Vec::new();
            for letter in letters {
                let is_old = letter.arrived_at <= Some(plan.cutoff);
                tally.met += u64::from(is_old);
                if !is_old || !selection.takes(&letter) {
                    staying.push(letter.id);
                } else if plan.deletes && reader.doubts(&letter) {
                    doubtful += 1;
                    staying.push(letter.id);
                } else {
                    chosen.push(letter);
                }
            }
            tally.chosen += chosen.len() as u64;
            let verdicts = act(&chosen).await?;
            let mut leaving = Vec::new();
            for (letter, leaves) in chosen.into_iter().zip(verdicts) {
                if leaves { &mut leaving } else { &mut staying }.push(letter.id);
            }
            reader.delete(&leaving).await?;
            tally.deleted += leaving.len() as u64;
            reader.keep(&staying).await?;
        }
        Ok(())
    };
    let worked: CliResult<()> = work.await;
    bar.finish_and_clear();
    worked?;

    tally.was_interrupted = interrupt::has_come();
    let has_its_sample = selection.is_spent() || (plan.is_sample && read >= plan.limit as u64);
    let unmet = if has_its_sample { 0 } else { reader.depth().unwrap_or(0).saturating_sub(tally.met) };
    if selection.reason.is_some() || selection.filter.is_some() {
        warn(format!("{} of {} matched", tally.chosen + doubtful, tally.met));
    }
    if tally.was_interrupted {
        let remain = reader
            .depth()
            .map(|depth| format!("; about {} remain in the queue", depth.saturating_sub(tally.deleted)));
        warn(format!("interrupted after {} dead letters were read{}", tally.met, remain.unwrap_or_default()));
    } else if let Some(obstacle) = &obstacle {
        warn(obstacle);
    } else if unmet > 0 && selection.chosen.is_some() && read >= MOST_COUNTED {
        warn(format!(
            "the search stopped after {MOST_COUNTED}; the `dlq` commands have --reason and --filter for a longer queue"
        ));
    } else if unmet > 0 {
        warn(format!("about {unmet} dead letters were not reached: {}", reader.why_unreached()));
    }
    // With no depth to compare with, nothing else would show that the local clock is slow.
    if reader.depth().is_none() && read > tally.met {
        let late = read - tally.met;
        warn(format!(
            "{late} dead letters stay, since by the local clock they arrived after this command began"
        ));
    }
    if doubtful > 0 {
        warn(format!(
            "{doubtful} messages bear no sign of being dead letters, and stay; --assume-dlq takes them too"
        ));
    }
    tally.is_complete = !tally.was_interrupted && obstacle.is_none() && unmet == 0 && doubtful == 0;
    Ok(tally)
}
