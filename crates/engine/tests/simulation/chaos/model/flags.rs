//! The `redelivered` flag: every repeat has it, and nothing has it without a reason.

use std::collections::{BTreeMap, BTreeSet};

use super::{Checked, Delivery, Sighting, Source};
use crate::{EXPECTS_FIXED_CORE, REDELIVERY_MARGIN};

#[derive(Default)]
pub(in crate::chaos) struct Flags {
    /// Under the number of its first sending, if the broker can tell that a resend is the same message.
    delivered: BTreeSet<Delivery>,
    /// The broker notes ahead that it may deliver, so a crash can leave a flag as soon as a client has asked.
    asked: BTreeSet<Source>,
    /// Messages with lower numbers may have been delivered without anybody seeing it.
    doubtful_below: BTreeMap<Source, usize>,
}

impl Flags {
    /// A client consumes or gets from this queue.
    pub(in crate::chaos) fn ask(&mut self, source: Source) {
        self.asked.insert(source);
    }

    /// A connection has closed with output that its client has not seen.
    pub(in crate::chaos) fn lose_output(&mut self, source: Source, sent_count: usize) {
        self.doubtful_below.insert(source, sent_count);
    }

    pub(super) fn crash(&mut self, sent_count: usize) {
        assert!(sent_count <= REDELIVERY_MARGIN, "a history is so short that all of a queue is within the margin");
        self.doubtful_below.extend(self.asked.iter().map(|source| (*source, sent_count)));
    }

    /// `identity` is the number that all its resends share. `was_moved` says that it has not come by a plain publish.
    pub(super) fn check(&mut self, sighting: &Sighting<'_>, identity: usize, was_moved: bool) -> Checked {
        let delivery = sighting.delivery;
        let is_repeat = !self.delivered.insert(Delivery { number: identity, ..delivery });
        let is_excused = !EXPECTS_FIXED_CORE && was_moved;
        promise!(!is_repeat || sighting.redelivered || is_excused, "{delivery:?} is repeated without the flag");
        let is_doubtful = self.doubtful_below.get(&delivery.source).is_some_and(|end| delivery.number < *end);
        let has_reason = is_repeat || is_doubtful || !EXPECTS_FIXED_CORE;
        promise!(!sighting.redelivered || has_reason, "{delivery:?} is flagged, and cannot have been delivered");
        Ok(())
    }
}
