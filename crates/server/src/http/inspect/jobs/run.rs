//! Running one job in the background, a few messages at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use weirmq_core::{Actor, ConnectionId, Failure, Hub, Order, Position, Rehearsed, VhostId};

use super::report::{Report, State};
use crate::http::inspect::filter::Filter;
use crate::http::inspect::scan::{Found, Scan};
use crate::http::{App, Problem};

/// How many messages move in one hold of the broker's lock.
const SLICE_MESSAGES: usize = 128;
const SLICE_BYTES: usize = 512 << 10;
/// A job with a rate catches up by no more than this after a pause.
const CATCH_UP: Duration = Duration::from_millis(10);

pub(super) struct Job {
    pub(super) app: Arc<App>,
    pub(super) report: Arc<Mutex<Report>>,
    pub(super) scan: Scan,
    pub(super) filter: Filter,
    /// In queue order.
    pub(super) positions: Option<VecDeque<Position>>,
    /// How many more it may move.
    pub(super) left: u64,
    /// The time between two moves, and when the next is due.
    pub(super) pace: Option<(Duration, Instant)>,
    pub(super) rehearsed: Option<Rehearsed>,
}

/// On whose behalf a job runs, and what it does.
pub(super) struct Mandate {
    pub(super) vhost: VhostId,
    pub(super) user: String,
    pub(super) queue: String,
    pub(super) replays: bool,
    pub(super) to: Option<String>,
}

impl Mandate {
    fn order(&self) -> Order<'_> {
        if self.replays { Order::Replay(self.to.as_deref()) } else { Order::Discard }
    }

    pub(super) fn check(&self, hub: &Hub) -> Result<(), weirmq_core::Error> {
        let actor = Actor { vhost: self.vhost, user: Some(&self.user), connection: Some(ConnectionId(0)) };
        hub.authorize_order(actor, &self.queue, self.order()).map(drop)
    }
}

impl Job {
    async fn next(&mut self) -> Result<Option<Found>, Problem> {
        let Some(positions) = &mut self.positions else { return self.scan.next().await };
        while let Some(position) = positions.pop_front() {
            self.scan.seek(position);
            if self.scan.peek().await?.is_some_and(|found| found.seen.position == position) {
                return self.scan.next().await;
            }
        }
        Ok(None)
    }

    /// How many messages may move now. With a rate, it waits until one may.
    async fn allowance(&mut self) -> usize {
        let Some((interval, due)) = &mut self.pace else { return SLICE_MESSAGES };
        tokio::time::sleep_until(*due).await;
        *due = (*due).max(Instant::now() - CATCH_UP);
        SLICE_MESSAGES.min(1 + due.elapsed().div_duration_f64(*interval) as usize)
    }

    pub(super) async fn run(&mut self, mandate: &Mandate) -> Result<(), Problem> {
        let is_running = |report: &Mutex<Report>| report.lock().state == State::Running;
        let mut has_more = true;
        while has_more && self.left > 0 && is_running(&self.report) {
            let (wanted, mut slice, mut bytes) =
                (self.allowance().await.min(self.left.try_into().unwrap_or(usize::MAX)), VecDeque::new(), 0);
            let scanned_before = self.scan.scanned;
            while has_more && slice.len() < wanted && bytes < SLICE_BYTES && self.scan.scanned < scanned_before + 4096 {
                let found = self.next().await?;
                has_more = found.is_some();
                if let Some(found) = found.filter(|found| self.filter.passes(found)) {
                    bytes += found.seen.message.body().len();
                    slice.push_back(found.seen);
                }
            }
            let moved_before = self.report.lock().moved;
            let obey = |hub: &mut Hub| -> Result<(), Failure> {
                mandate.check(hub)?;
                let mut report = self.report.lock();
                while let Some(seen) = slice.front().filter(|_| report.state == State::Running) {
                    let fate = hub.obey(self.scan.queue, seen, mandate.order(), self.rehearsed.as_mut())?;
                    report.note(fate, hub);
                    slice.pop_front();
                }
                report.scanned = self.scan.scanned;
                Ok(())
            };
            self.app.engine.attempt(obey).await?;
            let moved = self.report.lock().moved - moved_before;
            self.left -= moved;
            self.pace.iter_mut().for_each(|(interval, due)| *due += *interval * moved as u32);
            has_more = has_more && self.scan.peek().await?.is_some();
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
