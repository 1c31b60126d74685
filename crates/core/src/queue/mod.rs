//! A queue: what enters it, what goes out next, and how a delivery ends.

mod backlog;
mod browse;
mod consumers;
mod dead_letter;
mod expiry;
mod lane;
mod ordering;
mod rate;
mod retry;
mod settings;
mod spec;
mod status;
mod upkeep;

pub use browse::{Extent, Seen, State, Stretch};
pub(crate) use consumers::{ALONE_FOR, Seat};
pub use dead_letter::Reason;
pub(crate) use dead_letter::{closes_cycle, died_in};
pub(crate) use lane::LaneState;
pub use ordering::MAX_BUSY_KEYS;
pub(crate) use rate::Pacers;
pub use retry::Comeback;
pub use spec::{Controls, Declaration, QueueSpec, QueueType};
pub use status::Depth;

use self::backlog::{Backlog, Leaving};
use self::consumers::Consumers;
use self::dead_letter::Procession;
use self::expiry::Outline;
use self::lane::Lane;
use self::ordering::{Claim, Ordering};
use self::settings::{Overflow, Settings};
use crate::agenda::Task;
use crate::context::Context;
use crate::counts::Counts;
use crate::error::Stall;
use crate::ids::{ConnectionId, Position, QueueId, StreamId};
use crate::message::Message;
use crate::storage::record::Record;
use crate::time::Uptime;

/// A queue that exists.
pub struct Queue {
    pub(crate) id: QueueId,
    pub(crate) spec: QueueSpec,
    pub(crate) controls: Controls,
    pub(crate) settings: Settings,
    pub(crate) backlog: Backlog,
    pub(crate) consumers: Consumers,
    pub(crate) procession: Procession,
    ordering: Option<Box<Ordering>>,
    pub(crate) pacer: Option<u64>,
    pub(crate) owner: Option<ConnectionId>,
    pub(crate) counts: Counts,
    /// Whether it is on the agenda because of a new message.
    pub(crate) stirred: bool,
    pub(crate) last_used: Uptime,
    /// When it last logged a dropped dead letter.
    pub(crate) warned: Option<Uptime>,
    /// Why some of its messages cannot be read.
    pub(crate) fault: Option<String>,
}

/// The message that goes out next. It is at hand.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    pub(crate) position: Position,
    pub(crate) bytes: u32,
    pub(crate) redelivered: bool,
    attempts: u32,
    /// It may have crashed its last consumer and has one attempt left, so it must not share its fate with others.
    pub(crate) alone: bool,
}

/// How a delivery ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// It is acknowledged.
    Done,
    /// It is rejected, and dead-lettered if its queue says where to.
    Dead,
    /// It waits again, in its old place.
    Back(Comeback),
}

/// Whether a queue takes a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    Yes,
    No,
    /// No, and it is to be dead-lettered.
    AsDeadLetter,
}

impl Queue {
    pub(crate) fn new(id: QueueId, spec: QueueSpec, now: Uptime) -> Self {
        let (controls, settings, consumers, procession, ordering, pacer, owner, counts, stirred, warned, fault) =
            Default::default();
        let (backlog, last_used) = (Backlog::new(id, spec.durable), now);
        Self {
            id,
            spec,
            controls,
            settings,
            backlog,
            consumers,
            procession,
            ordering,
            pacer,
            owner,
            counts,
            stirred,
            last_used,
            warned,
            fault,
        }
    }

    /// Whether there is room for `count` more messages with `bytes` of bodies.
    #[inline]
    pub(crate) fn room_for(&self, count: u64, bytes: u64) -> Room {
        if self.settings.overflow == Overflow::DropHead {
            return Room::Yes;
        }
        // Dead letters that are kept would otherwise let a limited queue grow without bound.
        let kept = self.procession.retry_at.map_or(0, |_| self.backlog.sum(|lane| lane.doomed().len()));
        let count = count + kept + self.backlog.sum(Lane::waiting);
        match (self.settings.is_exceeded_by(count, self.backlog.waiting.bytes + bytes), self.settings.overflow) {
            (false, _) => Room::Yes,
            (true, Overflow::RejectAndDeadLetter) if self.settings.dead_lettering.is_some() => Room::AsDeadLetter,
            (true, _) => Room::No,
        }
    }

