//! Fair queues: the keys that have waiting messages are served in turn, each in its own order and under its own limits.
//!
//! The messages stay in one lane, in the order of their arrival. Each key has a line of their positions.

mod index;
mod key;
mod learning;
mod page;
mod status;
mod turns;

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

pub(crate) use self::index::IndexPart;
use self::index::{KeyIndex, Name};
pub(super) use self::key::KeyLimits;
use self::key::{Key, KeyState};
use self::learning::Stage;
pub use self::status::KeyStatus;
use super::{KeySource, Lane, State};
use crate::context::Context;
use crate::ids::QueueId;
use crate::storage::{BatchIndex, Entry};
use crate::time::Uptime;

/// The priority of the lane that is served fairly.
pub(super) const FAIR_LANE: u8 = 0;
/// With more messages than this ready again, or gone from the middle of their lines, the lines are made anew.
const MAX_OUT_OF_LINE: u64 = 500_000;
/// What a message counts towards the next storing of the index, beside its body.
const MESSAGE_COST_BYTES: u64 = 1024;
/// So many keys keep their room when the queue is empty.
const IDLE_SLOTS: usize = 16 << 10;

/// The number of a key, for as long as it has messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Slot(u32);

impl Slot {
    #[inline]
    fn index(self) -> usize {
        self.0 as usize
    }
}

pub(super) struct Fairness {
    queue: QueueId,
    /// `None` in a recovery, and while it only clears its index away.
    source: Option<KeySource>,
    fingerprint: u64,
    limits: KeyLimits,
    index: KeyIndex,
    /// By slot.
    keys: Vec<Key>,
    /// The messages that are ready again. They are in no line.
    returned: BTreeSet<(Slot, u64)>,
    /// How many members of lines have left the queue.
    stale: u64,
    /// The keys in the order of their turns.
    round: VecDeque<Slot>,
    /// Those that wait for their rate or a hold, by when that ends.
    sleeping: BTreeSet<(Uptime, Slot)>,
    /// Those that have no message, by when their rate lets them go.
    cooling: BTreeSet<(Uptime, Slot)>,
    /// Those whose next message waits for its sync.
    arriving: BTreeSet<(BatchIndex, Slot)>,
    /// How many keys are paused or at their cap.
    blocked: usize,
    /// How often the ordering has kept a message back since the last turn, and since anything has changed.
    passed_over: u32,
    refused: usize,
    stage: Stage,
    /// The messages below this are counted in their keys.
    known_below: u64,
    /// Until it has caught up, it delivers nothing before this time, nor before it knows these messages.
    learns_until: Uptime,
    out_below: u64,
    /// What has been indexed since the index was last stored.
    unstored_bytes: u64,
    /// The next key that has to hear of new limits.
    reviewing: Option<usize>,
    /// When the broker started, if that was with this queue. Any key may have used its allowance just before.
    started: Option<Uptime>,
    /// The key with the most messages, as of when each last changed.
    largest: Slot,
}

impl Fairness {
    pub(super) fn new(queue: QueueId) -> Self {
        Self {
            queue,
            source: None,
            fingerprint: 0,
            limits: KeyLimits::default(),
            index: KeyIndex::new(queue),
            keys: Vec::new(),
            returned: BTreeSet::new(),
            stale: 0,
            round: VecDeque::new(),
            sleeping: BTreeSet::new(),
            cooling: BTreeSet::new(),
            arriving: BTreeSet::new(),
            blocked: 0,
            passed_over: 0,
            refused: 0,
            stage: Stage::Starting,
            known_below: 0,
            learns_until: Uptime(0),
            out_below: 0,
            unstored_bytes: 0,
            reviewing: None,
            started: None,
            largest: Slot(0),
        }
    }

    /// Whether it decides what is delivered.
    #[inline]
    pub(super) fn is_active(&self) -> bool {
        self.source.is_some()
    }

    pub(super) fn set_limits(&mut self, limits: KeyLimits) {
        if std::mem::replace(&mut self.limits, limits) != limits {
            self.reviewing = Some(0);
        }
    }

    pub(super) fn note_start(&mut self, now: Uptime) {
        self.started = Some(now);
    }

    pub(super) fn replay(&mut self, part: &IndexPart, context: &mut Context) {
        self.index.replay(part, context);
    }

    /// See [`KeyIndex::forget_part`].
    pub(super) fn forget_part(&mut self, context: &mut Context) -> Option<()> {
        self.keys.pop();
        self.index.forget_part(context)
    }

    /// A message has entered the lane. Unless those before it are known, it is learnt in its turn.
    #[inline]
    pub(super) fn arrived(&mut self, sequence: u64, entry: Entry<'_>, context: &mut Context) {
        if self.stage == Stage::Current
            && let Some(slot) = self.learn(sequence, entry, context)
        {
            self.count(sequence, slot, State::Ready, true);
        }
    }

