//! Looking into a queue without changing it, and taking out a message that was seen there.

use std::ops::Range;

use super::{Lane, Leaving, Queue, Reason};
use crate::agenda::Task;
use crate::context::Context;
use crate::ids::Position;
use crate::message::Message;
use crate::positions::Positions;
use crate::storage::{Item, ReadRequest};
use crate::time::Timestamp;
use crate::wait::Wait;

const PAGE_MESSAGES: usize = 512;
/// A page ends after so many dead messages too, which it leaves out unless they are kept.
const PAGE_PLACES: usize = 4096;
const PAGE_READ_BYTES: usize = 1 << 20;

/// What a message is doing in its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Waiting for a consumer.
    Ready,
    /// Out with one.
    Unacknowledged,
    /// Waiting out a retry delay.
    Retrying,
}

/// A message as it was seen in its queue.
#[derive(Clone, Debug)]
pub struct Seen {
    /// Its place.
    pub position: Position,
    /// What it was doing.
    pub state: State,
    /// How often it had come back.
    pub attempts: u32,
    /// Whether its next delivery would be flagged.
    pub redelivered: bool,
    /// When it entered the queue.
    pub enqueued: Timestamp,
    /// When it expires.
    pub deadline: Option<Timestamp>,
    /// The message.
    pub message: Message,
}

/// A message in a queue, or a dead letter that the queue keeps.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Browsed {
    /// A kept letter counts as ready here.
    pub seen: Seen,
    /// Why it has died, if it is a kept letter.
    pub kept: Option<Reason>,
}

/// The next message that a queue would deliver.
#[doc(hidden)]
pub enum Head {
    /// It is in memory.
    AtHand(Message),
    /// It is the first answer to this read.
    Stored(ReadRequest),
}

/// Where a queue ended at one moment.
#[derive(Clone, Debug)]
pub struct Extent(Vec<Position>);

impl Extent {
    /// Of a queue with one lane, such as a stream.
    #[doc(hidden)]
    pub fn before(end: Position) -> Self {
        Self(vec![end])
    }
}

/// The next few messages of a queue, some of which may have to be read first.
#[doc(hidden)]
pub struct Page {
    places: Vec<Place>,
    /// The position after the last place that was looked at.
    end: Position,
    lifetime: Lifetime,
    /// What has to be read for [`complete`](Self::complete).
    pub read: Option<ReadRequest>,
}

/// What a message's deadline follows from.
#[derive(Clone, Copy)]
struct Lifetime {
    ttl_ms: Option<u64>,
    heeds_expiration: bool,
}

struct Place {
    position: Position,
    state: State,
    kept: Option<Reason>,
    attempts: u32,
    redelivered: bool,
    at_hand: Option<(Timestamp, Message)>,
}

impl Place {
    fn new(lane: &Lane, sequence: u64, keeps_dead_letters: bool) -> Option<Self> {
        let (attempts, kept) = (lane.attempts(sequence), lane.death_of(sequence).filter(|_| keeps_dead_letters));
        Some(Self {
            position: lane.position(sequence),
            state: lane.state_of(sequence).or(kept.map(|_| State::Ready))?,
            kept,
            attempts,
            redelivered: lane.returns(sequence) > 0 || lane.was_delivered_before_restart(sequence),
            at_hand: lane.get(sequence).map(|entry| (entry.enqueued, entry.message.clone())),
        })
    }

    fn complete(self, lifetime: Lifetime) -> Option<Browsed> {
        let Self { position, state, kept, attempts, redelivered, at_hand } = self;
        let (enqueued, message) = at_hand?;
        let own_ttl_ms = message.ttl_ms().filter(|_| lifetime.heeds_expiration);
        let ttl_ms = own_ttl_ms.into_iter().chain(lifetime.ttl_ms).min().filter(|_| kept.is_none());
        let deadline = ttl_ms.map(|ttl_ms| Timestamp(enqueued.0.saturating_add(ttl_ms)));
        Some(Browsed { seen: Seen { position, state, attempts, redelivered, enqueued, deadline, message }, kept })
    }
}

impl Page {
    /// The messages, given the answer to the read, and the position to go on from.
    pub fn complete(self, read: Vec<Item>) -> (Vec<Browsed>, Position) {
        // What is missing before the last message read has left the queue meanwhile. What is after it did not fit.
        let last_read = read.last().map_or(u64::MAX, |item| item.sequence);
        let (mut read, mut seen) = (read.into_iter().peekable(), Vec::new());
        for mut place in self.places {
            let sequence = place.position.sequence();
            if place.at_hand.is_none() {
                if sequence > last_read {
                    return (seen, place.position);
                }
                while read.next_if(|item| item.sequence < sequence).is_some() {}
                place.at_hand =
                    read.next_if(|item| item.sequence == sequence).map(|item| (item.enqueued, item.message));
            }
            seen.extend(place.complete(self.lifetime));
        }
        (seen, self.end)
    }
}

impl Queue {
    /// Where it ends now.
    pub fn extent(&self) -> Extent {
        Extent(self.backlog.lanes().iter().map(|lane| lane.position(lane.next())).collect())
    }