    /// Whether so many more messages would be refused, or would push others out.
    pub(crate) fn is_overrun_by(&self, count: u64, bytes: u64) -> bool {
        self.room_for(count, bytes) != Room::Yes
            || self.settings.is_exceeded_by(self.backlog.sum(Lane::waiting) + count, self.backlog.waiting.bytes + bytes)
    }

    /// Appends a message. If a stream comes back, the caller must journal the message for it before anything else.
    #[inline]
    pub(crate) fn push(
        &mut self,
        message: Message,
        shared: bool,
        context: &mut Context,
    ) -> (Position, Option<StreamId>) {
        let durable = self.spec.durable && (message.is_persistent() || self.spec.kind == QueueType::Quorum);
        let priority = message.priority().min(self.settings.max_priority);
        let position = self.backlog.push(priority, message, context.now.wall, durable, shared, context);
        context.steps += 1;
        if !self.stirred {
            self.stirred = true;
            context.agenda.soon(Task::Serve(self.id));
        }
        (position, durable.then(|| self.id.stream(priority)))
    }

    /// Whether it has to be served between this message and the next, because a consumer's turn decides its fate.
    #[inline]
    pub(crate) fn is_impatient(&self, message: &Message) -> bool {
        self.settings.is_limited() || self.settings.ttl_ms == Some(0) || message.ttl_ms() == Some(0)
    }

