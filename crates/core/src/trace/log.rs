//! The events of one vhost that are yet to be stored.

use std::collections::VecDeque;
use std::ops::Range;

use super::Owner;
use super::event::{Cause, Entry, Event, EventKind, Ids, Party};
use super::summary::{SearchKey, Summary, filter_of};
use crate::message::{Message, Parts, is_same_name};
use crate::routing::Destination;
use crate::storage::record::encode;
use crate::time::Timestamp;

const BLOCK_BYTES: usize = 64 << 10;
/// While so much waits for the disk, further events are left out.
const MAX_SEALED_BYTES: usize = 16 << 20;

/// A block and its summary, as the two streams take them.
pub(crate) struct Sealed {
    pub(crate) events: Message,
    pub(crate) summary: Message,
}

/// What the entries so far have said.
#[derive(Default)]
struct BlockState {
    time: Timestamp,
    owner: Option<Destination>,
    /// With its texts apart.
    party: Option<(Party<'static>, String, String)>,
    address: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Default)]
pub(super) struct Log {
    block: Vec<u8>,
    keys: Vec<SearchKey>,
    state: BlockState,
    covers_from: Timestamp,
    gap: Option<Range<Timestamp>>,
    is_first: bool,
    /// Whether there is anything to seal.
    is_open: bool,
    sealed: VecDeque<Sealed>,
    sealed_bytes: usize,
}

impl Log {
    /// The events from now on are this broker's.
    pub(super) fn begin(&mut self, now: Timestamp) {
        (self.covers_from, self.is_first, self.is_open) = (now, true, true);
    }

    /// Returns whether it had nothing to seal until now.
    pub(super) fn open(&mut self) -> bool {
        !std::mem::replace(&mut self.is_open, true)
    }

    pub(super) fn is_full(&self) -> bool {
        self.block.len() >= BLOCK_BYTES
    }

    pub(super) fn is_behind(&self) -> bool {
        self.sealed_bytes >= MAX_SEALED_BYTES
    }

    pub(super) fn leave_out(&mut self, now: Timestamp) {
        self.gap = Some(self.gap.as_ref().map_or(now, |gap| gap.start)..now);
    }

    pub(super) fn add(
        &mut self,
        (owner, now): (Owner<'_>, Timestamp),
        event: Event,
        named: Option<(&Message, Ids<'_>)>,
        party: Option<Party<'_>>,
    ) {
        self.write_time_and_owner(owner, now);
        if let Some(party) = party {
            self.set_party(party);
        }
        let ids = named.map(|(message, ids)| {
            self.set_address(message.exchange(), message.routing_key());
            self.keys.extend(ids.iter().map(SearchKey::id));
            ids
        });
        // These may also be the last event of a message with other ids.
        let needs_position = ids.is_none() || matches!(event.kind, EventKind::Cancelled | EventKind::Rescheduled);
        if let Some(position) = event.position.filter(|_| needs_position) {
            let key = SearchKey::position(owner.place.number(), position);
            if self.keys.last() != Some(&key) {
                self.keys.push(key);
            }
        }
        encode(&Entry::Event { event, ids, has_party: party.is_some() }, &mut self.block);
    }

    pub(super) fn add_emptying(&mut self, owner: Owner<'_>, now: Timestamp, cause: Cause) {
        self.write_time_and_owner(owner, now);
        self.keys.push(SearchKey::emptying(owner.place.number()));
        encode(&Entry::Emptied(cause), &mut self.block);
    }

    fn write_time_and_owner(&mut self, owner: Owner<'_>, now: Timestamp) {
        if std::mem::replace(&mut self.state.time, now) != now {
            encode(&Entry::Time(now), &mut self.block);
        }
        if self.state.owner.replace(owner.place) != Some(owner.place) {
            encode(&Entry::Owner(owner.place, owner.name), &mut self.block);
        }
    }

    fn set_party(&mut self, party: Party<'_>) {
        let bare = Party { addresses: party.addresses, channel: party.channel, ..Party::default() };
        let is_same = |(known, user, tag): &(Party<'_>, String, String)| {
            (known.addresses, known.channel) == (bare.addresses, bare.channel)
                && is_same_name(user.as_bytes(), party.user.as_bytes())
                && is_same_name(tag.as_bytes(), party.consumer_tag.as_bytes())
        };
        if !self.state.party.as_ref().is_some_and(is_same) {
            let (known, user, tag) = self.state.party.get_or_insert_default();
            *known = bare;
            party.user.clone_into(user);
            party.consumer_tag.clone_into(tag);
            encode(&Entry::Party(party), &mut self.block);
        }
    }

    fn set_address(&mut self, exchange: &[u8], routing_key: &[u8]) {
        let is_same =
            |known: &(Vec<u8>, Vec<u8>)| is_same_name(&known.0, exchange) && is_same_name(&known.1, routing_key);
        if !self.state.address.as_ref().is_some_and(is_same) {
            let known = self.state.address.get_or_insert_default();
            exchange.clone_into(&mut known.0);
            routing_key.clone_into(&mut known.1);
            encode(&Entry::Address(exchange, routing_key), &mut self.block);
        }
    }

    /// Closes the block, if it has anything to say. Returns the steps that this has taken.
    pub(super) fn seal(&mut self, now: Timestamp, is_last: bool) -> u64 {
        if !std::mem::take(&mut self.is_open) && !is_last {
            return 0;
        }
        let (steps, was_full) = (8 + self.keys.len() as u64 / 4, self.is_full());
        let (filter, mut summary) = (&filter_of(&mut self.keys), Vec::new());
        let (covers, is_first) =
            (std::mem::replace(&mut self.covers_from, now)..now, std::mem::take(&mut self.is_first));
        encode(&Summary { covers, gap: self.gap.take(), is_first, is_last, filter }, &mut summary);
        let [events, summary] = [&self.block, &summary].map(|body| Parts { body, ..Parts::default() }.assemble());
        self.sealed_bytes += events.footprint();
        self.sealed.push_back(Sealed { events, summary });
        self.state = BlockState::default();
        self.block.clear();
        // A quiet vhost keeps no buffer.
        if !was_full {
            (self.block, self.keys) = Default::default();
        }
        steps
    }

    pub(super) fn has_sealed(&self) -> bool {
        !self.sealed.is_empty()
    }

    pub(super) fn pop_sealed(&mut self) -> Option<Sealed> {
        self.sealed.pop_front().inspect(|sealed| self.sealed_bytes -= sealed.events.footprint())
    }
}
