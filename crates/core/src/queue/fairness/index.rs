//! Which key each message of a fair queue has, without the message.
//!
//! It can always be learnt again by reading the queue. So that a restart need not, the index of a backlog is journaled
//! and kept in the checkpoint's state: each page, and the name of each slot that a page speaks of.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::page::{self, Page};
use super::{Lane, Slot};
use crate::context::Context;
use crate::ids::{Map, QueueId};
use crate::storage::record::{Record, StateKey};
use crate::time::Timestamp;

/// While all queues together have too many keys, each may have so many.
const FEW_KEYS: usize = 1024;
/// All queues together may have this many times as many keys as one.
const KEYS_OF_ALL: usize = 5;

/// Whose messages a slot has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Name {
    /// Empty for the messages without a key.
    Own(Arc<[u8]>),
    /// Those of the keys beyond the limit that hash to this number.
    Shared(u8),
}

/// A change to the index, in the journal. `None` removes the thing.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum IndexPart {
    Name(Slot, Option<Name>),
    Page(u64, Option<Page>),
}

impl IndexPart {
    fn state_key(&self, queue: QueueId) -> (StateKey<'static>, bool) {
        match self {
            Self::Name(slot, name) => (StateKey::KeyName(queue, slot.0), name.is_some()),
            Self::Page(number, page) => (StateKey::KeyPage(queue, *number), page.is_some()),
        }
    }

    /// Has the next checkpoint follow it.
    pub(crate) fn note(self, queue: QueueId, context: &mut Context) -> Record<'static> {
        let (key, exists) = self.state_key(queue);
        let record = Record::KeyIndex { queue, part: Box::new(self) };
        context.changes.set(&key, exists.then_some(&record));
        record
    }
}

struct Named {
    name: Name,
    is_stored: bool,
}

pub(super) struct KeyIndex {
    queue: QueueId,
    /// By slot.
    names: Vec<Option<Named>>,
    own: Map<Arc<[u8]>, Slot>,
    shared: Map<u8, Slot>,
    vacant: Vec<Slot>,
    /// None is without a message, once the index has been [swept](Self::sweep_page).
    pages: BTreeMap<u64, Page>,
    /// The messages below this are on stored pages.
    stored_below: u64,
}

impl KeyIndex {
    pub(super) fn new(queue: QueueId) -> Self {
        Self {
            queue,
            names: Vec::new(),
            own: Map::default(),
            shared: Map::default(),
            vacant: Vec::new(),
            pages: BTreeMap::new(),
            stored_below: 0,
        }
    }

    pub(super) fn key_count(&self) -> usize {
        self.own.len() + self.shared.len()
    }

    /// All slots are below this.
    pub(super) fn slot_count(&self) -> usize {
        self.names.len()
    }

    #[inline]
    pub(super) fn name(&self, slot: Slot) -> Option<&Name> {
        self.names.get(slot.index())?.as_ref().map(|named| &named.name)
    }

    pub(super) fn find(&self, key: &[u8]) -> Option<Slot> {
        self.own.get(key).copied()
    }

    #[inline]
    pub(super) fn slot_of(&self, sequence: u64) -> Option<Slot> {
        self.pages.get(&page::number_of(sequence))?.slot(sequence)
    }

    pub(super) fn arrival(&self, sequence: u64) -> Option<Timestamp> {
        self.pages.get(&page::number_of(sequence))?.arrival(sequence)
    }

    /// The slot for one more message of this key.
    #[inline]
    pub(super) fn assign(&mut self, key: &[u8], context: &mut Context) -> Slot {
        self.find(key).unwrap_or_else(|| self.assign_anew(key, context))
    }

