//! What clients have been told and shown, and the promises that this must not break.

mod facts;
mod flags;
mod holds;
mod losses;
mod order;
mod pace;
mod sent;
mod sightings;
mod stream;
mod tenants;
mod trace;

use std::collections::{BTreeMap, BTreeSet};

use self::facts::{Fact, Ledger, Stage};
use self::flags::Flags;
use self::holds::Holds;
pub(crate) use self::holds::Scope;
use self::order::Order;
use self::pace::Pace;
pub(crate) use self::sent::{Answer, Envelope, Sent};
pub(crate) use self::sightings::Sighting;
pub(crate) use self::stream::Content;
use self::stream::Stream;
use self::tenants::Tenants;
use self::trace::Observed;
use crate::plan::{Overflow, Place, Plan};
use crate::promise::Checked;

/// A message's number, and the index of a queue that takes it.
type MessageCopy = (usize, usize);

/// A queue of the plan, or its dead-letter queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Source {
    pub(crate) queue: usize,
    pub(crate) is_dead: bool,
}

impl Source {
    pub(crate) fn name(self, plan: &Plan) -> &str {
        let queue = &plan.queues[self.queue];
        if self.is_dead { &queue.dead_name } else { &queue.name }
    }
}

/// A message in one queue, in one of its lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Delivery {
    pub(crate) number: usize,
    pub(crate) source: Source,
    pub(crate) replays: u64,
}

impl Delivery {
    fn copy(self) -> MessageCopy {
        (self.number, self.source.queue)
    }
}

/// How a delivery ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Settlement {
    Ack,
    DeadLetter,
    /// Put back by `basic.nack`.
    Requeue,
    /// Put back by `basic.reject`, or by the loss of its channel.
    Fail,
}

pub(crate) struct Model {
    pub(crate) plan: Plan,
    pub(crate) sent: Vec<Sent>,
    pub(crate) ledger: Ledger,
    pub(crate) flags: Flags,
    pub(crate) order: Order,
    pub(crate) pace: Pace,
    pub(crate) tenants: Tenants,
    pub(crate) holds: Holds,
    /// How many deliveries have followed a hold.
    pub(crate) held_back: u64,
    pub(crate) observed: Observed,
    stream: Stream,
    /// The latest time that the calendar has shown.
    pub(crate) latest_ms: u64,
    /// The sum of its steps back.
    pub(crate) stepped_back_ms: u64,
    /// The queues whose dead letters an operator has replayed.
    pub(crate) replayed: BTreeSet<usize>,
    /// By queue: dead letters with lower numbers may have been discarded.
    pub(crate) discarded_below: BTreeMap<usize, usize>,
    /// Confirmed messages that may still wait for a sync to be delivered, each with the count of batches that ends it.
    arriving: BTreeMap<usize, u64>,
    /// For each copy that a commit has acknowledged, the message that it has published with that.
    pub(crate) acknowledged_with: BTreeMap<Delivery, usize>,
    /// The numbers of the messages that clients hold.
    out: BTreeMap<Source, BTreeSet<usize>>,
    /// Ever acknowledged.
    finished: BTreeSet<MessageCopy>,
    /// The queue that each exchange has chosen for each value that it hashes.
    hashes: BTreeMap<(usize, Option<u64>), usize>,
}

impl Model {
    pub(crate) fn new(plan: Plan) -> Self {
        Self {
            plan,
            sent: Vec::new(),
            ledger: Ledger::default(),
            flags: Flags::default(),
            order: Order::default(),
            pace: Pace::default(),
            tenants: Tenants::default(),
            holds: Holds::default(),
            held_back: 0,
            observed: Observed::default(),
            stream: Stream::default(),
            latest_ms: 0,
            stepped_back_ms: 0,
            replayed: BTreeSet::new(),
            discarded_below: BTreeMap::new(),
            arriving: BTreeMap::new(),
            acknowledged_with: BTreeMap::new(),
            out: BTreeMap::new(),
            finished: BTreeSet::new(),
            hashes: BTreeMap::new(),
        }
    }

