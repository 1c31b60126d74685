//! The timers of one series in order of due time: fresh, frozen, or on disk with the nearest read back.

mod far;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;
use std::{iter, mem};

use self::far::FarTimers;
use super::{Memory, ReadRequest, Timer, TimerKey};
use crate::context::Context;
use crate::ids::SeriesId;
use crate::message::Message;
use crate::time::Timestamp;
use crate::wait::Wait;

const TIMER_BYTES: usize = 80;
/// Stored timers are read, and far ones sorted, this long before they are due.
const READ_AHEAD_MS: u64 = 1000;
const FAR_MS: u64 = 5000;
const SORTED_AT_ONCE: usize = 256;
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 128 << 10;
/// A read brings only one large message, so the next is read while those before it are released.
const LARGE_READ_AHEAD_BYTES: usize = 4 << 20;

type Timers = BTreeMap<TimerKey, Option<Message>>;

/// A timer may outlive its message, and may fire again after a restart, so the owner checks that it still applies.
#[derive(Default)]
pub(crate) struct Timeline {
    fresh: Timers,
    /// These are fresh too.
    far: FarTimers,
    fresh_bytes: usize,
    frozen: Option<Frozen>,
    /// Read back from disk, and all below `unread_from`.
    near: VecDeque<Timer>,
    /// What their messages take.
    near_bytes: usize,
    unread_from: Option<TimerKey>,
    read_bytes: usize,
    /// How many timers the last read kept.
    read_count: usize,
    reading: bool,
    /// Changes when a read under way may have missed something.
    epoch: u64,
}

struct Frozen {
    timers: Arc<Timers>,
    /// The first that has not fired.
    next: Option<TimerKey>,
    far: Arc<FarTimers>,
    /// So many of those have come near during the checkpoint, and are among the fresh timers again.
    copied_count: usize,
}

impl Frozen {
    fn uncopied(&self) -> &[Timer] {
        &self.far.as_slice()[self.copied_count..]
    }

    fn copy_next(&mut self) -> Option<Timer> {
        let timer = self.uncopied().first()?.clone();
        self.copied_count += 1;
        Some(timer)
    }

    /// None of those that are yet to be copied is earlier.
    fn far_from(&self) -> Option<TimerKey> {
        self.far.first().filter(|_| !self.uncopied().is_empty())
    }
}

impl Timeline {
    pub(crate) fn restored(unread_from: Option<TimerKey>) -> Self {
        Self { unread_from, ..Self::default() }
    }

    pub(crate) fn add(&mut self, key: TimerKey, message: Option<Message>, memory: &mut Memory) {
        let bytes = footprint(&message);
        if self.fresh.insert(key, message).is_none() {
            self.fresh_bytes += bytes;
            memory.add_fresh(bytes, 0);
        }
    }

    /// [`add`](Self::add) for a timer that it does not have. Returns when [`due`](Self::due) has to be asked for it.
    pub(crate) fn add_new(&mut self, key: TimerKey, message: Message, context: &mut Context) -> Timestamp {
        if key.due < context.now.wall.after(FAR_MS) || !self.far.accepts(key) {
            self.add(key, Some(message), &mut context.memory);
            return key.due;
        }
        let bytes = TIMER_BYTES + message.footprint();
        self.fresh_bytes += bytes;
        context.memory.add_fresh(bytes, 0);
        self.far.push(key, message);
        ahead_of(key)
    }

    /// Drops the timer if it is fresh or the next to fire. Any other is left to be skipped.
    pub(crate) fn remove(&mut self, key: TimerKey, memory: &mut Memory) {
        let freed_bytes = match self.fresh.remove(&key) {
            Some(message) => Some(footprint(&message)),
            None => self.far.take_message(key).map(|message| message.footprint()),
        };
        if let Some(bytes) = freed_bytes {
            self.fresh_bytes -= bytes;
            memory.free_fresh(bytes);
        } else {
            memory.add_garbage((TIMER_BYTES + self.older_message(key).map_or(0, Message::footprint)) as u64);
        }
        if let Some(timer) = self.near.pop_front_if(|(first, _)| *first == key) {
            self.free_near(message_bytes(&timer), memory);
        }
        if let Some(frozen) = self.frozen.as_mut().filter(|frozen| frozen.next == Some(key)) {
            frozen.next = frozen.timers.range((Bound::Excluded(key), Bound::Unbounded)).next().map(|(key, _)| *key);
        }
    }

    fn free_near(&mut self, bytes: usize, memory: &mut Memory) {
        self.near_bytes -= bytes;
        memory.free_near(bytes);
    }

