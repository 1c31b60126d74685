//! The `redelivered` flag: every repeat has it, and nothing has it without a reason.

use std::collections::{BTreeMap, BTreeSet};

use weirmq_core::MAX_DELIVERY_MARGIN;

use super::{Delivery, Sighting, Source};
use crate::promise::Checked;

#[derive(Default)]
pub(crate) struct Flags {
    /// Under the number of its first sending, if the broker can tell that a resend is the same message.
    delivered: BTreeSet<Delivery>,
    /// The broker notes ahead that it may deliver, so a crash can leave a flag as soon as a client has asked.
    asked: BTreeSet<Source>,
    /// Messages with lower numbers may have been delivered without anybody seeing it.
    doubtful_below: BTreeMap<Source, usize>,
    /// Messages with lower numbers may have waited for their keys in front of a delivery, and so below its mark.
    passed_below: BTreeMap<Source, usize>,
}

impl Flags {
    /// A client consumes or gets from this queue.
    pub(crate) fn ask(&mut self, source: Source) {
        self.asked.insert(source);
    }

    /// A connection has closed with output that its client has not seen.
    pub(crate) fn lose_output(&mut self, source: Source, sent_count: usize) {
        self.doubtful_below.insert(source, sent_count);
    }

    pub(super) fn crash(&mut self, sent_count: usize) {
        assert!(
            sent_count as u64 <= MAX_DELIVERY_MARGIN,
            "a history is so short that all of a queue is within the margin"
        );
        self.doubtful_below.extend(self.asked.iter().map(|source| (*source, sent_count)));
    }

    /// A clean stop takes the margin back, and keeps how far the deliveries of each queue have come.
    pub(super) fn stop(&mut self, sent_count: usize) {
        self.passed_below.extend(self.delivered.iter().map(|delivery| (delivery.source, sent_count)));
    }

    /// `identity` is the number that all its resends share. A message with an ordering key, or in a fair queue, can be
    /// passed over.
    pub(super) fn check(&mut self, sighting: &Sighting<'_>, identity: usize, has_key: bool) -> Checked {
        let delivery = sighting.delivery;
        let is_repeat = !self.delivered.insert(Delivery { number: identity, ..delivery });
        promise!(!is_repeat || sighting.redelivered, "{delivery:?} is repeated without the flag");
        let is_in =
            |ends: &BTreeMap<Source, usize>| ends.get(&delivery.source).is_some_and(|end| delivery.number < *end);
        let has_reason = is_repeat || is_in(&self.doubtful_below) || (has_key && is_in(&self.passed_below));
        promise!(!sighting.redelivered || has_reason, "{delivery:?} is flagged, and cannot have been delivered");
        Ok(())
    }
}