    /// Returns the message's number.
    pub(crate) fn send(&mut self, envelope: Envelope, publisher: u64, wall_ms: u64) -> usize {
        let number = self.sent.len();
        self.sent.push(Sent {
            envelope,
            publisher,
            targets: self.plan.route(envelope.to, envelope.label),
            sent_ms: wall_ms,
            original: number,
            transaction: None,
            answer: Answer::None,
            confirmed_by_ms: None,
            is_optional: false,
        });
        number
    }

    pub(crate) fn settle(&mut self, delivery: Delivery, settlement: Settlement, wall_ms: u64) {
        self.out.entry(delivery.source).or_default().remove(&delivery.number);
        let fact = match settlement {
            Settlement::Ack => {
                self.finished.insert(delivery.copy());
                self.observed.note_ack(delivery.number, delivery.source);
                Fact::Reached(delivery.copy(), Stage::Done)
            }
            Settlement::DeadLetter => {
                Fact::Reached(delivery.copy(), Stage::Held { replays: delivery.replays, is_dead: true })
            }
            Settlement::Requeue | Settlement::Fail => {
                let retry = self.plan.queues[delivery.source.queue].retry;
                let is_nack = settlement == Settlement::Requeue;
                let retry = retry.filter(|retry| if is_nack { retry.after_nack } else { retry.after_failure });
                Fact::Returned {
                    delivery,
                    retry_ms: retry.map_or(0, |retry| wall_ms + retry.min_ms),
                    spends_attempt: true,
                }
            }
        };
        self.ledger.record(fact);
    }

    /// The commit of its ack has been answered, so no crash brings it back.
    pub(crate) fn commit_ack(&mut self, delivery: Delivery) {
        self.ledger.record_durable(Fact::Reached(delivery.copy(), Stage::Done));
    }

    /// `batches` are those that hold all that the broker has journaled so far.
    pub(crate) fn confirm(&mut self, number: usize, batches: u64) {
        // A persistent message is confirmed after its sync. A transient one may stand behind others that await theirs.
        self.arriving.insert(number, if self.sent[number].envelope.is_persistent { 0 } else { batches });
        self.sent[number].answer = Answer::Confirmed;
        self.sent[number].confirmed_by_ms = Some(self.latest_ms);
    }

    /// The broker knows that so many batches are synced, and has delivered what waited for them.
    pub(crate) fn end_arrivals(&mut self, batches: u64) {
        self.arriving.retain(|_, awaited| *awaited > batches);
    }

    pub(crate) fn nack(&mut self, number: usize) -> Checked {
        let Place::Queue(queue) = self.sent[number].envelope.to else { return Err(format!("{number} is nacked")) };
        match self.plan.queues[queue].overflow {
            Some(Overflow::Reject) => self.void(number),
            Some(Overflow::RejectAndDeadLetter) => {
                self.sent[number].answer = Answer::TurnedAway;
                Ok(())
            }
            _ => Err(format!("{number} is nacked by a queue that refuses nothing")),
        }
    }

    pub(crate) fn void(&mut self, number: usize) -> Checked {
        self.sent[number].answer = Answer::Void;
        let trace = self.ledger.now.stages.range((number, 0)..(number + 1, 0)).next();
        promise!(trace.is_none(), "{number} has been delivered, and is now refused or cancelled");
        Ok(())
    }

    pub(crate) fn restart(&mut self, is_clean: bool) {
        self.end_asking(false);
        self.tenants.lose_count();
        self.ledger.restart();
        self.out.clear();
        self.arriving.clear();
        self.order = Order::default();
        if is_clean {
            self.flags.stop(self.sent.len());
        } else {
            self.flags.crash(self.sent.len());
        }
    }
}
