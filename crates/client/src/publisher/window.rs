//! The messages that have no outcome yet, in the order they were given.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::ShortString;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::Instant;

use super::{CancelOutcome, Outcome};
use crate::broker::Product;
use crate::message::{has_header, with_headers};
use crate::repeat::{CRON_HEADER, EVERY_HEADER};
use crate::{Result, field};

/// When a scheduled message is to be routed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Due {
    /// By this process's clock, so a resend does not start the delay again.
    After(Instant),
    /// By the broker's clock.
    At(SystemTime),
}

impl Due {
    pub(super) fn remaining(self) -> Duration {
        match self {
            Self::After(deadline) => deadline.saturating_duration_since(Instant::now()),
            Self::At(time) => time.duration_since(SystemTime::now()).unwrap_or_default(),
        }
    }
}

/// The contents of one `basic.publish`.
#[derive(Clone, Debug)]
pub(super) struct Envelope {
    pub(super) exchange: ShortString,
    pub(super) routing_key: ShortString,
    pub(super) properties: BasicProperties,
    pub(super) body: Arc<Vec<u8>>,
}

impl Envelope {
    /// Another broker would deliver a cancellation as a message, and let an expiration cut a wait short.
    pub(super) fn check_supported(&self, due: Option<Due>, product: &Product) -> Result<()> {
        if has_header(&self.properties, "x-schedule-cancel") {
            product.require_weirmq("cancelling a scheduled message")?;
        }
        if has_header(&self.properties, EVERY_HEADER) || has_header(&self.properties, CRON_HEADER) {
            product.require_weirmq("a repeating message")?;
        }
        if due.is_some() && has_header(&self.properties, "x-schedule-id") {
            product.require_weirmq("a schedule id")?;
        }
        if due.is_some() && self.properties.expiration().is_some() {
            product.require_weirmq("an expiration on a delayed message")?;
        }
        Ok(())
    }

    /// Adds the header that makes WeirMQ hold the message. Rounding is up, so nothing is early.
    pub(super) fn scheduled(self, due: Due) -> Result<Self> {
        let (header, span) = match due {
            Due::After(_) => ("x-opt-delivery-delay", due.remaining()),
            Due::At(time) => ("x-opt-delivery-time", time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()),
        };
        let ms = field::whole_ms(span);
        Ok(Self { properties: with_headers(self.properties, &field::table([(header, ms.into())])?), ..self })
    }
}

#[derive(Debug)]
pub(super) struct Answer {
    pub(super) outcome: Outcome,
    pub(super) resent: bool,
    /// Why a cancellation was returned, if the broker has said so.
    pub(super) missed: Option<CancelOutcome>,
}

/// A message and the caller who waits for its outcome.
#[derive(Debug)]
pub(super) struct Pending {
    envelope: Envelope,
    due: Option<Due>,
    sends: u32,
    returned: bool,
    missed: Option<CancelOutcome>,
    reply: oneshot::Sender<Answer>,
    _place: OwnedSemaphorePermit,
}

impl Pending {
    pub(super) fn new(
        envelope: Envelope,
        due: Option<Due>,
        reply: oneshot::Sender<Answer>,
        place: OwnedSemaphorePermit,
    ) -> Self {
        Self { envelope, due, sends: 0, returned: false, missed: None, reply, _place: place }
    }
}

fn schedule_outcome(returned: &Delivery) -> Option<CancelOutcome> {
    match field::text(returned.properties.headers().as_ref()?.inner().get("x-schedule-outcome")?)? {
        "cancelled" => Some(CancelOutcome::AlreadyCancelled),
        "released" => Some(CancelOutcome::Released),
        _ => None,
    }
}

/// Messages by sequence number. Those below `next_to_send` are on the current channel.
#[derive(Default)]
pub(super) struct Window {
    pending: BTreeMap<u64, Pending>,
    next_number: u64,
    next_to_send: u64,
    /// Messages below this number were on a channel that the broker closed over one of them.
    suspects_end: u64,
    /// How many are on the current channel.
    out: usize,
    /// Set by a lost channel, and raised by each outcome. Else a link that never outlives a whole window would never
    /// bring a confirm.
    max_out: Option<usize>,
}

impl Window {
    pub(super) fn push(&mut self, pending: Pending) {
        self.pending.insert(self.next_number, pending);
        self.next_number += 1;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Suspects travel alone, so that the next refusal has only one possible cause.
    pub(super) fn can_send(&self) -> bool {
        let oldest_is_out_alone =
            self.pending.keys().next().is_some_and(|&oldest| oldest < self.suspects_end.min(self.next_to_send));
        let has_room = self.max_out.is_none_or(|max_out| self.out < max_out);
        !oldest_is_out_alone && has_room && self.pending.range(self.next_to_send..).next().is_some()
    }

    pub(super) fn take_next(&mut self) -> Option<(u64, Envelope, Option<Due>)> {
        let (&number, pending) = self.pending.range_mut(self.next_to_send..).next()?;
        self.next_to_send = number + 1;
        self.out += 1;
        pending.sends += 1;
        (pending.returned, pending.missed) = (false, None);
        Some((number, pending.envelope.clone(), pending.due))
    }

    /// A return names no publish, and lapin hands it to whichever confirm comes next, so it is matched by content.
    pub(super) fn note_return(&mut self, returned: &Delivery) {
        let mut alike: Vec<&mut Pending> = Vec::new();
        for (_, pending) in self.pending.range_mut(..self.next_to_send) {
            let sent = &pending.envelope;
            if pending.returned || sent.routing_key != returned.routing_key || *sent.body != returned.data {
                continue;
            }
            if sent.exchange == returned.exchange && sent.properties == returned.properties {
                pending.returned = true;
                return;
            }
            if sent.properties.message_id() == returned.properties.message_id() {
                alike.push(pending);
            }
        }
        // Headers were added or removed on the way.
        // A false "returned" costs a duplicate, a false "confirmed" a message.
        for pending in alike {
            (pending.returned, pending.missed) = (true, schedule_outcome(returned));
        }
    }

    pub(super) fn confirm(&mut self, number: u64) {
        let returned = self.pending.get(&number).is_some_and(|pending| pending.returned);
        self.resolve(number, if returned { Outcome::Returned } else { Outcome::Confirmed });
    }

    pub(super) fn resolve(&mut self, number: u64, outcome: Outcome) {
        let Some(pending) = self.pending.remove(&number) else { return };
        self.out -= 1;
        self.max_out = self.max_out.map(|max_out| max_out.saturating_add(1));
        let (resent, missed) = (pending.sends > 1, pending.missed);
        if let Err(Answer { outcome, .. }) = pending.reply.send(Answer { outcome, resent, missed })
            && outcome != Outcome::Confirmed
        {
            tracing::warn!(routing_key = ?pending.envelope.routing_key, ?outcome, "nobody awaited a failed publish");
        }
    }

    /// The broker closed the channel over one of the messages on it.
    pub(super) fn blame(&mut self, reason: String) {
        let mut sent = self.pending.range(..self.next_to_send).map(|(&number, _)| number);
        match (sent.next(), sent.next()) {
            (Some(only), None) => self.resolve(only, Outcome::Refused(reason)),
            _ => self.suspects_end = self.next_to_send,
        }
    }

    /// Everything is to be sent again, on a new channel.
    pub(super) fn rewind(&mut self) {
        if self.out > 0 {
            self.max_out = Some(self.out.div_ceil(2));
        }
        (self.next_to_send, self.out) = (0, 0);
    }
}
