//! What the key index holds under a schedule id: its message's timer, and later what has become of that message.
//!
//! The value is the timer's sequence number (u64, with the kind in its top byte), the due time, the fingerprint of the
//! rule if there is one, and the routing key. Format 1 has the kind 0 and no due time, since its entries expire then.

use smallvec::SmallVec;

use super::tick::fingerprint_of;
use super::{Schedule, timer};
use crate::message::Message;
use crate::storage::{IdEntry, TimerKey};
use crate::time::Timestamp;

/// How long after its due time, or its cancellation, the fate of a message is known.
const REMEMBERED_MS: u64 = 61 * 60 * 1000;
/// Each tick writes the entry of its rule anew, so this only has to outlast an outage.
const RULE_REMEMBERED_MS: u64 = 366 * 24 * 3600 * 1000;
const KIND_SHIFT: u32 = 56;

/// Why an id names no pending message.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScheduleOutcome {
    /// It has been cancelled before.
    Cancelled,
    /// Its message has been routed, or is about to be.
    Released,
    /// It was never used, or too long ago.
    Unknown,
}

impl ScheduleOutcome {
    /// Its name in `x-schedule-outcome`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cancelled => "cancelled",
            Self::Released => "released",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Format1,
    Once,
    /// With the fingerprint of the rule.
    Repeats(u64),
    Cancelled,
    Released,
}

#[derive(Clone, Copy)]
pub(crate) struct ScheduleEntry<'a> {
    pub(crate) timer: TimerKey,
    /// The one that the id belongs to.
    pub(crate) routing_key: &'a [u8],
    kind: Kind,
    expires: Timestamp,
}

impl<'a> ScheduleEntry<'a> {
    /// For a message that is held from now on, in place of an `earlier` one.
    pub(crate) fn pending(timer: TimerKey, held: &'a Message, earlier: Option<Self>) -> IdEntry {
        let (kind, remembered_ms) = match fingerprint_of(held) {
            Some(fingerprint) => (Kind::Repeats(fingerprint), RULE_REMEMBERED_MS),
            None => (Kind::Once, REMEMBERED_MS),
        };
        Self { timer, routing_key: held.routing_key(), kind, expires: timer.due.after(remembered_ms) }.encode(earlier)
    }

    pub(crate) fn cancelled(now: Timestamp, earlier: Option<Self>) -> IdEntry {
        Self::ended(Kind::Cancelled, now).encode(earlier)
    }

    /// For a message that leaves at another time than its entry says, or of which somebody has heard "too late".
    pub(crate) fn released(now: Timestamp, earlier: Option<Self>) -> IdEntry {
        Self::ended(Kind::Released, now).encode(earlier)
    }

    fn ended(kind: Kind, now: Timestamp) -> Self {
        Self { timer: TimerKey::default(), routing_key: &[], kind, expires: now.after(REMEMBERED_MS) }
    }

    fn encode(self, earlier: Option<Self>) -> IdEntry {
        let (kind, fingerprint) = match self.kind {
            Kind::Format1 | Kind::Once => (1, None),
            Kind::Repeats(fingerprint) => (2, Some(fingerprint)),
            Kind::Cancelled => (3, None),
            Kind::Released => (4, None),
        };
        let mut value = SmallVec::new();
        for word in [kind << KIND_SHIFT | self.timer.sequence, self.timer.due.0].into_iter().chain(fingerprint) {
            value.extend_from_slice(&word.to_le_bytes());
        }
        value.extend_from_slice(self.routing_key);
        // An entry that has expired may uncover the one before it. That of a rule that has ended says nothing wrong.
        let covered = earlier.filter(|earlier| earlier.fingerprint().is_none());
        IdEntry { value, expires: covered.map_or(self.expires, |earlier| earlier.expires.max(self.expires)) }
    }

    pub(crate) fn decode(entry: &'a IdEntry) -> Option<Self> {
        let mut rest = &entry.value[..];
        let mut word = || Some(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?));
        let first = word()?;
        let due = if first >> KIND_SHIFT == 0 { entry.expires } else { Timestamp(word()?) };
        let kind = match first >> KIND_SHIFT {
            0 => Kind::Format1,
            1 => Kind::Once,
            2 => Kind::Repeats(word()?),
            3 => Kind::Cancelled,
            _ => Kind::Released,
        };
        Some(Self { timer: timer(due, first % (1 << KIND_SHIFT)), routing_key: rest, kind, expires: entry.expires })
    }

    /// That of its rule, if it repeats.
    pub(crate) fn fingerprint(&self) -> Option<u64> {
        if let Kind::Repeats(fingerprint) = self.kind { Some(fingerprint) } else { None }
    }

    /// Why it cannot be cancelled, if so. `is_held` says whether the schedule has its timer.
    pub(crate) fn outcome(&self, is_held: bool, schedule: &Schedule, now: Timestamp) -> Option<ScheduleOutcome> {
        Some(match self.kind {
            Kind::Cancelled => ScheduleOutcome::Cancelled,
            Kind::Released => ScheduleOutcome::Released,
            Kind::Repeats(_) if is_held => return None,
            _ if is_held && self.timer.due > now => return None,
            Kind::Format1 => ScheduleOutcome::Cancelled,
            _ if !is_held && schedule.has_purged(self.timer) => ScheduleOutcome::Cancelled,
            Kind::Once => ScheduleOutcome::Released,
            Kind::Repeats(_) => ScheduleOutcome::Unknown,
        })
    }
}

/// What a schedule id stands for at one moment.
#[derive(Clone, Copy)]
pub(crate) struct IdState<'a> {
    pub(crate) entry: Option<ScheduleEntry<'a>>,
    /// `None` while its message can be cancelled or replaced.
    pub(crate) outcome: Option<ScheduleOutcome>,
    /// Whether the schedule has the timer of its entry.
    is_held: bool,
    schedule: &'a Schedule,
}

impl<'a> IdState<'a> {
    pub(crate) fn new(
        stored: Option<&'a IdEntry>,
        is_held: impl FnOnce(TimerKey) -> bool,
        schedule: &'a Schedule,
        now: Timestamp,
    ) -> Self {
        let Some(entry) = stored.and_then(ScheduleEntry::decode) else {
            return Self { entry: None, outcome: Some(ScheduleOutcome::Unknown), is_held: false, schedule };
        };
        let is_held = !matches!(entry.kind, Kind::Cancelled | Kind::Released) && is_held(entry.timer);
        Self { entry: Some(entry), outcome: entry.outcome(is_held, schedule, now), is_held, schedule }
    }

    pub(crate) fn pending(&self) -> Option<ScheduleEntry<'a>> {
        self.entry.filter(|_| self.outcome.is_none())
    }

    /// What to write so that "too late" stays true when the clock steps back.
    pub(crate) fn too_late(&self, now: Timestamp) -> Option<IdEntry> {
        match self.entry {
            Some(_) => (self.is_held && self.outcome.is_some()).then(|| ScheduleEntry::released(now, self.entry)),
            None => self.schedule.is_behind(now).then(|| IdEntry::erased(now)),
        }
    }
}
