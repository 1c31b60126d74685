//! How far a lane's deliveries may have come, journaled ahead of them, so that a recovery knows what to flag.
//!
//! A message may go out once a mark above it is synced. It may also go out if that mark is in the message's own batch
//! or an earlier one, since a crash that takes the mark then takes the message too.

use std::time::Duration;

use crate::context::Context;
use crate::ids::SeriesId;
use crate::storage::BatchIndex;
use crate::storage::record::Record;
use crate::time::Uptime;
use crate::wait::Wait;

const MIN_MARGIN: u64 = 32;
/// After a crash, at most so many messages of a lane are flagged beyond the last one that was delivered.
#[doc(hidden)]
pub const MAX_DELIVERY_MARGIN: u64 = 16_384;
/// The margin doubles when half of it is used up within this time, and halves otherwise.
const FAST: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct DeliveryMark {
    /// Everything below may have been delivered before the broker started.
    redelivered_below: u64,
    /// Nothing from here on has been delivered since.
    delivered_below: u64,
    synced_below: u64,
    /// The latest mark, its batch, and the first message that it lets go before that is synced.
    journaled_below: u64,
    journaled_in: BatchIndex,
    covers_from: u64,
    /// The batch of the lane's newest message, and its first message there.
    newest_batch: BatchIndex,
    newest_from: u64,
    margin: u64,
    raised_at: Uptime,
}

impl DeliveryMark {
    /// As the journal has it.
    pub(super) fn restored(below: u64) -> Self {
        Self { redelivered_below: below, synced_below: below, journaled_below: below, ..Self::default() }
    }

    pub(super) fn journaled_below(&self) -> u64 {
        self.journaled_below
    }

    /// Whether the message may have been delivered before the broker started.
    #[inline]
    pub(super) fn is_flagged(&self, sequence: u64) -> bool {
        sequence < self.redelivered_below
    }

    /// A message is being journaled in this batch.
    #[inline]
    pub(super) fn note_enqueued(&mut self, batch: BatchIndex, sequence: u64) {
        if self.newest_batch != batch {
            self.newest_batch = batch;
            self.newest_from = sequence;
        }
    }

    /// Whether delivering this message calls for a [higher mark](Self::raise).
    #[inline]
    pub(super) fn is_near(&self, sequence: u64) -> bool {
        sequence + self.margin / 2 >= self.journaled_below
    }

    /// Journals a mark above `sequence`. The lane's next message will have the number `next`.
    pub(super) fn raise(&mut self, series: SeriesId, sequence: u64, next: u64, context: &mut Context) {
        self.follow_sync(context.journal.synced());
        let is_fast = context.now.uptime.since(self.raised_at) < FAST;
        self.margin = if is_fast { self.margin * 2 } else { self.margin / 2 }.clamp(MIN_MARGIN, MAX_DELIVERY_MARGIN);
        self.raised_at = context.now.uptime;
        let (batch, below) = (context.journal.open_batch(), self.journaled_below.max(sequence + self.margin));
        let covers_from = if self.newest_batch == batch { self.newest_from } else { next };
        // An unsynced mark before this one goes on covering what it did, if that leaves no hole.
        if self.synced_below == self.journaled_below || covers_from > self.journaled_below {
            self.covers_from = covers_from;
        } else {
            self.covers_from = self.covers_from.min(covers_from);
        }
        self.journaled_below = below;
        self.journaled_in = batch;
        context.journal.write(&Record::DeliveryMark { series, below });
        // Deliveries from a backlog would soon have to wait for it.
        if sequence < self.covers_from {
            context.journal.hurry(batch);
        }
    }

    /// Fails unless a crash after delivering the message would leave it flagged, or gone.
    #[inline]
    pub(super) fn require_covered(&mut self, sequence: u64, context: &mut Context) -> Result<(), Wait> {
        if sequence >= self.synced_below && sequence < self.covers_from {
            context.journal.require_synced(self.journaled_in)?;
            self.synced_below = self.journaled_below;
        }
        Ok(())
    }

    /// How far from this message on deliveries need neither a higher mark nor a sync.
    pub(super) fn covered_from(&self, sequence: u64) -> u64 {
        let near = self.journaled_below.saturating_sub(self.margin / 2);
        if sequence < self.covers_from { near.min(self.synced_below) } else { near }
    }

    fn follow_sync(&mut self, synced: BatchIndex) {
        if self.journaled_in <= synced {
            self.synced_below = self.journaled_below;
        }
    }

    #[inline]
    pub(super) fn note_delivered(&mut self, sequence: u64) {
        self.delivered_below = self.delivered_below.max(sequence + 1);
    }

    /// No delivery follows, so the margin can be taken back.
    pub(super) fn stop(&mut self, series: SeriesId, context: &mut Context) {
        let below = self.delivered_below.max(self.redelivered_below);
        if below < self.journaled_below {
            self.journaled_below = below;
            context.journal.write(&Record::DeliveryMark { series, below });
        }
    }
}
