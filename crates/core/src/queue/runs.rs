//! Runs: messages that enter or leave a queue one after the other, with most checks made once for all of them.
//!
//! A run follows a message that has just gone the ordinary way, and ends before any that needs more than that did.

use super::expiry::Summary;
use super::{Arrival, Delivery, Queue, Recipient};
use crate::context::Context;
use crate::message::Message;
use crate::wait::Traffic;

/// How many messages have entered a queue as a run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pushed {
    pub(crate) count: u64,
    pub(crate) are_journaled: bool,
}

impl Queue {
    /// Takes a client's messages that [are like](Message::is_like) its `last`, while there is room and time.
    #[inline(always)]
    pub(crate) fn push_run(
        &mut self,
        last: &Message,
        mut messages: impl Iterator<Item = Message>,
        context: &mut Context,
    ) -> Pushed {
        if self.fairness.is_some() || self.is_stream() || self.is_decided_by_dispatch(last) {
            return Pushed::default();
        }
        let (is_durable, priority, at) = (self.keeps_durably(last), self.choose_lane(last), context.now.wall);
        let awaits_sync = is_durable && self.delivers_after_sync(context);
        let (series, mut count) = ([self.id.series(priority)], 0);
        while context.has_room(Traffic::Publish)
            && !context.slice_is_over()
            && let Some(message) = messages.next()
        {
            context.note_published(&message);
            context.steps += 1;
            if is_durable {
                context.steps += message.body().len() as u64 / 1024;
                context.journal.enqueued(at, &series, &message);
            }
            self.backlog.push(priority, Arrival { message, at, is_durable, is_shared: false, awaits_sync }, context);
            count += 1;
        }
        self.counts.published += count;
        Pushed { count, are_journaled: is_durable }
    }

    /// Goes on delivering to a consumer that is alone in line, and has no rate to keep.
    #[inline(never)]
    pub(super) fn deliver_run(&mut self, recipient: &mut impl Recipient, context: &mut Context) {
        let chooses_each = self.ordering.is_some() || self.fairness.is_some() || self.turns.is_some();
        if chooses_each || self.settings.max_in_flight.is_some() || context.tracer.is_on() {
            return;
        }
        let [lane] = self.backlog.lanes() else { return };
        let Some(mut run) = lane.run(context) else { return };
        let (ttl_ms, timeout) = (self.settings.ttl_ms, self.settings.consumer_timeout);
        let (mut count, mut all_bytes) = (0, 0);
        for (sequence, entry) in lane.entries_of(&run) {
            let (summary, footprint) = (Summary::without_timestamp(sequence, entry), entry.message.footprint());
            let is_ordinary = summary.deadline(ttl_ms) > context.now.wall && context.is_small(footprint);
            if !is_ordinary || context.slice_is_over() || !recipient.has_credit(context) {
                break;
            }
            let (position, bytes) = (lane.position(sequence), summary.bytes);
            let delivery =
                Delivery { position, bytes, footprint, redelivered: false, stamp: None, is_isolated: false, timeout };
            recipient.deliver(entry.message, &delivery, context);
            context.steps += 1;
            (count, all_bytes) = (count + 1, all_bytes + u64::from(bytes));
        }
        if count > 0 {
            run.sequences.end = run.sequences.start + count;
            self.count_deliveries(count, recipient.settles_at_once());
            self.backlog.hand_out_run(&run, all_bytes, recipient.settles_at_once(), context);
        }
    }
}
