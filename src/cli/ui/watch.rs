//! Keeps the board up to date, for as long as someone looks at it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::Page;
use super::board::Board;
use crate::aws::Clients;
use crate::cli::status::MappingStatus;
use crate::control::ROUND;
use crate::source::MappingSettings;

/// A browser slows a hidden tab to a request a minute. After this long with none, AWS is left alone.
const UNWATCHED_AFTER: Duration = Duration::from_mins(5);
/// A look at a stream reads each of its shards, which takes from the workers' share of reads.
const SHORTEST_STREAM_GAP: Duration = Duration::from_secs(15);

impl Page {
    pub fn mapping_names(&self, board: &Board) -> Vec<String> {
        let reported =
            self.desk.as_ref().zip(board.roster()).map(|(desk, roster)| desk.shown_mappings(roster));
        board.names(reported.unwrap_or_default())
    }

    pub async fn read_roster(&self) {
        if let Some(desk) = &self.desk {
            let read_at = Instant::now();
            let roster = desk.roster().await;
            self.board.lock().set_roster(read_at, roster);
        }
    }

    fn is_watched(&self) -> bool {
        self.board.lock().last_visit.elapsed() < UNWATCHED_AFTER
    }

    async fn until_watched(&self) {
        while !self.is_watched() {
            sleep(Duration::from_millis(250)).await;
        }
    }
}

pub(super) async fn source(page: &Page, mut clients: Clients, mapping: &MappingSettings) {
    loop {
        page.until_watched().await;
        let started_at = Instant::now();
        let status = MappingStatus::read(&mut clients, mapping).await;
        let row = status.row();
        let gap =
            if row["shards"].is_array() { SHORTEST_STREAM_GAP.max(2 * started_at.elapsed()) } else { ROUND };
        if let Some(entry) = page.board.lock().sources.iter_mut().find(|entry| entry.name == mapping.name()) {
            entry.status = Arc::new(row);
            // One that a redrive policy names is unknown while its queue cannot be looked up.
            entry.dead_letter_address = status.dead_letter_address().or(entry.dead_letter_address.take());
        }
        sleep(gap).await;
    }
}

pub(super) async fn fleet(page: &Page) {
    loop {
        if !page.is_watched() {
            // The charts would join two distant times as if they were one.
            page.board.lock().history.clear();
            page.until_watched().await;
        }
        let next_round = Instant::now() + ROUND;
        page.read_roster().await;
        {
            let board = &mut *page.board.lock();
            board.take_samples(page.mapping_names(board));
        }
        sleep_until(next_round).await;
    }
}
