//! What keeps a queue or one of its keys back for a time: a partner's Retry-After, a pause that ends by itself, and an
//! operator's limits for one key.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fairness::FAIR_LANE;
use super::{Queue, State};
use crate::agenda::Task;
use crate::context::Context;
use crate::ids::{Map, Position, after};
use crate::storage::record::{Change, StateKey};
use crate::time::{Now, Timestamp, Uptime};

/// So many keys of one queue may have overrides or holds.
#[doc(hidden)]
pub const MAX_CONTROLLED_KEYS: usize = 200_000;

/// A wait that a consumer has asked for.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub until: Timestamp,
    /// The consumer's user, and its address.
    pub user: String,
    pub peer: String,
}

impl Hold {
    /// When it ends, unless it has.
    #[inline]
    pub(super) fn ends_at(&self, now: Now) -> Option<Uptime> {
        (self.until > now.wall).then(|| now.uptime + Duration::from_millis(self.until.0 - now.wall.0))
    }
}

/// What has been set on one key of a fair queue.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyControls {
    /// In place of `x-key-rate-limit`.
    pub rate_limit: Option<u64>,
    /// In place of `x-key-max-in-flight`.
    pub max_in_flight: Option<u64>,
    pub paused: bool,
    pub hold: Option<Hold>,
}

/// What holds a whole queue back until some time.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueHolds {
    /// When its pause ends by itself.
    pub pause_ends: Option<Timestamp>,
    pub retry_after: Option<Hold>,
}

/// What waits with a message that comes back after a Retry-After.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum HoldScope {
    Message,
    Key(Arc<[u8]>),
    Queue,
}

/// What a consumer has asked for one delivery.
#[derive(Clone, Debug)]
pub(crate) struct RetryAfter {
    pub(crate) wait_ms: u64,
    pub(crate) scope: HoldScope,
    pub(crate) user: String,
    pub(crate) peer: String,
}

impl RetryAfter {
    /// The hold that begins now.
    pub(crate) fn hold(&self, now: Timestamp) -> Hold {
        Hold { until: now.after(self.wait_ms), user: self.user.clone(), peer: self.peer.clone() }
    }
}

/// Few queues have any.
#[derive(Default)]
pub(super) struct Holds {
    queue: QueueHolds,
    keys: BTreeMap<Arc<[u8]>, KeyControls>,
    /// The keys that have a hold, by its end.
    ends: BTreeSet<(Timestamp, Arc<[u8]>)>,
    /// For deliveries that are still out.
    asked: Map<Position, Box<RetryAfter>>,
}

impl Holds {
    #[inline]
    pub(super) fn of_key(&self, key: &[u8]) -> Option<&KeyControls> {
        self.keys.get(key)
    }

    /// Whether a consumer has asked the whole queue to wait.
    #[inline]
    pub(super) fn holds_queue(&self, now: Timestamp) -> bool {
        self.queue.retry_after.as_ref().is_some_and(|hold| hold.until > now)
    }

    /// The delivery ends. Returns what was asked for it.
    pub(super) fn take_asked(&mut self, position: Position) -> Option<Box<RetryAfter>> {
        self.asked.remove(&position)
    }

    fn first_end(&self) -> Option<Timestamp> {
        let retry_after = self.queue.retry_after.as_ref().map(|hold| hold.until);
        [self.queue.pause_ends, retry_after, self.ends.first().map(|(end, _)| *end)].into_iter().flatten().min()
    }
}

impl Queue {
    /// What holds all of it back until some time.
    #[doc(hidden)]
    pub fn holds(&self) -> &QueueHolds {
        static NONE: QueueHolds = QueueHolds { pause_ends: None, retry_after: None };
        self.holds.as_ref().map_or(&NONE, |holds| &holds.queue)
    }

    /// What has been set on this key.
    #[doc(hidden)]
    pub fn key_controls(&self, key: &[u8]) -> Option<&KeyControls> {
        self.holds.as_ref()?.of_key(key)
    }

