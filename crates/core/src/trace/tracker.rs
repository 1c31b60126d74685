//! Picking the events of one id out of blocks, and following its messages through those that name only a position.

use std::collections::BTreeMap;

use super::TraceEvent;
use super::event::{Cause, Entry, Event, EventKind, Id, Ids, Party};
use super::summary::SearchKey;
use crate::ids::Position;
use crate::routing::Destination;
use crate::settings::Subject;
use crate::time::Timestamp;

/// So many messages with one id are followed at once.
const MAX_FOLLOWED: usize = 10_000;

/// A message that may have further events.
pub(super) struct Followed {
    pub(super) last: TraceEvent,
    is_out: bool,
}

/// What the entries of a block have said so far.
#[derive(Default)]
struct BlockState<'a> {
    at: Timestamp,
    owner: Option<(Destination, &'a str)>,
    party: Party<'a>,
    address: (&'a [u8], &'a [u8]),
}

pub(super) struct MessageTracker {
    id: Vec<u8>,
    pub(super) followed: BTreeMap<(Destination, Position), Followed>,
    pub(super) is_partial: bool,
}

impl MessageTracker {
    pub(super) fn new(id: &[u8]) -> Self {
        Self { id: Id::cut(id.into()).0.into_owned(), followed: BTreeMap::new(), is_partial: false }
    }

    /// A block that has none of these has nothing for it.
    pub(super) fn search_keys(&self) -> Vec<SearchKey> {
        let mut keys = vec![SearchKey::id(&self.id)];
        for (owner, position) in self.followed.keys() {
            keys.extend([SearchKey::position(owner.number(), *position), SearchKey::emptying(owner.number())]);
        }
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// What was out is back in its queue.
    pub(super) fn note_restart(&mut self) {
        for followed in self.followed.values_mut() {
            followed.is_out = false;
        }
    }

    /// The events of a block that belong to it.
    pub(super) fn read(&mut self, mut block: &[u8]) -> Vec<TraceEvent> {
        let (mut state, mut found) = (BlockState::default(), Vec::new());
        while let Ok((entry, rest)) = postcard::take_from_bytes(block) {
            block = rest;
            match entry {
                Entry::Time(at) => state.at = at,
                Entry::Owner(place, name) => state.owner = Some((place, name)),
                Entry::Party(party) => state.party = party,
                Entry::Address(exchange, routing_key) => state.address = (exchange, routing_key),
                Entry::Event { event, ids, has_party } => found.extend(self.take(&state, event, ids, has_party)),
                Entry::Emptied(cause) => self.empty(&state, cause, &mut found),
            }
        }
        found
    }

    fn take(
        &mut self,
        state: &BlockState<'_>,
        mut event: Event,
        ids: Option<Ids<'_>>,
        has_party: bool,
    ) -> Option<TraceEvent> {
        let (owner, name) = state.owner?;
        let followed = event.position.and_then(|position| self.followed.remove(&(owner, position)));
        let own_ids = ids.filter(|ids| ids.iter().any(|id| id == self.id));
        let known = match own_ids {
            Some(ids) => describe(owner, name, state.address, ids),
            None if event.kind == EventKind::Rescheduled => {
                event = Event::new(EventKind::Cancelled).because(Cause::Replaced);
                followed?.last
            }
            None => followed?.last,
        };
        let complete = complete_event(known, state.at, event, has_party.then_some(state.party));
        match event.next_position.or(event.position.filter(|_| event.kind.stays())) {
            Some(_) if self.followed.len() >= MAX_FOLLOWED => self.is_partial = true,
            Some(position) => {
                let is_out = event.kind == EventKind::Delivered;
                self.followed.insert((owner, position), Followed { last: complete.clone(), is_out });
            }
            None => {}
        }
        Some(complete)
    }

    /// A purge leaves the messages that are out.
    fn empty(&mut self, state: &BlockState<'_>, cause: Cause, found: &mut Vec<TraceEvent>) {
        let Some((owner, _)) = state.owner else { return };
        let kind = if let Destination::Queue(_) = owner { EventKind::Discarded } else { EventKind::Cancelled };
        let owned = (owner, Position(0))..=(owner, Position(u64::MAX));
        let ended = self.followed.extract_if(owned, |_, followed| cause == Cause::Deleted || !followed.is_out);
        found.extend(
            ended.map(|(_, followed)| complete_event(followed.last, state.at, Event::new(kind).because(cause), None)),
        );
    }
}

/// An event that so far only says which message it is of, and where.
fn describe(owner: Destination, name: &str, (exchange, routing_key): (&[u8], &[u8]), ids: Ids<'_>) -> TraceEvent {
    TraceEvent {
        at: Timestamp(0),
        kind: EventKind::Enqueued,
        subject: if let Destination::Queue(_) = owner { Subject::Queue } else { Subject::Exchange },
        name: name.to_owned(),
        exchange: exchange.to_vec(),
        routing_key: routing_key.to_vec(),
        ids: ids.0.map(|id| id.0.into_owned()),
        cause: None,
        attempt: None,
        due: None,
        user: None,
        peer: None,
        consumer_tag: None,
    }
}

fn complete_event(known: TraceEvent, at: Timestamp, event: Event, party: Option<Party<'_>>) -> TraceEvent {
    let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let complete = TraceEvent { at, kind: event.kind, cause: event.cause, due: event.due, ..known };
    // Whoever had the delivery has ended it.
    if matches!(event.kind, EventKind::Acknowledged | EventKind::Returned) && complete.attempt.is_some() {
        return complete;
    }
    TraceEvent {
        attempt: Some(event.attempt).filter(|attempt| *attempt > 0),
        user: party.and_then(|party| text(party.user)),
        peer: party.and_then(|party| Some((party.addresses?.0.to_string(), party.channel))),
        consumer_tag: party.and_then(|party| text(party.consumer_tag)),
        ..complete
    }
}