    /// Drops every timer.
    pub(crate) fn clear(&mut self, memory: &mut Memory) {
        memory.free_near(self.near_bytes);
        memory.free_fresh(self.fresh_bytes);
        if self.frozen.is_some() || self.stored_from().is_some() {
            memory.add_garbage(u64::MAX);
        }
        *self = Self { reading: self.reading, epoch: self.epoch + 1, ..Self::default() };
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        !self.has_fresh() && self.frozen.is_none() && self.near.is_empty() && self.unread_from.is_none()
    }

    #[inline]
    fn has_fresh(&self) -> bool {
        !self.fresh.is_empty() || self.far.first().is_some()
    }

    /// No far timer is earlier than this.
    fn far_from(&self) -> Option<TimerKey> {
        self.far.first().into_iter().chain(self.frozen.as_ref().and_then(Frozen::far_from)).min()
    }

    /// The earliest of the sorted timers in memory.
    fn first_known(&self) -> Option<TimerKey> {
        let fresh = self.fresh.first_key_value().map(|(key, _)| *key);
        let frozen = self.frozen.as_ref().and_then(|frozen| frozen.next);
        [fresh, frozen, self.near.front().map(|(key, _)| *key)].into_iter().flatten().min()
    }

    /// No timer is earlier than this.
    pub(crate) fn first(&self) -> Option<TimerKey> {
        [self.first_known(), self.far_from(), self.unread_from].into_iter().flatten().min()
    }

    /// The earliest timer if it is due. It stays until it is [removed](Self::remove).
    /// Timers that `have_messages` are read only while there is memory for them.
    pub(crate) fn due(
        &mut self,
        series: SeriesId,
        have_messages: bool,
        context: &mut Context,
    ) -> Result<Option<TimerKey>, Wait> {
        if let Some(from) = self.unread_from
            && self.read_at().is_some_and(|moment| moment <= context.now.wall)
        {
            self.read_bytes = (self.read_bytes * 2).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
            let reads = if have_messages { &mut context.schedule_reads } else { &mut context.reads };
            reads.push_back(ReadRequest::Timers { series, from, max_bytes: self.read_bytes, epoch: self.epoch });
            self.reading = true;
        }
        let unsorted_from = self.sort_in(context);
        match self.first().filter(|key| key.due <= context.now.wall) {
            first if unsorted_from.is_some() && (first.is_none() || first == unsorted_from) => Err(Wait::Slice),
            Some(key) if Some(key) == self.unread_from => Err(Wait::Read(series)),
            first => Ok(first),
        }
    }

    /// Once a far timer comes near, they all move to the sorted ones, some in each call. Returns where those begin
    /// that are yet to move.
    #[inline]
    fn sort_in(&mut self, context: &mut Context) -> Option<TimerKey> {
        let is_near = |key: &TimerKey| ahead_of(*key) <= context.now.wall;
        for _ in 0..SORTED_AT_ONCE {
            if self.far.first().filter(is_near).is_some() {
                self.fresh.extend(self.far.pop());
            } else {
                let frozen = self.frozen.as_mut().filter(|frozen| frozen.far_from().filter(is_near).is_some())?;
                let (key, message) = frozen.copy_next()?;
                self.add(key, message, &mut context.memory);
            }
            context.steps += 2;
        }
        self.far_from().filter(is_near)
    }

    /// When the next read should begin.
    fn read_at(&self) -> Option<Timestamp> {
        let has_few_large = self.read_count == 1 && (MAX_READ_BYTES..LARGE_READ_AHEAD_BYTES).contains(&self.near_bytes);
        let runs_low = self.near.len() <= self.read_count / 2 || has_few_large;
        self.unread_from.filter(|_| !self.reading && runs_low).map(ahead_of)
    }

    /// When [`due`](Self::due) has to be asked again.
    pub(crate) fn wake_at(&self) -> Option<Timestamp> {
        let first = self.first_known().map(|key| key.due);
        [first, self.far_from().map(ahead_of), self.read_at()].into_iter().flatten().min()
    }

    /// The message of a timer that is [due](Self::due).
    pub(crate) fn message(&self, key: TimerKey) -> Option<&Message> {
        self.fresh.get(&key).map_or_else(|| self.older_message(key), Option::as_ref)
    }

    fn older_message(&self, key: TimerKey) -> Option<&Message> {
        let near = || Some(&self.near.get(self.near.binary_search_by_key(&key, |(key, _)| *key).ok()?)?.1);
        let sorted = self.frozen.as_ref().and_then(|frozen| frozen.timers.get(&key)).or_else(near);
        sorted.map_or_else(|| self.frozen.as_ref()?.far.message(key), Option::as_ref)
    }

