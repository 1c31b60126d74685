//! Where the messages of one lane are: fresh, frozen, or on disk with the next few read back.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::{Item, Memory, ReadRequest};
use crate::context::Context;
use crate::ids::SeriesId;
use crate::message::Message;
use crate::positions::Positions;
use crate::time::Timestamp;
use crate::wait::Wait;

const SLOT_BYTES: usize = 48;
pub(super) const MIN_READ_BYTES: usize = 4 << 10;
pub(super) const MAX_READ_BYTES: usize = 256 << 10;
/// Consumers, dead letters and jobs may each be reading another part of a lane.
const MAX_READS: usize = 32;

/// A message that is at hand.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) enqueued: Timestamp,
    pub(crate) message: &'a Message,
}

#[derive(Clone)]
struct Slot {
    sequence: u64,
    enqueued: Timestamp,
    /// Taken when the message leaves out of turn.
    message: Option<Message>,
}

impl Slot {
    #[inline]
    fn entry(&self) -> Option<Entry<'_>> {
        Some(Entry { enqueued: self.enqueued, message: self.message.as_ref()? })
    }
}

#[derive(Default)]
pub(crate) struct MessageCache {
    fresh: VecDeque<Slot>,
    fresh_bytes: usize,
    holes: usize,
    frozen: Option<Arc<VecDeque<Slot>>>,
    /// The messages below this are on disk.
    stored_below: u64,
    cold: Option<Box<Cold>>,
    /// Where each read that is under way, or has failed, begins.
    reading: Box<[u64]>,
}

/// The messages of one lane that a checkpoint has to store.
pub(crate) struct FrozenItems(Arc<VecDeque<Slot>>);

impl FrozenItems {
    pub(super) fn into_items(self) -> impl Iterator<Item = Item> + Send {
        (0..self.0.len()).filter_map(move |index| {
            let Slot { sequence, enqueued, message } = self.0.get(index)?.clone();
            Some(Item { sequence, enqueued, message: message? })
        })
    }
}

/// What has been read back.
#[derive(Default)]
struct Cold {
    items: BTreeMap<u64, (Timestamp, Message)>,
    bytes: usize,
    /// Doubles with every read, so that a lane that drains reads much and one that only peeks reads little.
    read_bytes: usize,
    /// Nothing that is wanted lies beyond `items`.
    exhausted: bool,
}

impl MessageCache {
    pub(crate) fn restored(stored_below: u64) -> Self {
        Self { stored_below, ..Self::default() }
    }

    /// `shared` says that another queue has just taken the same message.
    #[inline(always)]
    pub(crate) fn push(&mut self, item: Item, shared: bool, memory: &mut Memory) {
        let footprint = item.message.footprint();
        self.fresh_bytes += footprint + SLOT_BYTES;
        memory.add_fresh(footprint + SLOT_BYTES, if shared { footprint } else { 0 });
        self.push_slot(item.sequence, item.enqueued, item.message);
    }

    /// With this as its only caller, `push_back` is inlined, and the slot does not pass through the stack.
    #[inline(never)]
    fn push_slot(&mut self, sequence: u64, enqueued: Timestamp, message: Message) {
        // Most of many queues hold one message at a time.
        if self.fresh.capacity() == 0 {
            self.fresh.reserve_exact(1);
        }
        self.fresh.push_back(Slot { sequence, enqueued, message: Some(message) });
    }

