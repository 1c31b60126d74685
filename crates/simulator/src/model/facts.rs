//! What has happened to messages, and how much of it a crash may take back.

use std::collections::{BTreeMap, VecDeque};

use super::holds::HoldTarget;
use super::sent::Id;
use super::{Delivery, MessageCopy};

/// How far a copy has come. It only ever grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Held { replays: u64, is_dead: bool },
    Done,
}

#[derive(Clone, Copy)]
pub(super) enum Fact {
    Reached(MessageCopy, Stage),
    /// An id has been taken by the message with this number, no later than this.
    Accepted {
        id: Id,
        number: usize,
        by_ms: u64,
    },
    /// A delivery has come back, and the next is not before this time.
    Returned {
        delivery: Delivery,
        retry_ms: u64,
        /// Not after a Retry-After.
        spends_attempt: bool,
    },
    /// Nothing of this is delivered before then.
    Held(HoldTarget, u64),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Returns {
    pub(super) count: u64,
    pub(super) retry_ms: u64,
}

#[derive(Clone, Default)]
pub(super) struct Facts {
    pub(super) stages: BTreeMap<MessageCopy, Stage>,
    pub(super) accepted: BTreeMap<Id, BTreeMap<usize, u64>>,
    pub(super) returns: BTreeMap<Delivery, Returns>,
    pub(super) holds: BTreeMap<HoldTarget, u64>,
}

impl Facts {
    fn apply(&mut self, fact: Fact) {
        match fact {
            Fact::Reached(copy, stage) => {
                let known = self.stages.entry(copy).or_insert(stage);
                *known = stage.max(*known);
            }
            Fact::Accepted { id, number, by_ms } => {
                self.accepted.entry(id).or_default().entry(number).or_insert(by_ms);
            }
            Fact::Held(held, until_ms) => {
                let known = self.holds.entry(held).or_default();
                *known = until_ms.max(*known);
            }
            Fact::Returned { delivery, retry_ms, spends_attempt } => {
                let returns = self.returns.entry(delivery).or_default();
                *returns = Returns { count: returns.count + u64::from(spends_attempt), retry_ms };
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub(super) now: Facts,
    durable: Facts,
    /// Known to clients, and perhaps not yet to the broker.
    recent: Vec<Fact>,
    /// Each with the count of batches whose sync makes it durable.
    journaled: VecDeque<(u64, Fact)>,
}

impl Ledger {
    pub(super) fn record(&mut self, fact: Fact) {
        self.now.apply(fact);
        self.recent.push(fact);
    }

    /// The broker has said that this is on disk.
    pub(super) fn record_durable(&mut self, fact: Fact) {
        self.durable.apply(fact);
    }

    /// The broker has acted on all that is recorded, so the next batch covers it.
    pub(crate) fn journaled(&mut self, batches_taken: u64) {
        self.journaled.extend(self.recent.drain(..).map(|fact| (batches_taken + 1, fact)));
    }

    pub(crate) fn synced(&mut self, batches_synced: u64) {
        while let Some((_, fact)) = self.journaled.pop_front_if(|(batch, _)| *batch <= batches_synced) {
            self.durable.apply(fact);
        }
    }

    pub(super) fn restart(&mut self) {
        self.now = self.durable.clone();
        self.recent.clear();
        self.journaled.clear();
    }
}