    /// The earliest `count` of the fresh and the frozen timers from a key on, in order.
    pub(crate) fn unstored_from(&self, from: TimerKey, count: usize) -> Vec<(TimerKey, Option<&Message>)> {
        let frozen = self.frozen.as_ref().map(|frozen| (&*frozen.timers, &*frozen.far));
        let mut earliest = BTreeMap::new();
        for (sorted, far) in frozen.into_iter().chain([(&self.fresh, &self.far)]) {
            earliest.extend(sorted.range(from..).take(count).map(|(key, message)| (*key, message.as_ref())));
            earliest.extend(far.earliest(from, count).into_iter().map(|(key, message)| (*key, message.as_ref())));
        }
        earliest.into_iter().take(count).collect()
    }

    /// Takes in the answer to a read that began in `epoch`.
    pub(crate) fn loaded(&mut self, epoch: u64, mut timers: Vec<Timer>, next: Option<TimerKey>, context: &mut Context) {
        self.reading = false;
        if epoch != self.epoch {
            return;
        }
        // Far timers would sit in memory for long, in every one of many queues.
        let keep = timers.partition_point(|(key, _)| key.due.0 <= context.now.wall.0 + 2 * READ_AHEAD_MS);
        self.unread_from = timers.get(keep).map(|(key, _)| *key).or(next);
        if keep < timers.len() {
            self.read_bytes /= 4;
        }
        timers.truncate(keep);
        self.read_count = keep;
        let bytes = timers.iter().map(message_bytes).sum();
        self.near_bytes += bytes;
        context.memory.add_near(bytes);
        self.near.extend(timers);
        self.near.shrink_to_fit();
    }

    /// The read under way has failed, and may be tried again.
    pub(crate) fn give_up_read(&mut self) {
        self.reading = false;
    }

    pub(crate) fn fresh_bytes(&self) -> usize {
        self.fresh_bytes
    }

    pub(crate) fn is_reading(&self) -> bool {
        self.reading
    }

    /// Stored timers below this have fired.
    pub(crate) fn stored_from(&self) -> Option<TimerKey> {
        self.near.front().map(|(key, _)| *key).or(self.unread_from)
    }

    /// Sets the fresh timers aside for a checkpoint. They go on firing until it ends.
    pub(crate) fn freeze(&mut self) -> Box<dyn Iterator<Item = Timer> + Send> {
        if !self.has_fresh() {
            return Box::new(iter::empty());
        }
        let (timers, far) = (Arc::new(mem::take(&mut self.fresh)), Arc::new(mem::take(&mut self.far)));
        self.fresh_bytes = 0;
        let next = timers.first_key_value().map(|(key, _)| *key);
        self.frozen = Some(Frozen { timers: timers.clone(), next, far: far.clone(), copied_count: 0 });
        // Copied on the checkpoint's thread, when it first asks.
        let in_order = move || {
            let mut all = Vec::with_capacity(timers.len() + far.as_slice().len());
            all.extend(timers.iter().map(|(key, message)| (*key, message.clone())));
            all.extend(far.as_slice().iter().filter(|(_, message)| message.is_some()).cloned());
            all.sort_unstable_by_key(|(key, _)| *key);
            all
        };
        Box::new(iter::once_with(in_order).flatten())
    }

    /// The checkpoint is on disk. Returns the frozen timers, so that they can be freed outside the lock.
    pub(crate) fn checkpoint_written(&mut self, memory: &mut Memory) -> Option<Arc<dyn Send + Sync>> {
        let frozen = self.frozen.take()?;
        if let Some(next) = frozen.next.into_iter().chain(frozen.far_from()).min() {
            // Whatever lies beyond the first frozen timer has to be read again, merged with the others.
            let dropped = self.near.split_off(self.near.partition_point(|(key, _)| *key < next));
            self.free_near(dropped.iter().map(message_bytes).sum(), memory);
            self.unread_from = Some(self.unread_from.map_or(next, |from| from.min(next)));
            self.epoch += 1;
        }
        Some(Arc::new(frozen))
    }

    /// The checkpoint failed: what was frozen is fresh again.
    pub(crate) fn thaw(&mut self, memory: &mut Memory) {
        let Some(frozen) = self.frozen.take() else { return };
        let sorted = frozen.next.into_iter().flat_map(|next| frozen.timers.range(next..));
        for (key, message) in sorted.chain(frozen.uncopied().iter().map(|(key, message)| (key, message))) {
            self.add(*key, message.clone(), memory);
        }
    }
}

/// When a timer that is stored or far has to be made ready.
fn ahead_of(key: TimerKey) -> Timestamp {
    Timestamp(key.due.0.saturating_sub(READ_AHEAD_MS))
}

fn message_bytes((_, message): &Timer) -> usize {
    message.as_ref().map_or(0, Message::footprint)
}

fn footprint(message: &Option<Message>) -> usize {
    TIMER_BYTES + message.as_ref().map_or(0, Message::footprint)
}

#[cfg(test)]
mod tests;
