//! A value over time. It is stored only when it changes, so what is idle takes next to no room.

use std::collections::VecDeque;

use weirmq_core::Uptime;

pub(super) struct Trail<T>(VecDeque<(Uptime, T)>);

impl<T> Default for Trail<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Copy + Default + PartialEq> Trail<T> {
    /// Notes the value at `now`, and forgets what is not needed to answer for `horizon` or later.
    pub(super) fn push(&mut self, now: Uptime, value: T, horizon: Uptime) {
        if value != self.at(now) {
            if self.0.len() == self.0.capacity() {
                self.0.reserve_exact(1 + self.0.len() / 4);
            }
            self.0.push_back((now, value));
        }
        while self.0.get(1).is_some_and(|(since, _)| *since <= horizon) {
            self.0.pop_front();
        }
        if self.0.len() == 1 {
            self.0.shrink_to_fit();
        }
    }

    /// The default, before the first value.
    pub(super) fn at(&self, moment: Uptime) -> T {
        let later = self.0.partition_point(|(since, _)| *since <= moment);
        later.checked_sub(1).map(|index| self.0[index].1).unwrap_or_default()
    }
}
