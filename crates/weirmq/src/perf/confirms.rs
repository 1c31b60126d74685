//! A publisher's unconfirmed messages, and when each was sent.

use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct Unconfirmed {
    /// Send times from the oldest unconfirmed tag on. `None` was settled out of order.
    sent_us: VecDeque<Option<u64>>,
    /// Every tag up to this one is settled.
    floor: u64,
    count: u64,
}

impl Unconfirmed {
    pub(super) fn count(&self) -> u64 {
        self.count
    }

    pub(super) fn add(&mut self, messages: u64, now_us: u64) {
        self.sent_us.extend((0..messages).map(|_| Some(now_us)));
        self.count += messages;
    }

    /// Calls `settled` with the send time of each message that an ack or a nack covers for the first time.
    pub(super) fn settle(&mut self, tag: u64, multiple: bool, mut settled: impl FnMut(u64)) {
        let end = (tag.saturating_sub(self.floor) as usize).min(self.sent_us.len());
        let start = if multiple { 0 } else { end.saturating_sub(1) };
        for sent_us in self.sent_us.range_mut(start..end).filter_map(Option::take) {
            self.count -= 1;
            settled(sent_us);
        }
        while self.sent_us.pop_front_if(|sent_us| sent_us.is_none()).is_some() {
            self.floor += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Unconfirmed;

    #[test]
    fn each_message_is_settled_once_in_whatever_order_the_acks_come() {
        let mut unconfirmed = Unconfirmed::default();
        (1..=5).for_each(|tag| unconfirmed.add(1, tag * 10));
        let mut settled = Vec::new();
        for (tag, multiple) in [(3, false), (1, false), (1, false), (4, true), (2, true)] {
            unconfirmed.settle(tag, multiple, |sent_us| settled.push(sent_us));
        }
        assert_eq!((settled, unconfirmed.count()), (vec![30, 10, 20, 40], 1));
    }
}