    fn lifetime(&self) -> Lifetime {
        let ttl_ms = self.settings.ttl_ms.or(self.settings.retention.max_age_ms);
        Lifetime { ttl_ms, heeds_expiration: !self.is_stream() }
    }

    /// The first lane with messages within `extent` from a position on, and their sequence numbers.
    fn next_in_extent(&self, from: Position, extent: &Extent) -> Option<(&Lane, impl Iterator<Item = u64>)> {
        extent.0.iter().rev().filter(|end| end.lane() <= from.lane()).find_map(|end| {
            let (lane, end) = (self.backlog.find_lane(end.lane())?, end.sequence());
            let start = if lane.priority() == from.lane() { from.sequence() } else { 0 };
            let mut sequences = lane.members().iter_from(start).take_while(move |sequence| *sequence < end).peekable();
            sequences.peek().is_some().then_some((lane, sequences))
        })
    }

    /// The messages within `extent` from a position on, in queue order. `None` at the end.
    #[doc(hidden)]
    pub fn page(&self, from: Position, extent: &Extent) -> Option<Page> {
        let (lane, sequences) = self.next_in_extent(from, extent)?;
        let (mut places, mut ranges, mut end) = (Vec::new(), Vec::<Range<u64>>::new(), from);
        let mut bytes_at_hand = 0;
        for sequence in sequences.take(PAGE_PLACES) {
            end = lane.position(sequence).successor();
            let Some(place) = Place::new(lane, sequence, self.keeps_dead_letters()) else { continue };
            match (&place.at_hand, ranges.last_mut()) {
                (Some((_, message)), _) => bytes_at_hand += message.body().len(),
                (None, Some(last)) if last.end == sequence => last.end += 1,
                (None, _) => ranges.push(sequence..sequence + 1),
            }
            places.push(place);
            if places.len() == PAGE_MESSAGES || bytes_at_hand >= PAGE_READ_BYTES {
                break;
            }
        }
        let read = (!ranges.is_empty()).then(|| ReadRequest::Items {
            series: lane.series(),
            ranges,
            max_bytes: PAGE_READ_BYTES,
        });
        Some(Page { places, end, lifetime: self.lifetime(), read })
    }

    /// The first ready message of its highest priority.
    #[doc(hidden)]
    pub fn head(&self) -> Option<Head> {
        let (lane, sequence) = self.backlog.lanes().iter().rev().find_map(|lane| Some((lane, lane.first_ready()?)))?;
        Some(match lane.get(sequence) {
            Some(entry) => Head::AtHand(entry.message.clone()),
            None => {
                let ranges = Vec::from_iter(Some(sequence..sequence + 1));
                Head::Stored(ReadRequest::Items { series: lane.series(), ranges, max_bytes: 1 })
            }
        })
    }

    /// The first position within `extent` from one on. Its message may be dead.
    pub(crate) fn next_position(&self, from: Position, extent: &Extent) -> Option<Position> {
        let (lane, mut sequences) = self.next_in_extent(from, extent)?;
        Some(lane.position(sequences.next()?))
    }

    /// Whether a message at this position was in the queue when it had this extent.
    pub(crate) fn is_within(position: Position, extent: &Extent) -> bool {
        extent.0.iter().any(|end| end.lane() == position.lane() && position.sequence() < end.sequence())
    }

    /// The message at a position, unless it has left. It is read with those of `wanted`, or else with its neighbours.
    pub(crate) fn try_peek(
        &mut self,
        position: Position,
        wanted: Option<&Positions>,
        context: &mut Context,
    ) -> Result<Option<Browsed>, Wait> {
        let (sequence, keeps) = (position.sequence(), self.keeps_dead_letters());
        if self.backlog.find_lane(position.lane()).and_then(|lane| Place::new(lane, sequence, keeps)).is_none() {
            return Ok(None);
        }
        let lane = self.backlog.lane(position.lane());
        lane.need_among(sequence, wanted, context)?;
        Ok(Place::new(lane, sequence, keeps).and_then(|place| place.complete(self.lifetime())))
    }

    /// The message that was looked at stays, and need not be in memory.
    pub(crate) fn end_peek(&mut self, position: Position, context: &mut Context) {
        self.backlog.lane(position.lane()).release(position.sequence(), context);
    }

    /// What the message at this position is doing, unless it has left.
    pub fn state_of(&self, position: Position) -> Option<State> {
        self.backlog.find_lane(position.lane())?.state_of(position.sequence())
    }

    /// Removes a message that is waiting or kept.
    pub(crate) fn extract(&mut self, Browsed { seen, kept }: &Browsed, context: &mut Context) {
        let bytes = seen.message.body().len() as u32;
        match kept {
            Some(_) => self.withdraw_dead_letter(seen.position, bytes.into(), context),
            None => self.remove(Leaving { position: seen.position, bytes, is_out: false }, context),
        }
        context.agenda.soon(Task::Serve(self.id));
        context.steps += 2;
    }
}
