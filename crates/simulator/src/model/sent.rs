//! A message as its publisher knows it.

use std::collections::BTreeSet;

use crate::plan::{Deduplication, FairBy, OrderBy, Place, Plan, Routing};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    None,
    Confirmed,
    /// Nacked by a queue that makes a dead letter of it.
    TurnedAway,
    /// Nacked, rolled back, cancelled or replaced.
    Void,
}

/// What is the same when a message is sent again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Envelope {
    /// A queue is reached through the default exchange.
    pub(crate) to: Place,
    pub(crate) label: u8,
    pub(crate) padding_bytes: u16,
    pub(crate) is_persistent: bool,
    pub(crate) delay_ms: Option<u64>,
    pub(crate) ttl_ms: Option<u64>,
    pub(crate) priority: Option<u8>,
    pub(crate) key: Option<u8>,
    pub(crate) header_id: Option<u64>,
    pub(crate) message_id: Option<u64>,
    /// Whether it also goes to the stream, by `CC`.
    pub(crate) is_copied: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Sent {
    pub(crate) envelope: Envelope,
    pub(crate) publisher: u64,
    pub(crate) targets: BTreeSet<usize>,
    pub(crate) sent_ms: u64,
    /// The number that it had when it was first sent.
    pub(crate) original: usize,
    /// The messages of one transaction share a number.
    pub(crate) transaction: Option<usize>,
    pub(crate) answer: Answer,
    /// The latest time that the calendar had shown when it was confirmed.
    pub(crate) confirmed_by_ms: Option<u64>,
    /// A cancellation or a replacement may have been in time.
    pub(crate) is_optional: bool,
}

/// An id at a queue or an exchange that deduplicates.
pub(super) type Id = (Place, u64);

impl Sent {
    /// It enters its queues no earlier than this.
    pub(crate) fn due_ms(&self) -> u64 {
        self.sent_ms + self.envelope.delay_ms.unwrap_or(0)
    }

    /// The earliest and the latest time at which it can have come to a place on its route.
    pub(super) fn arrival_ms(&self, place: Place) -> (u64, u64) {
        match (place, self.envelope.delay_ms) {
            (Place::Queue(_), Some(_)) => (self.due_ms(), u64::MAX),
            _ => (self.sent_ms, self.confirmed_by_ms.unwrap_or(u64::MAX)),
        }
    }

    /// Its id at this place, if it has one there.
    pub(super) fn id_at(&self, place: Place, plan: &Plan) -> Option<(Id, Deduplication)> {
        let deduplication = match place {
            Place::Queue(index) => plan.queues[index].deduplication?,
            Place::Exchange(index) => plan.exchanges[index].deduplication?,
        };
        let id = if deduplication.by_message_id { self.envelope.message_id? } else { self.envelope.header_id? };
        Some(((place, id), deduplication))
    }

    pub(super) fn exchange(&self) -> Option<Place> {
        Some(self.envelope.to).filter(|place| matches!(place, Place::Exchange(_)))
    }

    /// The ids that it has to pass on its way into this queue.
    pub(super) fn ids(&self, queue: usize, plan: &Plan) -> impl Iterator<Item = (Id, Deduplication)> {
        self.exchange().into_iter().chain([Place::Queue(queue)]).filter_map(move |place| self.id_at(place, plan))
    }

    /// Its exchange and what that hashes, if it does. Messages that agree in these go to the same queue.
    pub(super) fn hashed(&self, plan: &Plan) -> Option<(usize, Option<u64>)> {
        let Place::Exchange(index) = self.envelope.to else { return None };
        match plan.exchanges[index].routing {
            Routing::HashOfLabel => Some((index, Some(self.envelope.label.into()))),
            Routing::HashOfMessageId => Some((index, self.envelope.message_id)),
            _ => None,
        }
    }

    /// Its fairness key. Zero stands for none.
    pub(crate) fn tenant(&self, fair_by: Option<FairBy>) -> Option<u8> {
        Some(if fair_by? == FairBy::Label { self.envelope.label } else { self.envelope.key.unwrap_or(0) })
    }

    pub(super) fn ordering_key(&self, order_by: Option<OrderBy>) -> Option<u8> {
        match (order_by?, self.envelope.to) {
            (OrderBy::Header, _) => self.envelope.key,
            (OrderBy::RoutingKey, Place::Exchange(_)) => Some(self.envelope.label),
            (OrderBy::RoutingKey, Place::Queue(_)) => Some(u8::MAX),
        }
    }
}
