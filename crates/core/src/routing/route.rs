//! The plan for one message: all that sending it will do. Applying a route cannot fail.

use smallvec::SmallVec;

use super::Destination;
use crate::ids::{ConnectionId, ExchangeId, QueueId};
use crate::message::Message;
use crate::options::ID_COST;
use crate::queue::Admission;
use crate::schedule::ScheduleOutcome;
use crate::storage::{IdEntry, Key, TimerKey};

/// What routing comes to, unless it refuses the message.
pub(crate) enum Plan {
    Route(Route),
    Needs(Needs),
}

/// All the ids that have to come from the disk before there is a route.
#[derive(Default)]
pub(crate) struct Needs {
    /// Those that nobody has asked for.
    pub(crate) keys: Vec<Key>,
    /// The last of the lookups that are under way for the others.
    pub(crate) lookup: Option<u64>,
}

impl Needs {
    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.lookup.is_none()
    }

    pub(crate) fn add(&mut self, mut more: Self) {
        self.keys.append(&mut more.keys);
        self.lookup = self.lookup.max(more.lookup);
    }
}

/// What sending a message will do. It holds until the broker changes.
#[derive(Default)]
pub(crate) struct Route {
    /// Those that take it, each once.
    pub(crate) queues: SmallVec<[QueueId; 2]>,
    pub(crate) extras: Option<Box<Extras>>,
    /// Whether a crash could make it arrive again as a new message, so that consumers have to wait for the sync.
    pub(crate) awaits_sync: bool,
}

/// What most messages have no need of.
#[derive(Default)]
pub(crate) struct Extras {
    /// What the queues take instead, because headers were spent.
    pub(crate) message: Option<Message>,
    /// The queues that have no room for it.
    pub(crate) full: Vec<(QueueId, Admission)>,
    /// Whether it is a request to cancel, and no message.
    pub(crate) is_cancellation: bool,
    /// Why that request has found nothing to cancel.
    pub(crate) missed: Option<ScheduleOutcome>,
    /// The pending messages that it cancels or replaces.
    pub(crate) cancels: Vec<(ExchangeId, TimerKey)>,
    /// The exchanges that keep it until it is due.
    pub(crate) holds: Vec<(ExchangeId, TimerKey, Message)>,
    /// What is written to the key index, in order.
    pub(crate) keys: Vec<(Key, IdEntry)>,
    /// Who has seen it before.
    pub(crate) duplicates: Vec<Destination>,
    /// The channels for which it is a direct reply.
    pub(crate) requesters: Vec<(ConnectionId, u16)>,
    /// Whether a queue was left out by the rule against dead-letter cycles.
    pub(crate) is_cycle: bool,
}

impl Route {
    /// For what only changes a schedule.
    pub(crate) fn with_extras(extras: Extras) -> Self {
        Self { extras: Some(Box::new(extras)), ..Self::default() }
    }

    /// Straight into a queue, which is known to have room.
    #[inline(always)]
    pub(crate) fn to_queue(queue: QueueId, awaits_sync: bool) -> Self {
        Self { queues: SmallVec::from_buf_and_len([queue; 2], 1), extras: None, awaits_sync }
    }

    pub(super) fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// Whether anything takes the message, has no room for it, or has taken it before.
    #[inline(always)]
    pub(crate) fn leads_somewhere(&self) -> bool {
        !self.queues.is_empty() || self.extras.as_ref().is_some_and(|extras| extras.lead_somewhere())
    }

    /// The queues that have no room.
    #[inline]
    pub(crate) fn full(&self) -> &[(QueueId, Admission)] {
        self.extras.as_ref().map_or(&[], |extras| &extras.full)
    }

    /// How many queues it reaches, the full ones included.
    #[inline]
    pub(crate) fn queue_count(&self) -> u64 {
        (self.queues.len() + self.full().len()) as u64
    }

    #[inline]
    pub(crate) fn is_cancellation(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.is_cancellation)
    }

    /// If it is a cancellation that has found nothing, why.
    #[inline]
    pub(crate) fn missed(&self) -> Option<ScheduleOutcome> {
        self.extras.as_ref()?.missed
    }

    pub(crate) fn is_cycle(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.is_cycle)
    }

    #[inline]
    pub(crate) fn is_direct_reply(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| !extras.requesters.is_empty())
    }

    /// What applying it counts against the limit of a transaction.
    pub(crate) fn cost(&self) -> u64 {
        let ids = self.extras.as_ref().map_or(0, |extras| {
            extras.cancels.len() + extras.holds.len() + extras.keys.len() + extras.duplicates.len()
        });
        self.queue_count().max(1) + ID_COST * ids as u64
    }
}

impl Extras {
    fn lead_somewhere(&self) -> bool {
        if self.is_cancellation {
            return !self.cancels.is_empty();
        }
        self.full.len() + self.holds.len() + self.duplicates.len() + self.requesters.len() > 0
    }

    /// Whether the publisher's answer rests on the journal. That to a duplicate or a cancellation rests on earlier
    /// records, which may not be synced yet.
    pub(crate) fn rest_on_journal(&self) -> bool {
        self.is_cancellation || self.cancels.len() + self.holds.len() + self.keys.len() + self.duplicates.len() > 0
    }
}
