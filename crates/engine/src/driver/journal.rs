//! When the next batch is written, and by whom. Each sync covers what arrived during the one before.

use std::mem;
use std::time::Duration;

use weirmq_core::{Broker, Uptime, Urgency};

use crate::job::Batch;

/// With the sync itself, a batch that nobody waits for is on disk within 100 ms.
const LAZY_SYNC_AFTER: Duration = Duration::from_millis(80);
const RETRY_AFTER: Duration = Duration::from_millis(200);
/// A connection's task may block its thread for syncs as long as they take no more than this on average.
const QUICK_SYNC: Duration = Duration::from_micros(500);
/// A larger batch comes from publishers that pipeline, and is better written while they are being read.
const MAX_CLAIMED_BYTES: usize = 32 << 10;
/// The buffer that a burst has grown is kept only while it is well used.
const IDLE_BUFFER_BYTES: usize = 64 << 10;
/// A larger one has held a transaction, and is not kept at all.
const MAX_SPARE_BYTES: usize = 32 << 20;

#[derive(Default)]
enum State {
    #[default]
    Idle,
    /// A connection's task is about to write the open batch.
    Claimed,
    /// Since this moment.
    Writing(Uptime),
    /// The disk was full. The batch is tried again at this moment.
    Refused(Batch, Uptime),
}

#[derive(Default)]
pub(super) struct JournalSchedule {
    state: State,
    /// When the open batch has to be written, although nobody waits for it.
    lazy_deadline: Option<Uptime>,
    /// The buffer of the last batch, for the one after the next.
    spare: Vec<u8>,
    /// An urgent batch waits while it is smaller.
    least_bytes: usize,
    /// A moving average.
    sync_time: Duration,
}

impl JournalSchedule {
    /// Starts the lazy deadline of a batch that has got its first record.
    #[inline]
    pub(super) fn observe(&mut self, broker: &Broker) {
        if self.lazy_deadline.is_none() && broker.urgency() == Urgency::Soon {
            self.lazy_deadline = Some(broker.hub().now().uptime + LAZY_SYNC_AFTER);
        }
    }

    /// When the journal's worker has to write. A batch is taken at `wanted_at` even if it is empty.
    #[inline]
    pub(super) fn due(&self, broker: &Broker, wanted_at: Option<Uptime>) -> Option<Uptime> {
        match self.state {
            State::Idle if broker.urgency() == Urgency::Now && broker.batch_bytes() >= self.least_bytes => {
                Some(Uptime(0))
            }
            State::Idle => self.lazy_deadline.into_iter().chain(wanted_at).min(),
            State::Refused(_, retry_at) => Some(retry_at),
            State::Claimed | State::Writing(_) => None,
        }
    }

    /// Leaves the open batch to the caller, if it is small and urgent and syncs are quick.
    #[inline]
    pub(super) fn claim(&mut self, broker: &Broker) -> bool {
        let claims = matches!(self.state, State::Idle)
            && broker.urgency() == Urgency::Now
            && broker.batch_bytes() <= MAX_CLAIMED_BYTES
            && self.sync_time <= QUICK_SYNC;
        if claims {
            self.state = State::Claimed;
        }
        claims
    }

    /// Ends a claim. Returns whether there was one.
    pub(super) fn take_claim(&mut self) -> bool {
        let is_claimed = matches!(self.state, State::Claimed);
        if is_claimed {
            self.state = State::Idle;
        }
        is_claimed
    }

    /// The batch that the disk has refused, or else the open one. Also returns whether it is the open one.
    pub(super) fn begin(&mut self, broker: &mut Broker) -> (Batch, bool) {
        if let State::Refused(batch, _) = mem::replace(&mut self.state, State::Writing(broker.hub().now().uptime)) {
            return (batch, false);
        }
        self.lazy_deadline = None;
        let mut records = mem::take(&mut self.spare);
        let (index, splices) = broker.take_batch_in_pieces(&mut records);
        (Batch { index, records, splices, cut: None }, true)
    }

    /// The batch with these records is synced.
    pub(super) fn written(&mut self, mut records: Vec<u8>, now: Uptime) {
        if !records.is_empty() {
            self.sync_time = (self.sync_time * 15 + self.writing_for(now)) / 16;
        }
        if records.capacity() > MAX_SPARE_BYTES {
            records = Vec::new();
        } else if records.len() < records.capacity() / 16 {
            records.clear();
            records.shrink_to(IDLE_BUFFER_BYTES.max(records.capacity() / 2));
        }
        (self.state, self.spare) = (State::Idle, records);
    }

    /// The cluster keeps the batch that has just been begun, and may ask for more at once.
    pub(super) fn hand_over(&mut self) {
        self.state = State::Idle;
    }

    /// The cluster says how large an urgent batch has to be, and supplies the buffers.
    pub(super) fn plan(&mut self, least_bytes: usize, buffer: impl FnOnce() -> Vec<u8>) {
        self.least_bytes = least_bytes;
        if self.spare.capacity() == 0 {
            self.spare = buffer();
        }
    }

    pub(super) fn refused(&mut self, batch: Batch, now: Uptime) {
        self.state = State::Refused(batch, now + RETRY_AFTER);
    }

    pub(super) fn is_writing(&self) -> bool {
        matches!(self.state, State::Writing(_))
    }

    /// How long the present write has taken so far.
    pub(super) fn writing_for(&self, now: Uptime) -> Duration {
        if let State::Writing(since) = self.state { now.since(since) } else { Duration::ZERO }
    }

    /// Whether everything that the broker has journaled is on disk.
    pub(super) fn is_caught_up(&self, broker: &Broker) -> bool {
        matches!(self.state, State::Idle) && broker.urgency() == Urgency::Never
    }

    /// Gives up the buffer that a burst has left behind.
    pub(super) fn shrink(&mut self) {
        if matches!(self.state, State::Idle) && self.lazy_deadline.is_none() {
            self.spare.clear();
            self.spare.shrink_to(IDLE_BUFFER_BYTES);
        }
    }
}
