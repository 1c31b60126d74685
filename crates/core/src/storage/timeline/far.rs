//! Scheduled messages that are far from due, in the order of their arrival.
//!
//! A place in a sorted map costs several misses of the processor's cache. Most of these messages leave memory with a
//! checkpoint long before they are due, and its thread sorts them all at once for less.

use crate::message::Message;
use crate::storage::{Timer, TimerKey};

#[derive(Default)]
pub(super) struct FarTimers {
    /// By ascending sequence number. One that has been cancelled keeps its place, without its message.
    timers: Vec<Timer>,
    /// None of them is earlier.
    first: Option<TimerKey>,
}

impl FarTimers {
    pub(super) fn accepts(&self, key: TimerKey) -> bool {
        self.timers.last().is_none_or(|(last, _)| last.sequence < key.sequence)
    }

    /// The key must be one that it [accepts](Self::accepts).
    pub(super) fn push(&mut self, key: TimerKey, message: Message) {
        self.first = Some(self.first.map_or(key, |first| first.min(key)));
        self.timers.push((key, Some(message)));
    }

    pub(super) fn pop(&mut self) -> Option<Timer> {
        let last = self.timers.pop();
        if self.timers.is_empty() {
            *self = Self::default();
        }
        last
    }

    #[inline]
    pub(super) fn first(&self) -> Option<TimerKey> {
        self.first
    }

    pub(super) fn as_slice(&self) -> &[Timer] {
        &self.timers
    }

    pub(super) fn message(&self, key: TimerKey) -> Option<&Message> {
        self.timers[self.place_of(key)?].1.as_ref()
    }

    pub(super) fn take_message(&mut self, key: TimerKey) -> Option<Message> {
        let place = self.place_of(key)?;
        self.timers[place].1.take()
    }

    fn place_of(&self, key: TimerKey) -> Option<usize> {
        let place = self.timers.binary_search_by_key(&key.sequence, |(own, _)| own.sequence).ok()?;
        (self.timers[place].0 == key).then_some(place)
    }

    /// The earliest `count` from a key on, in order.
    pub(super) fn earliest(&self, from: TimerKey, count: usize) -> Vec<&Timer> {
        let mut earliest: Vec<&Timer> = self.timers.iter().filter(|(key, _)| *key >= from).collect();
        if earliest.len() > count {
            earliest.select_nth_unstable_by_key(count, |(key, _)| *key);
            earliest.truncate(count);
        }
        earliest.sort_unstable_by_key(|(key, _)| *key);
        earliest
    }
}
