//! Takes each window of the whole stream from its opening to its close.

use std::sync::Arc;
use std::time::SystemTime;

use tokio::time::Instant;
use tracing::warn;

use super::ShardedSource;
use crate::record::Window;
use crate::source::{SourceEvent, Token};
use crate::sources::sharded::checkpoint::time_of;
use crate::sources::sharded::shard::{LAG_LIMIT, LeasedShard};
use crate::sources::sharded::stream::ShardedStream;
use crate::sources::sharded::stream_windows::{OpenWindow, has_reached, next_bounds};
use crate::sources::sharded::windows::window_start;

/// The most shards that one warning names.
const MOST_NAMED: usize = 5;

pub(super) enum WindowStage {
    /// No window is open.
    Between,
    Open(OpenWindow),
    /// It takes no more records. It waits for those that it has to be settled, and for its cut to be stored.
    Cut(Window),
    /// Dispatch has the marker that closes it.
    Closing(Token),
}

impl WindowStage {
    pub fn open_window(&mut self) -> Option<&mut OpenWindow> {
        if let Self::Open(open) = self { Some(open) } else { None }
    }

    pub fn closing_call(&self) -> Option<Token> {
        if let Self::Closing(token) = self { Some(*token) } else { None }
    }

    /// Whether no more records will join what dispatch has.
    pub fn ends_batch(&self) -> bool {
        matches!(self, Self::Cut(_) | Self::Closing(_))
    }
}

impl<S: ShardedStream> ShardedSource<S> {
    /// In place of [`empty_buffers`](Self::empty_buffers), if windows span the stream.
    pub(super) fn advance_stream_window(&mut self, now: Instant) {
        self.keep_stream_whole(now);
        if !self.held_stream.as_ref().is_some_and(|held| held.is_reading()) {
            return;
        }
        // A page may have ended a parent, and so may taking its records. Its children then count.
        self.follow_lineage();
        self.open_window(now);
        self.empty_buffers(now);
        // A shard that is ahead has nothing from before its next record, so waiting neither adds to its lag
        // nor looks like lost data.
        for shard in self.shards.filter_mut(|shard| shard.next_arrival() > shard.tracker.read_as_of()) {
            if let Some(arrived_at) = shard.next_arrival() {
                shard.tracker.read_up_to(arrived_at);
            }
        }
        self.follow_lineage();
        self.cut_window(now);
        self.close_window(now);
    }

    fn open_window(&mut self, now: Instant) {
        let (Some(held), Some(length)) = (&mut self.held_stream, self.decoder.tumbling_window) else {
            return;
        };
        if !matches!(held.stage, WindowStage::Between) {
            return;
        }
        let stored = held.log().closing.as_ref();
        let bounds = match stored {
            Some(cut) => time_of(cut.start_ms).zip(time_of(cut.end_ms)),
            None => next_bounds(self.shards.values(), length, held.log().closed_until()),
        };
        let Some((start, end)) = bounds else { return };
        let window = Window::new(Arc::clone(self.stream.arn()), None, None, start, end);
        let open = OpenWindow::new(window, stored.map(|cut| cut.through.clone()));
        held.enter(now, WindowStage::Open(open));
    }

    fn cut_window(&mut self, now: Instant) {
        let Some(held) = &mut self.held_stream else { return };
        let WindowStage::Open(open) = &held.stage else { return };
        if self.shards.values().any(|shard| open.waits_for(shard)) {
            return;
        }
        for shard in self.shards.values().filter(|shard| open.is_short_of_stored_cut(shard)) {
            self.telemetry.data_lost(&shard.id);
        }
        let cut = open.cut(self.shards.values());
        let window = open.has_records().then(|| open.window.clone());
        let log = held.change_log();
        // The shards that have gone are finished, which their own leases say.
        log.closed = (self.shards.values()).filter_map(|shard| log.closed.remove_entry(&*shard.id)).collect();
        log.closing = Some(cut);
        match window {
            Some(window) => held.enter(now, WindowStage::Cut(window)),
            // Its records have expired since they were seen.
            None => {
                log.close();
                held.enter(now, WindowStage::Between);
            }
        }
    }

    /// A record that is given back ends the window, so the marker must not be in line behind any.
    fn close_window(&mut self, now: Instant) {
        let Some(held) = &mut self.held_stream else { return };
        let WindowStage::Cut(window) = &held.stage else { return };
        if held.is_written()
            && self.in_flight.is_empty()
            && let Some(marker) = self.decoder.close_stream_window(window.clone())
        {
            held.enter(now, WindowStage::Closing(marker.token));
            self.events.push_back(SourceEvent::Records(vec![marker]));
        }
    }

    /// The marker that closes the stream's window, while dispatch has one.
    pub(super) fn closing_call(&self) -> Option<Token> {
        self.held_stream.as_ref()?.stage.closing_call()
    }

    pub(super) fn settle_closing_call(&mut self, now: Instant, has_succeeded: bool) {
        let Some(held) = &mut self.held_stream else { return };
        held.enter(now, WindowStage::Between);
        if has_succeeded {
            held.change_log().close();
            for shard in self.shards.values_mut() {
                if shard.isolation.pass_stream_window() {
                    shard.lease.mark_dirty();
                }
            }
        } else {
            self.release_stream();
        }
    }

    /// Says what holds up a window that is overdue.
    pub(super) fn report_stalled_window(&self, now: Instant, time: SystemTime) {
        let (Some(held), Some(length)) = (&self.held_stream, self.decoder.tumbling_window) else { return };
        if held.is_releasing || now - held.stage_since < LAG_LIMIT {
            return;
        }
        let mapping = self.telemetry.mapping();
        if !held.has_layout {
            let shards = self.shards.len();
            return warn!(
                mapping,
                shards, "no window can open, since not every shard is listed and leased yet"
            );
        }
        let (end, awaited) = match &held.stage {
            WindowStage::Open(open) => (open.window.end(), self.shards_where(|shard| open.waits_for(shard))),
            WindowStage::Between => {
                let Some(first) = self.shards.values().filter_map(LeasedShard::next_arrival).min() else {
                    return;
                };
                let start = window_start(first, length);
                (start + length, self.shards_where(|shard| !has_reached(shard, start)))
            }
            // It waits for a call, whose failures dispatch reports.
            WindowStage::Cut(_) | WindowStage::Closing(_) => return,
        };
        let overdue = time.duration_since(end).unwrap_or_default();
        if overdue >= LAG_LIMIT && !awaited.is_empty() {
            let shards = awaited[..awaited.len().min(MOST_NAMED)].join(", ");
            let overdue_s = overdue.as_secs();
            warn!(
                mapping,
                shards,
                count = awaited.len(),
                overdue_s,
                "the stream's window waits for these shards"
            );
        }
    }

    fn shards_where(&self, condition: impl Fn(&LeasedShard<S>) -> bool) -> Vec<&str> {
        self.shards.values().filter(|shard| condition(shard)).map(|shard| &*shard.id).collect()
    }
}
