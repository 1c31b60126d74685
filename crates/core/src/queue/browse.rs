//! Looking into a queue without changing it, and taking out a message that was seen there.

use std::ops::Range;

use super::{Leaving, Queue};
use crate::agenda::Task;
use crate::context::Context;
use crate::ids::Position;
use crate::message::Message;
use crate::storage::{Item, Read};
use crate::time::Timestamp;

const STRETCH_MESSAGES: usize = 512;
const STRETCH_READ_BYTES: usize = 1 << 20;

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

/// Where a queue ended at one moment.
#[derive(Clone, Debug)]
pub struct Extent(Vec<u64>);

/// The next few messages of a queue, some of which may have to be read first.
pub struct Stretch {
    places: Vec<Place>,
    ttl_ms: Option<u64>,
    /// What has to be read for [`complete`](Self::complete).
    pub read: Option<Read>,
}

struct Place {
    position: Position,
    state: State,
    attempts: u32,
    redelivered: bool,
    at_hand: Option<(Timestamp, Message)>,
}

impl Stretch {
    /// The messages, given the answer to the read, and the position to go on from.
    pub fn complete(self, read: Vec<Item>) -> (Vec<Seen>, Position) {
        // What is missing before the last message read has left the queue meanwhile. What is after it did not fit.
        let end = read.last().map_or(u64::MAX, |item| item.sequence);
        let (mut seen, mut next) = (Vec::new(), Position(0));
        for Place { position, state, attempts, redelivered, at_hand } in
            self.places.into_iter().take_while(|place| place.position.sequence() <= end)
        {
            next = position.successor();
            let stored =
                || read.binary_search_by_key(&position.sequence(), |item| item.sequence).ok().map(|index| &read[index]);
            let Some((enqueued, message)) =
                at_hand.or_else(|| stored().map(|item| (item.enqueued, item.message.clone())))
            else {
                continue;
            };
            let deadline =
                message.ttl_ms().into_iter().chain(self.ttl_ms).min().map(|ttl_ms| Timestamp(enqueued.0 + ttl_ms));
            seen.push(Seen { position, state, attempts, redelivered, enqueued, deadline, message });
        }
        (seen, next)
    }
}

impl Queue {
    /// Where it ends now.
    pub fn extent(&self) -> Extent {
        Extent(self.backlog.lanes().iter().map(|lane| lane.next()).collect())
    }

    /// The messages within `extent` from a position on, in queue order. `None` at the end.
    pub fn stretch(&self, from: Position, extent: &Extent) -> Option<Stretch> {
        let lanes = self.backlog.lanes().iter().zip(&extent.0).take(usize::from(from.lane()) + 1);
        lanes.rev().find_map(|(lane, end)| {
            let start = if lane.stream().lane() == from.lane() { from.sequence() } else { 0 };
            let states = lane.states_from(start).take_while(|(sequence, _)| sequence < end).take(STRETCH_MESSAGES);
            let places: Vec<Place> = states
                .map(|(sequence, state)| Place {
                    position: lane.position(sequence),
                    state,
                    attempts: lane.attempts(sequence),
                    redelivered: lane.attempts(sequence) > 0 || lane.was_delivered_before_restart(sequence),
                    at_hand: lane.get(sequence).map(|entry| (entry.enqueued, entry.message.clone())),
                })
                .collect();
            let mut ranges: Vec<Range<u64>> = Vec::new();
            for sequence in places.iter().filter(|place| place.at_hand.is_none()).map(|place| place.position.sequence())
            {
                match ranges.last_mut() {
                    Some(last) if last.end == sequence => last.end += 1,
                    _ => ranges.push(sequence..sequence + 1),
                }
            }
            let read = (!ranges.is_empty()).then(|| Read::Items {
                stream: lane.stream(),
                ranges,
                max_bytes: STRETCH_READ_BYTES,
            });
            (!places.is_empty()).then_some(Stretch { places, ttl_ms: self.settings.ttl_ms, read })
        })
    }

    /// What the message at this position is doing, unless it has left.
    pub fn state_of(&self, position: Position) -> Option<State> {
        self.backlog.lanes().get(usize::from(position.lane()))?.state_of(position.sequence())
    }

    /// Removes a message that is waiting.
    pub(crate) fn extract(&mut self, seen: &Seen, context: &mut Context) {
        self.remove(
            Leaving { position: seen.position, bytes: seen.message.body().len() as u32, is_out: false },
            context,
        );
        context.agenda.soon(Task::Serve(self.id));
        context.steps += 2;
    }
}