    /// Gives a message its slot.
    #[inline]
    fn learn(&mut self, sequence: u64, Entry { enqueued, message }: Entry<'_>, context: &mut Context) -> Option<Slot> {
        let slot = self.index.assign(&self.source.as_ref()?.fairness_key(message), context);
        self.index.add(sequence, slot, enqueued, self.fingerprint);
        if self.keys.len() <= slot.index() {
            self.keys.resize_with(slot.index() + 1, Key::default);
        }
        context.steps += 1 + message.encoded_properties().len() as u64 / 128;
        self.unstored_bytes += MESSAGE_COST_BYTES + message.body().len() as u64;
        self.known_below = sequence + 1;
        Some(slot)
    }

    /// Counts a message in its key. `is_next` says that it is ready and not passed over.
    #[inline]
    fn count(&mut self, sequence: u64, slot: Slot, state: State, is_next: bool) {
        let key = &mut self.keys[slot.index()];
        *key.count_of(state) += 1;
        if is_next {
            key.line.insert(sequence);
            if key.state == KeyState::Idle {
                self.enter_round(slot);
            }
        }
        self.compare_size(slot);
    }

    #[inline]
    fn compare_size(&mut self, slot: Slot) {
        if self.keys.get(self.largest.index()).is_none_or(|largest| largest.len() < self.keys[slot.index()].len()) {
            self.largest = slot;
        }
    }

    #[inline]
    fn known_slot(&self, sequence: u64) -> Option<Slot> {
        if sequence < self.known_below { self.index.slot_of(sequence) } else { None }
    }

    /// A message goes from one state to another, or is about to leave the lane.
    #[inline]
    pub(super) fn changed(
        &mut self,
        sequence: u64,
        from: State,
        to: Option<State>,
        lane: &Lane,
        context: &mut Context,
    ) {
        let Some(slot) = self.known_slot(sequence) else { return };
        context.steps += 1;
        self.refused = 0;
        *self.keys[slot.index()].count_of(from) -= 1;
        if from == State::Ready {
            self.take_out_of_line(sequence, slot);
        }
        match to {
            Some(state) => *self.keys[slot.index()].count_of(state) += 1,
            None => self.index.remove(sequence, lane, context),
        }
        if to == Some(State::Ready) {
            self.put_before_line(sequence, slot);
        }
        let key_state = self.keys[slot.index()].state;
        if key_state == KeyState::Blocked && from == State::Unacknowledged {
            self.enter_round(slot);
        }
        self.vacate_if_unused(slot, context);
        if self.returned.len() as u64 > MAX_OUT_OF_LINE || self.stale > MAX_OUT_OF_LINE + lane.waiting() {
            self.start_afresh(context);
        }
    }

    /// A message that was passed over for its ordering key is ready again.
    pub(super) fn recalled(&mut self, sequence: u64) {
        if let Some(slot) = self.known_slot(sequence) {
            self.put_before_line(sequence, slot);
        }
    }

    fn put_before_line(&mut self, sequence: u64, slot: Slot) {
        self.returned.insert((slot, sequence));
        if matches!(self.keys[slot.index()].state, KeyState::Idle | KeyState::Arriving(_)) {
            self.enter_round(slot);
        }
    }

    #[inline]
    fn take_out_of_line(&mut self, sequence: u64, slot: Slot) {
        let line = &mut self.keys[slot.index()].line;
        if !self.returned.is_empty() && self.returned.remove(&(slot, sequence)) {
            return;
        }
        match line.first() {
            Some(first) if first == sequence => _ = line.pop(),
            Some(first) if first < sequence => self.stale += 1,
            _ => {}
        }
    }

    /// A key without messages gives up its slot, once its rate has nothing to remember.
    #[inline]
    fn vacate_if_unused(&mut self, slot: Slot, context: &mut Context) {
        let key = &mut self.keys[slot.index()];
        if key.len() > 0 || !self.stage.has_swept() || self.index.name(slot).is_none() {
            return;
        }
        self.stale = self.stale.saturating_sub(std::mem::take(&mut key.line).len());
        let opens_at = key.pace.opens_at();
        if key.state != KeyState::InRound {
            self.set_key_state(slot, KeyState::Idle);
        }
        if opens_at <= context.now.uptime {
            self.keys[slot.index()].pace = Default::default();
            self.index.vacate(slot, context);
        } else {
            self.cooling.insert((opens_at, slot));
            self.plan_waking(context);
        }
    }

    /// The name of a message's key, unless it shares a slot or is not known yet.
    pub(super) fn key_of(&self, sequence: u64) -> Option<&[u8]> {
        match self.index.name(self.known_slot(sequence)?)? {
            Name::Own(key) => Some(key),
            Name::Shared(_) => None,
        }
    }
}
