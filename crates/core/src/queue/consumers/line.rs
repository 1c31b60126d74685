//! The order in which consumers are offered messages: by priority, and in turn among equals.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use crate::ids::ConsumerId;

#[derive(Default)]
pub(super) struct Line {
    /// Those of the highest priority. It is empty only if the whole line is.
    top: VecDeque<ConsumerId>,
    top_priority: i64,
    /// None is empty.
    lower: BTreeMap<i64, VecDeque<ConsumerId>>,
    len: usize,
}

impl Line {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn first(&self) -> Option<ConsumerId> {
        self.top.front().copied()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = ConsumerId> {
        self.top.iter().chain(self.lower.values().rev().flatten()).copied()
    }

    #[inline]
    pub(super) fn push(&mut self, priority: i64, id: ConsumerId) {
        self.len += 1;
        if !self.top.is_empty() && priority < self.top_priority {
            return self.lower.entry(priority).or_default().push_back(id);
        } else if !self.top.is_empty() && priority > self.top_priority {
            self.lower.insert(self.top_priority, mem::take(&mut self.top));
        }
        self.top_priority = priority;
        self.top.push_back(id);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<ConsumerId> {
        let first = self.top.pop_front()?;
        self.len -= 1;
        self.refill_top();
        Some(first)
    }

    #[inline]
    fn refill_top(&mut self) {
        if self.top.is_empty()
            && let Some(next) = self.lower.pop_last()
        {
            (self.top_priority, self.top) = next;
        }
    }

    /// Sends the consumer behind its equals if it is the first. Returns false if it still is.
    #[inline]
    pub(super) fn rotate(&mut self, id: ConsumerId) -> bool {
        if self.top.len() > 1 && self.top.pop_front_if(|first| *first == id).is_some() {
            self.top.push_back(id);
        }
        self.first() != Some(id)
    }

    pub(super) fn retain(&mut self, stays: impl Fn(&ConsumerId) -> bool) {
        self.top.retain(&stays);
        self.lower.retain(|_, equals| {
            equals.retain(&stays);
            !equals.is_empty()
        });
        self.len = self.top.len() + self.lower.values().map(VecDeque::len).sum::<usize>();
        self.refill_top();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::ConnectionId;

    #[test]
    fn behaves_like_a_sorted_list() {
        let (mut random, mut line, mut model) = (fastrand::Rng::with_seed(1), Line::default(), Vec::new());
        for serial in 0..5000 {
            match random.u8(..10) {
                0..4 => {
                    let (priority, connection) = (random.i64(-1..3), ConnectionId(1));
                    let id = ConsumerId { serial, connection, channel: 1, index: 0 };
                    line.push(priority, id);
                    model.push((priority, id));
                }
                4..7 => assert_eq!(line.pop(), (!model.is_empty()).then(|| model.remove(0).1)),
                7 => {
                    line.retain(|id| id.serial % 7 != serial % 7);
                    model.retain(|(_, id)| id.serial % 7 != serial % 7);
                }
                _ if let Some(first) = line.first() => {
                    line.rotate(first);
                    model.rotate_left(1);
                }
                _ => {}
            }
            model.sort_by_key(|(priority, _)| -priority);
            assert!(line.iter().eq(model.iter().map(|(_, id)| *id)) && line.len() == model.len());
        }
    }
}
