//! Which messages may run now: all without a key, and the oldest of each key.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

pub(super) struct Item<T> {
    pub(super) key: Option<u64>,
    pub(super) message: T,
}

pub(super) struct Lanes<T> {
    ready: VecDeque<Item<T>>,
    /// For each key that has a message ready, running or waiting to retry: the messages behind that one.
    behind: HashMap<u64, VecDeque<Item<T>>>,
}

impl<T> Default for Lanes<T> {
    fn default() -> Self {
        Self { ready: VecDeque::new(), behind: HashMap::new() }
    }
}

impl<T> Lanes<T> {
    pub(super) fn push(&mut self, item: Item<T>) {
        match item.key.map(|key| self.behind.entry(key)) {
            Some(Entry::Occupied(lane)) => lane.into_mut().push_back(item),
            Some(Entry::Vacant(lane)) => {
                lane.insert(VecDeque::new());
                self.ready.push_back(item);
            }
            None => self.ready.push_back(item),
        }
    }

    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    /// Their keys stay busy until they are released.
    pub(super) fn take(&mut self, most: usize) -> Vec<Item<T>> {
        self.ready.drain(..most.min(self.ready.len())).collect()
    }

    /// Puts back a message that was taken and still holds its key.
    pub(super) fn resume(&mut self, item: Item<T>) {
        self.ready.push_front(item);
    }

    /// The key's next message has waited longer than any that is ready, so it goes first.
    pub(super) fn release(&mut self, key: Option<u64>) {
        if let Some(Entry::Occupied(mut lane)) = key.map(|key| self.behind.entry(key)) {
            match lane.get_mut().pop_front() {
                Some(next) => self.ready.push_front(next),
                None => drop(lane.remove()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(lanes: &mut Lanes<&'static str>) -> Vec<&'static str> {
        lanes.take(usize::MAX).into_iter().map(|item| item.message).collect()
    }

    #[test]
    fn a_busy_key_holds_back_only_its_own_messages() {
        let mut lanes = Lanes::default();
        for (key, message) in [(Some(1), "a1"), (Some(1), "a2"), (Some(2), "b1"), (None, "x"), (None, "y")] {
            lanes.push(Item { key, message });
        }
        assert_eq!(take_all(&mut lanes), ["a1", "b1", "x", "y"]);
        lanes.release(Some(2));
        lanes.resume(Item { key: Some(1), message: "a1" });
        assert_eq!(take_all(&mut lanes), ["a1"]);
        lanes.release(Some(1));
        assert_eq!(take_all(&mut lanes), ["a2"]);
        lanes.release(Some(1));
        assert!(lanes.behind.is_empty());
    }
}