    fn assign_anew(&mut self, key: &[u8], context: &mut Context) -> Slot {
        let most = context.limits.fair_keys;
        let is_full = self.own.len() >= if context.fair_keys < most * KEYS_OF_ALL { most } else { FEW_KEYS.min(most) };
        let mut name = None;
        if is_full || !self.shared.is_empty() {
            let number = xxh3_64(key) as u8;
            // The key may have messages there, which its new one must not overtake.
            if let Some(slot) = self.shared.get(&number) {
                return *slot;
            }
            name = is_full.then_some(Name::Shared(number));
        }
        let slot = self.vacant.pop().unwrap_or(Slot(self.names.len() as u32));
        let name = name.unwrap_or_else(|| Name::Own(key.into()));
        self.set_name(slot, Some(Named { name, is_stored: false }), context);
        context.steps += 1;
        slot
    }

    /// Returns what it had.
    fn set_name(&mut self, slot: Slot, named: Option<Named>, context: &mut Context) -> Option<Named> {
        if self.names.len() <= slot.index() {
            self.names.resize_with(slot.index() + 1, || None);
        }
        context.fair_keys -= self.key_count();
        let old = self.names[slot.index()].take();
        match old.as_ref().map(|old| &old.name) {
            Some(Name::Own(key)) => _ = self.own.remove(key),
            Some(Name::Shared(number)) => _ = self.shared.remove(number),
            None => {}
        }
        match named.as_ref().map(|named| &named.name) {
            Some(Name::Own(key)) => _ = self.own.insert(key.clone(), slot),
            Some(Name::Shared(number)) => _ = self.shared.insert(*number, slot),
            None => {}
        }
        self.names[slot.index()] = named;
        context.fair_keys += self.key_count();
        old
    }

    /// No message has this slot any more.
    pub(super) fn vacate(&mut self, slot: Slot, context: &mut Context) {
        if self.set_name(slot, None, context).is_some_and(|old| old.is_stored) {
            journal(self.queue, IndexPart::Name(slot, None), context);
        }
        self.vacant.push(slot);
    }

    /// Sequence numbers must rise.
    #[inline]
    pub(super) fn add(&mut self, sequence: u64, slot: Slot, at: Timestamp, source: u64) {
        let page = self.pages.entry(page::number_of(sequence)).or_insert_with(|| Page::new(source));
        page.push(sequence, slot, at);
        page.live += 1;
    }

    /// The message is about to leave the lane.
    #[inline]
    pub(super) fn remove(&mut self, sequence: u64, lane: &Lane, context: &mut Context) {
        let number = page::number_of(sequence);
        let Some(page) = self.pages.get_mut(&number) else { return };
        page.live = page.live.saturating_sub(1);
        if page.live == 0 {
            self.drop_page(number, context);
        } else if page.is_sparse() {
            context.steps += u64::from(page.live) / 2;
            page.retain(lane.unsettled(page::sequences_of(number)).filter(|other| *other != sequence));
            // So that followers give up the rest too.
            if page.is_stored && page.end <= self.stored_below {
                self.store_page(number, lane, context);
            }
        }
    }

    fn drop_page(&mut self, number: u64, context: &mut Context) {
        if self.pages.remove(&number).is_some_and(|page| page.is_stored) {
            journal(self.queue, IndexPart::Page(number, None), context);
        }
    }

    /// Journals the first page that is not stored as it is. Returns false if there is none.
    pub(super) fn store_next(&mut self, lane: &Lane, context: &mut Context) -> bool {
        let mut later = self.pages.range(page::number_of(self.stored_below)..);
        let Some((&number, page)) = later.find(|(_, page)| page.end > self.stored_below) else { return false };
        self.stored_below = page.end;
        self.store_page(number, lane, context);
        true
    }

    fn store_page(&mut self, number: u64, lane: &Lane, context: &mut Context) {
        let Some(page) = self.pages.get_mut(&number) else { return };
        context.steps += u64::from(page.live) / 4;
        page.retain(lane.unsettled(page::sequences_of(number)));
        for slot in page.slots() {
            if let Some(Some(named @ Named { is_stored: false, .. })) = self.names.get_mut(slot.index()) {
                named.is_stored = true;
                journal(self.queue, IndexPart::Name(slot, Some(named.name.clone())), context);
            }
        }
        page.is_stored = true;
        journal(self.queue, IndexPart::Page(number, Some(page.clone())), context);
    }
}