    /// Whether a pause or the cap on unacknowledged messages holds everything back.
    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        self.controls.paused || self.settings.max_in_flight.is_some_and(|max| self.backlog.out_count >= max)
    }

    /// Finds the next message to deliver. It also stalls when the slice is over.
    #[inline]
    pub(crate) fn offer(&mut self, context: &mut Context) -> Result<Option<Offer>, Stall> {
        loop {
            let mut lanes = self.backlog.lanes_mut().iter_mut().rev();
            let Some((sequence, lane)) = lanes.find_map(|lane| Some((lane.first_ready()?, lane))) else {
                return Ok(None);
            };
            if context.slice_is_over() {
                return Err(Stall);
            }
            context.steps += 1;
            if let Some(ordering) = &mut self.ordering {
                ordering.catch_up(lane, context)?;
            }
            let outline = Outline::new(sequence, lane.need(sequence, context)?);
            let (position, bytes, attempts) = (lane.position(sequence), outline.bytes, lane.attempts(sequence));
            // With a time to live of zero, a message may go to a consumer in the instant that it arrives.
            let is_newborn = outline.enqueued == context.now.wall && attempts == 0;
            if outline.deadline(self.settings.ttl_ms) <= context.now.wall && !is_newborn {
                self.kill(Leaving { position, bytes, is_out: false }, Reason::Expired, context);
                continue;
            }
            match self.ordering.as_mut().map_or(Claim::Granted, |ordering| ordering.claim(sequence, lane, context)) {
                Claim::Granted => {}
                Claim::PassedOver => continue,
                Claim::TooManyKeys => return Ok(None),
            }
            let redelivered = attempts > 0 || lane.was_delivered_before_restart(sequence);
            let alone =
                attempts > 0 && self.settings.delivery_limit == Some(attempts.into()) && lane.is_suspect(sequence);
            return Ok(Some(Offer { position, bytes, redelivered, attempts, alone }));
        }
    }

    /// Shows `send` the offered message as its consumer sees it, and counts it as out, or with `no_ack` as done.
    #[inline]
    pub(crate) fn hand_out<T>(
        &mut self,
        offer: Offer,
        no_ack: bool,
        context: &mut Context,
        send: impl FnOnce(&Message) -> T,
    ) -> T {
        let Offer { position, bytes, .. } = offer;
        let message = self.backlog.lane(position.lane()).get(position.sequence()).expect("an offer is at hand").message;
        let sent = if offer.redelivered && self.settings.counts_deliveries {
            send(&retry::with_delivery_count(message, offer.attempts))
        } else {
            send(message)
        };
        context.steps += u64::from(bytes.min(4096) / 1024);
        self.counts.redelivered += u64::from(offer.redelivered);
        if no_ack {
            self.remove(Leaving { position, bytes, is_out: false }, context);
        } else {
            self.backlog.hand_out(position, bytes, context);
        }
        sent
    }

    /// Ends the delivery of a message that is out.
    #[inline]
    pub(crate) fn settle(&mut self, position: Position, bytes: u32, settlement: Settlement, context: &mut Context) {
        let leaving = Leaving { position, bytes, is_out: true };
        context.steps += 1;
        match settlement {
            Settlement::Done => {
                self.counts.acked += 1;
                self.remove(leaving, context);
            }
            Settlement::Dead => self.kill(leaving, Reason::Rejected, context),
            Settlement::Back(how) => self.requeue(leaving, how, context),
        }
        if settlement != Settlement::Done
            || self.ordering.is_some()
            || self.settings.max_in_flight.is_some()
            || self.settings.single_active
            || self.consumers.seeking_since.is_some()
        {
            context.agenda.soon(Task::Serve(self.id));
        }
    }

    fn requeue(&mut self, leaving: Leaving, how: Comeback, context: &mut Context) {
        let (stream, sequence) = (self.id.stream(leaving.position.lane()), leaving.position.sequence());
        let lane = self.backlog.lane(stream.lane());
        let attempts = (lane.attempts(sequence) + 1).min(retry::MAX_ATTEMPTS);
        if self.settings.delivery_limit.is_some_and(|limit| u64::from(attempts) > limit) {
            return self.kill(leaving, Reason::DeliveryLimit, context);
        } else if lane.is_overdue(sequence) {
            return self.kill(leaving, Reason::Expired, context);
        }
        let wait_ms = self.settings.retry.and_then(|retry| retry.wait_ms(attempts, how, &mut context.random));
        let (retry_at, lost) = (wait_ms.map(|wait_ms| context.now.wall.after(wait_ms)), how == Comeback::Lost);
        lane.put_back(sequence, attempts, lost, retry_at, context);
        if self.backlog.take_back(leaving) && self.settings.counts_deliveries {
            context.journal.write(&Record::Returned { stream, sequence, attempts, lost, retry_at });
        }
        self.counts.requeued += 1;
        context.steps += 1;
    }

    #[inline]
    fn remove(&mut self, leaving: Leaving, context: &mut Context) {
        self.backlog.remove(leaving, context);
        self.free_key(leaving.position);
    }

    /// The message leaves the counts now, and is dead-lettered once it is at hand.
    fn kill(&mut self, leaving: Leaving, reason: Reason, context: &mut Context) {
        *match reason {
            Reason::Expired => &mut self.counts.expired,
            Reason::Rejected => &mut self.counts.rejected,
            Reason::MaxLength => &mut self.counts.overflowed,
            Reason::DeliveryLimit => &mut self.counts.exhausted,
        } += 1;
        if self.settings.dead_lettering.is_none() {
            self.counts.discarded += 1;
            return self.remove(leaving, context);
        }
        self.backlog.doom(leaving, reason, context);
        self.procession.line_up(leaving.position);
        self.free_key(leaving.position);
    }

    /// Dead-letters a message that was pushed although there was no room.
    pub(crate) fn turn_away(&mut self, position: Position, bytes: u32, context: &mut Context) {
        self.kill(Leaving { position, bytes, is_out: false }, Reason::MaxLength, context);
    }

    #[inline(always)]
    fn free_key(&mut self, position: Position) {
        if let Some(ordering) = &mut self.ordering {
            ordering.free(position.sequence(), self.backlog.lane(position.lane()));
        }
    }
}
