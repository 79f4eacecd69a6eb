//! One pass over a queue's or a bucket's dead letters.

use std::time::SystemTime;

use super::Selection;
use super::letter::Letter;
use super::shelf::Shelf;
use crate::cli::{Fallible, output};

#[derive(Default)]
pub(super) struct Tally {
    pub met: u64,
    pub chosen: u64,
    pub deleted: u64,
    pub was_interrupted: bool,
}

/// Gives `act` the chosen letters, `batch` at a time. It says for each whether to delete it.
///
/// Letters that arrive meanwhile are left alone, so a pass ends even if a worker keeps rejecting.
pub(super) async fn pass(
    selection: &Selection,
    mut shelf: Shelf,
    (batch, limit): (usize, usize),
    mut act: impl AsyncFnMut(&[Letter]) -> Fallible<Vec<bool>>,
) -> Fallible<Tally> {
    let (began, bar, mut tally) = (SystemTime::now(), output::progress(shelf.depth()), Tally::default());
    let most = shelf.depth().map_or(u64::MAX, |depth| 2 * depth + 1000).min(limit as u64);
    let interrupt = tokio::spawn(tokio::signal::ctrl_c());
    let work = async {
        while bar.position() < most && !interrupt.is_finished() {
            let letters =
                shelf.next(batch.min((most - bar.position()).try_into().unwrap_or(usize::MAX))).await?;
            if letters.is_empty() {
                break;
            }
            bar.inc(letters.len() as u64);
            let is_old = |letter: &Letter| letter.arrived_at <= Some(began);
            tally.met += letters.iter().filter(|letter| is_old(letter)).count() as u64;
            let (chosen, mut staying): (Vec<_>, Vec<_>) =
                letters.into_iter().partition(|letter| is_old(letter) && selection.takes(letter));
            tally.chosen += chosen.len() as u64;
            let verdicts = act(&chosen).await;
            let mut leaving = Vec::new();
            for (place, letter) in chosen.into_iter().enumerate() {
                if verdicts.as_ref().is_ok_and(|verdicts| verdicts[place]) {
                    &mut leaving
                } else {
                    &mut staying
                }
                .push(letter);
            }
            shelf.delete(&leaving).await?;
            tally.deleted += leaving.len() as u64;
            shelf.keep(&staying).await?;
            verdicts?;
        }
        Ok(())
    };
    let worked: Fallible<()> = work.await;
    bar.finish_and_clear();
    tally.was_interrupted = interrupt.is_finished();
    let unmet = shelf.depth().unwrap_or(0).saturating_sub(tally.met);
    worked.and(shelf.close().await)?;
    if unmet > 0 && limit == usize::MAX {
        eprintln!(
            "about {unmet} letters were not reached: they are hidden by another reader, or behind ones that stay in their FIFO group"
        );
        tally.was_interrupted = true;
    }
    Ok(tally)
}