/// Recovery, and counting the messages again.
impl KeyIndex {
    pub(super) fn replay(&mut self, part: &IndexPart, context: &mut Context) {
        match part {
            IndexPart::Name(slot, _) if slot.0 > page::LAST_SLOT => {}
            IndexPart::Name(slot, name) => {
                self.set_name(*slot, name.clone().map(|name| Named { name, is_stored: true }), context);
            }
            IndexPart::Page(number, Some(page)) => {
                let mut page = page.clone();
                (page.is_stored, self.stored_below) = (true, self.stored_below.max(page.end));
                self.pages.insert(*number, page);
            }
            IndexPart::Page(number, None) => _ = self.pages.remove(number),
        }
    }

    /// No message is counted any more, and no slot is known to be vacant.
    pub(super) fn begin_counting(&mut self) {
        self.vacant.clear();
        for page in self.pages.values_mut() {
            page.live = 0;
        }
    }

    /// Counts the messages of one page from `first` on, and names each with its slot. Returns where it has stopped,
    /// and whether that is at a message whose key it does not know.
    pub(super) fn count_page(
        &mut self,
        first: u64,
        source: u64,
        lane: &Lane,
        mut found: impl FnMut(u64, Slot),
    ) -> (u64, bool) {
        let (number, end) = (page::number_of(first), page::sequences_of(page::number_of(first)).end.min(lane.next()));
        let mut page = self.pages.get_mut(&number).filter(|page| page.source == source);
        for sequence in lane.unsettled(first..end) {
            let slot = page.as_ref().and_then(|page| page.slot(sequence));
            let slot = slot.filter(|slot| self.names.get(slot.index()).is_some_and(Option::is_some));
            let (Some(slot), Some(page)) = (slot, &mut page) else { return (sequence, true) };
            page.live += 1;
            found(sequence, slot);
        }
        (end, false)
    }

    /// Counting has ended before this message.
    pub(super) fn end_counting(&mut self, end: u64, lane: &Lane) {
        self.stored_below = self.stored_below.min(end);
        if let Some(page) = self.pages.get_mut(&page::number_of(end)) {
            page.retain(lane.unsettled(page::sequences_of(page::number_of(end)).start..end));
            page.end = page.end.min(end);
        }
    }

    /// Drops the first page from this number on if none of its messages was counted. Returns the number after it.
    pub(super) fn sweep_page(&mut self, from: u64, context: &mut Context) -> Option<u64> {
        let (&number, page) = self.pages.range(from..).next()?;
        if page.live == 0 {
            self.drop_page(number, context);
        }
        Some(number + 1)
    }

    /// Gives up the room of many keys, once there is none.
    pub(super) fn shrink(&mut self) {
        *self = Self { stored_below: self.stored_below, ..Self::new(self.queue) };
    }

    /// Takes one name or page of a deleted queue out of the next checkpoint. Returns `None` if there is none left.
    pub(super) fn forget_part(&mut self, context: &mut Context) -> Option<()> {
        if let Some((number, page)) = self.pages.pop_last() {
            if page.is_stored {
                context.changes.delete(&StateKey::KeyPage(self.queue, number));
            }
            return Some(());
        }
        let slot = Slot(self.names.len().checked_sub(1)? as u32);
        if self.set_name(slot, None, context).is_some_and(|old| old.is_stored) {
            context.changes.delete(&StateKey::KeyName(self.queue, slot.0));
        }
        self.names.pop().map(drop)
    }
}

fn journal(queue: QueueId, part: IndexPart, context: &mut Context) {
    context.steps += 4;
    let record = part.note(queue, context);
    context.journal.write(&record);
}