    #[inline(always)]
    pub(crate) fn get(&self, sequence: u64) -> Option<Entry<'_>> {
        match self.fresh.front() {
            Some(first) if first.sequence == sequence => first.entry(),
            _ => self.search(sequence),
        }
    }

    /// Whether the message is neither frozen nor on disk.
    #[inline(always)]
    pub(crate) fn is_past_checkpoints(&self, sequence: u64) -> bool {
        self.fresh.front().is_some_and(|first| first.sequence <= sequence)
    }

    /// The first of these messages, up to one that is not fresh.
    #[inline]
    pub(crate) fn fresh_in_a_row(&self, sequences: Range<u64>) -> impl Iterator<Item = (u64, Entry<'_>)> {
        let slots = self.fresh.range(find(&self.fresh, sequences.start).unwrap_or(self.fresh.len())..);
        sequences
            .zip(slots)
            .map_while(|(sequence, slot)| Some((sequence, slot.entry().filter(|_| slot.sequence == sequence)?)))
    }

    fn search(&self, sequence: u64) -> Option<Entry<'_>> {
        if sequence < self.stored_below {
            let (enqueued, message) = self.cold.as_ref()?.items.get(&sequence)?;
            return Some(Entry { enqueued: *enqueued, message });
        }
        let slot = match find(&self.fresh, sequence) {
            Some(index) => self.fresh.get(index)?,
            None => self.frozen.as_deref().and_then(|frozen| frozen.get(find(frozen, sequence)?))?,
        };
        slot.entry()
    }

    /// The message if it is at hand. Otherwise it is read, with the members of `wanted` after it.
    #[inline(always)]
    pub(crate) fn need<'w>(
        &mut self,
        series: SeriesId,
        wanted: impl FnOnce() -> &'w Positions,
        sequence: u64,
        context: &mut Context,
    ) -> Result<Entry<'_>, Wait> {
        if self.is_missing(sequence) {
            self.fetch(series, wanted(), sequence, context);
        }
        self.get(sequence).ok_or(Wait::Read(series))
    }

    /// The message has left the lane.
    #[inline]
    pub(crate) fn remove(&mut self, sequence: u64, body_bytes: u64, memory: &mut Memory) {
        let message = match self.fresh.pop_front_if(|first| first.sequence == sequence) {
            Some(first) => first.message,
            None => self.remove_out_of_turn(sequence, body_bytes, memory),
        };
        let Some(message) = message else { return };
        self.fresh_bytes -= message.footprint() + SLOT_BYTES;
        memory.free_fresh(message.footprint() + SLOT_BYTES);
        if self.holes > 0 || self.fresh.is_empty() {
            self.tidy();
        }
    }

    /// Returns the message if it was fresh.
    #[inline(never)]
    fn remove_out_of_turn(&mut self, sequence: u64, body_bytes: u64, memory: &mut Memory) -> Option<Message> {
        let Some(index) = find(&self.fresh, sequence) else {
            memory.add_garbage(body_bytes + SLOT_BYTES as u64);
            self.release(sequence, memory);
            return None;
        };
        self.fresh.get_mut(index)?.message.take().inspect(|_| self.holes += 1)
    }

    /// Leaves no hole in front, few elsewhere, and no buffer to an empty lane.
    #[inline(never)]
    fn tidy(&mut self) {
        while self.fresh.pop_front_if(|slot| slot.message.is_none()).is_some() {
            self.holes -= 1;
        }
        if self.holes > 64 && self.holes > self.fresh.len() / 2 {
            self.fresh.retain(|slot| slot.message.is_some());
            self.holes = 0;
        }
        if self.fresh.is_empty() && self.fresh.capacity() > 16 {
            self.fresh = VecDeque::new();
        }
    }

    /// The message will not be needed soon. If it is on disk, it need not be in memory.
    #[inline]
    pub(crate) fn release(&mut self, sequence: u64, memory: &mut Memory) {
        if let Some(cold) = &mut self.cold
            && let Some((_, message)) = cold.items.remove(&sequence)
        {
            cold.bytes -= message.footprint() + SLOT_BYTES;
            memory.free_cold(message.footprint() + SLOT_BYTES);
        }
    }

    /// Drops every message that is not in `live`.
    pub(crate) fn retain(&mut self, live: &Positions, memory: &mut Memory) {
        self.fresh.retain(|slot| slot.message.is_some() && live.contains(slot.sequence));
        self.fresh.shrink_to_fit();
        if self.stored_below > 0 || self.frozen.is_some() {
            memory.add_garbage(u64::MAX);
        }
        memory.free_fresh(self.fresh_bytes);
        self.recount(memory);
        if let Some(cold) = &mut self.cold {
            cold.items.clear();
            memory.free_cold(mem::take(&mut cold.bytes));
        }
    }

    fn recount(&mut self, memory: &mut Memory) {
        let messages = self.fresh.iter().filter_map(|slot| slot.message.as_ref());
        self.fresh_bytes = messages.map(|message| message.footprint() + SLOT_BYTES).sum();
        self.holes = 0;
        memory.add_fresh(self.fresh_bytes, 0);
    }

    /// Asks the disk for the members of `wanted` from `start` on, unless that is under way.
    fn fetch(&mut self, series: SeriesId, wanted: &Positions, start: u64, context: &mut Context) {
        if !self.may_fetch(start) {
            return;
        }
        let stored_below = self.stored_below;
        let cold = self.cold(series, &mut context.memory);
        let end = cold.items.range(start..).next().map_or(stored_below, |(at_hand, _)| *at_hand);
        let ranges = wanted.ranges(start..end);
        if ranges.is_empty() {
            cold.exhausted = true;
            return;
        }
        cold.read_bytes =
            (cold.read_bytes * 2).min(context.memory.fair_read_bytes()).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
        let max_bytes = cold.read_bytes;
        self.request(series, ranges, max_bytes, context);
    }

    fn may_fetch(&self, start: u64) -> bool {
        !self.is_fetching(start) && self.reading.len() < MAX_READS
    }

    /// Whether a read that begins with this message is under way, or has failed.
    pub(crate) fn is_fetching(&self, sequence: u64) -> bool {
        self.reading.contains(&sequence)
    }

    fn request(&mut self, series: SeriesId, ranges: Vec<Range<u64>>, max_bytes: usize, context: &mut Context) {
        let Some(first) = ranges.first().map(|range| range.start) else { return };
        context.steps += 8;
        context.reads.push_back(ReadRequest::Items { series, ranges, max_bytes });
        self.reading = [&self.reading[..], &[first]].concat().into();
    }

    #[inline(always)]
    fn is_missing(&self, sequence: u64) -> bool {
        sequence < self.stored_below && self.get(sequence).is_none()
    }

    /// Asks the disk for so many bytes of `wanted` from `start` on, unless that message is at hand or on its way.
    pub(crate) fn fetch_from(
        &mut self,
        series: SeriesId,
        wanted: &Positions,
        (start, max_bytes): (u64, usize),
        context: &mut Context,
    ) {
        if wanted.contains(start) && self.is_missing(start) && self.may_fetch(start) {
            self.request(series, wanted.ranges(start..self.stored_below), max_bytes, context);
        }
    }

    /// Asks the disk for those of `wanted` that are missing. One read begins with `needed`, so that is sure to come.
    pub(crate) fn fetch_scattered(
        &mut self,
        series: SeriesId,
        mut wanted: Vec<u64>,
        (needed, max_bytes): (u64, usize),
        context: &mut Context,
    ) {
        wanted.retain(|sequence| self.is_missing(*sequence));
        wanted.sort_unstable();
        wanted.dedup();
        let (earlier, later) = wanted.split_at(wanted.partition_point(|sequence| *sequence < needed));
        for part in [later, earlier] {
            if part.first().is_some_and(|first| self.may_fetch(*first)) {
                let runs = part.chunk_by(|one, next| one + 1 == *next);
                self.request(series, runs.map(|run| run[0]..run[0] + run.len() as u64).collect(), max_bytes, context);
            }
        }
    }

    /// Fetches the next stretch of `wanted` while some of the last one is left, so that a consumer never waits.
    #[inline]
    pub(crate) fn read_ahead(&mut self, series: SeriesId, wanted: &Positions, context: &mut Context) {
        if let Some(cold) = &self.cold
            && self.reading.is_empty()
            && !cold.exhausted
            && cold.bytes < cold.read_bytes * 2
            && let Some((last, _)) = cold.items.last_key_value()
        {
            self.fetch(series, wanted, last + 1, context);
        }
    }

    /// Takes in the answer to the read that began at `start`.
    pub(crate) fn loaded(
        &mut self,
        series: SeriesId,
        start: u64,
        items: Vec<Item>,
        live: &Positions,
        memory: &mut Memory,
    ) {
        self.reading = self.reading.iter().copied().filter(|first| *first != start).collect();
        let cold = self.cold(series, memory);
        cold.exhausted = false;
        for Item { sequence, enqueued, message } in items.into_iter().filter(|item| live.contains(item.sequence)) {
            let bytes = message.footprint() + SLOT_BYTES;
            if cold.items.insert(sequence, (enqueued, message)).is_none() {
                cold.bytes += bytes;
                memory.add_cold(bytes);
            }
        }
    }

    /// The reads that have failed may be tried again.
    pub(crate) fn give_up_reads(&mut self) {
        self.reading = Box::default();
    }

    fn cold(&mut self, series: SeriesId, memory: &mut Memory) -> &mut Cold {
        self.cold.get_or_insert_with(|| {
            memory.list_cold(series);
            Box::default()
        })
    }

    /// Gives up what has been read back.
    pub(crate) fn evict(&mut self, memory: &mut Memory) {
        memory.free_cold(self.cold.take().map_or(0, |cold| cold.bytes));
    }

    /// Sets the fresh messages aside for a checkpoint. They stay at hand until it ends.
    pub(crate) fn freeze(&mut self) -> Option<FrozenItems> {
        if self.fresh.is_empty() {
            return None;
        }
        self.fresh_bytes = 0;
        self.holes = 0;
        self.frozen = Some(Arc::new(mem::take(&mut self.fresh)));
        self.frozen.clone().map(FrozenItems)
    }

    /// The checkpoint is on disk. Returns the frozen messages, so that they can be freed outside the lock.
    pub(crate) fn checkpoint_written(&mut self) -> Option<Arc<dyn Send + Sync>> {
        let frozen = self.frozen.take()?;
        self.stored_below = frozen.back().map_or(self.stored_below, |slot| slot.sequence + 1);
        Some(frozen)
    }

    /// The checkpoint failed: what was frozen is fresh again.
    pub(crate) fn thaw(&mut self, live: &Positions, memory: &mut Memory) {
        let Some(frozen) = self.frozen.take() else { return };
        let slots = frozen.iter().chain(&self.fresh);
        self.fresh = slots.filter(|slot| slot.message.is_some() && live.contains(slot.sequence)).cloned().collect();
        memory.free_fresh(self.fresh_bytes);
        self.recount(memory);
    }

    /// What it has added to the account as fresh, and as cold.
    pub(crate) fn held_bytes(&self) -> (usize, usize) {
        (self.fresh_bytes, self.cold.as_ref().map_or(0, |cold| cold.bytes))
    }

    pub(crate) fn is_reading(&self) -> bool {
        !self.reading.is_empty()
    }
}

/// Slots are in order, and nearly always without gaps.
#[inline(always)]
fn find(slots: &VecDeque<Slot>, sequence: u64) -> Option<usize> {
    let guess = usize::try_from(sequence.checked_sub(slots.front()?.sequence)?).ok()?;
    match slots.get(guess) {
        Some(slot) if slot.sequence == sequence => Some(guess),
        _ => slots.binary_search_by_key(&sequence, |slot| slot.sequence).ok(),
    }
}

#[cfg(test)]
mod tests;