    /// The keys after `last` on which something has been set, with or without messages.
    #[doc(hidden)]
    pub fn controlled_keys_after<'a>(
        &'a self,
        last: Option<&[u8]>,
    ) -> impl Iterator<Item = (&'a [u8], &'a KeyControls)> + use<'a> {
        let later = self.holds.as_ref().map(|holds| holds.keys.range::<[u8], _>(after(last)));
        later.into_iter().flatten().map(|(key, controls)| (&**key, controls))
    }

    /// How many those are.
    #[doc(hidden)]
    pub fn controlled_key_count(&self) -> usize {
        self.holds.as_ref().map_or(0, |holds| holds.keys.len())
    }

    /// How many keys a Retry-After holds, and the one whose hold ends last.
    #[doc(hidden)]
    pub fn held_keys(&self) -> Option<(usize, &[u8], &Hold)> {
        let holds = self.holds.as_ref()?;
        let (_, key) = holds.ends.last()?;
        Some((holds.ends.len(), key, holds.of_key(key)?.hold.as_ref()?))
    }

    pub(super) fn set_holds(&mut self, holds: QueueHolds, context: &mut Context) {
        self.holds.get_or_insert_default().queue = holds;
        self.follow_holds(context);
    }

    pub(crate) fn set_key_controls(&mut self, key: Arc<[u8]>, controls: KeyControls, context: &mut Context) {
        let holds = self.holds.get_or_insert_default();
        if let Some(old) = holds.keys.remove(&key).and_then(|old| old.hold) {
            holds.ends.remove(&(old.until, key.clone()));
        }
        if let Some(fairness) = &mut self.fairness {
            fairness.review_key(&key);
        }
        holds.ends.extend(controls.hold.as_ref().map(|hold| (hold.until, key.clone())));
        if controls != KeyControls::default() {
            holds.keys.insert(key, controls);
        }
        self.follow_holds(context);
    }

    /// Has the queue served, and the first hold ended in its time.
    pub(super) fn follow_holds(&mut self, context: &mut Context) {
        if let Some(end) = self.holds.as_ref().and_then(|holds| holds.first_end()) {
            context.agenda.by(end, Task::EndHolds(self.id));
        }
        self.holds.take_if(|holds| holds.first_end().is_none() && holds.keys.is_empty() && holds.asked.is_empty());
        self.serve_soon(context);
    }

    /// The change that ends a hold or a pause whose time has come. Otherwise that is put on the agenda.
    pub(crate) fn next_ending(&mut self, context: &mut Context) -> Option<Change> {
        let (holds, is_over) = (self.holds.as_ref()?, |end: Timestamp| end <= context.now.wall);
        let QueueHolds { pause_ends, retry_after } = holds.queue.clone();
        if pause_ends.is_some_and(is_over) && self.controls.paused {
            Some(Change::Controls(self.id, super::Controls { paused: false, ..self.controls.clone() }))
        } else if pause_ends.is_some_and(is_over) {
            Some(Change::Holds(self.id, QueueHolds { pause_ends: None, retry_after }))
        } else if retry_after.is_some_and(|hold| is_over(hold.until)) {
            Some(Change::Holds(self.id, QueueHolds { pause_ends, retry_after: None }))
        } else if let Some((_, key)) = holds.ends.first().filter(|(end, _)| is_over(*end)) {
            Some(Change::KeyControls(self.id, key.clone(), KeyControls { hold: None, ..holds.of_key(key)?.clone() }))
        } else {
            self.follow_holds(context);
            None
        }
    }

    /// The scope that stands for the fairness key of a delivery.
    pub(crate) fn key_scope(&self, position: Position) -> HoldScope {
        let fairness = self.fairness.as_ref().filter(|_| position.lane() == FAIR_LANE);
        let key = fairness.and_then(|fairness| fairness.key_of(position.sequence()));
        key.map_or(HoldScope::Message, |key| HoldScope::Key(key.into()))
    }

    /// Has a delivery wait if it comes back. Of two requests, the longer counts.
    pub(crate) fn ask_to_wait(&mut self, position: Position, asked: RetryAfter) {
        if self.state_of(position) != Some(State::Unacknowledged) {
            return;
        }
        let holds = self.holds.get_or_insert_default();
        if holds.asked.get(&position).is_none_or(|earlier| earlier.wait_ms <= asked.wait_ms) {
            holds.asked.insert(position, Box::new(asked));
        }
    }

    /// The changes that give it its holds.
    pub(crate) fn hold_definitions(&self) -> impl Iterator<Item = Change> {
        let keys = self.holds.iter().flat_map(|holds| &holds.keys);
        let own = (*self.holds() != QueueHolds::default()).then(|| Change::Holds(self.id, self.holds().clone()));
        own.into_iter().chain(keys.map(|(key, controls)| Change::KeyControls(self.id, key.clone(), controls.clone())))
    }

    /// Whether a checkpoint may hold anything about its keys.
    pub(crate) fn has_keys(&self) -> bool {
        self.fairness.is_some() || self.controlled_key_count() > 0
    }

    /// Takes one thing about the keys of a deleted queue out of the next checkpoint. Returns `None` if none is left.
    pub(crate) fn forget_key(&mut self, context: &mut Context) -> Option<()> {
        context.steps += 2;
        let Some((key, _)) = self.holds.as_mut().and_then(|holds| holds.keys.pop_last()) else {
            return self.fairness.as_mut()?.forget_part(context);
        };
        if self.spec.durable {
            context.changes.delete(&StateKey::KeyControls(self.id, &key));
        }
        Some(())
    }
}
