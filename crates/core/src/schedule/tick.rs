//! A held message that repeats, and the ticks that are made of it.

use weirmq_wire::{TableBuf, Value};

use super::headers::{RULE_HEADERS, SCHEDULE_DUE, SCHEDULE_MISSED};
use super::rule::Elapsed;
use super::{Rule, ScheduleHeaders};
use crate::message::{Message, Parts, note, without};
use crate::time::Timestamp;

/// What it takes to read a rule and to copy a small message.
pub(crate) const RULE_STEPS: u64 = 24;

/// One firing of a rule.
pub(crate) struct Tick {
    pub(crate) message: Message,
    /// When the rule fires again, unless it has ended.
    pub(crate) next: Option<Timestamp>,
}

/// The [fingerprint](Rule::fingerprint) of a held message's rule, if it repeats.
#[inline]
pub(super) fn fingerprint_of(held: &Message) -> Option<u64> {
    held.notes().get(note::REPEATS)?.as_integer().map(i64::cast_unsigned)
}

impl Rule {
    /// The rule of a held message, if it repeats. Its headers alone do not say so: another exchange may have passed
    /// them on.
    #[inline]
    pub fn of(held: &Message) -> Option<Self> {
        fingerprint_of(held)?;
        ScheduleHeaders::of(held.headers()).rule().ok()?
    }

    /// The message as an exchange holds it.
    pub(crate) fn mark(&self, message: &Message) -> Message {
        let notes = without(message.notes(), &[note::REPEATS]);
        let notes = notes.with(note::REPEATS, Value::I64(self.fingerprint().cast_signed()));
        Parts { notes: notes.as_table(), ..message.parts() }.assemble()
    }

    /// One tick for all that have fallen due, from the one at `due` on.
    pub(crate) fn fire(&self, held: &Message, due: Timestamp, now: Timestamp, steps: &mut u64) -> Tick {
        let Elapsed { count, latest } = self.elapsed(due, now, steps);
        *steps += RULE_STEPS + held.as_stored().len() as u64 / 1024;
        Tick { message: tick_of(held, latest, count), next: self.after(latest) }
    }
}

/// What consumers get for `count` ticks, of which the last was `due`.
pub(crate) fn tick_of(held: &Message, due: Timestamp, count: u64) -> Message {
    let is_kept =
        |name: &[u8]| !RULE_HEADERS.iter().chain(&[SCHEDULE_DUE, SCHEDULE_MISSED]).any(|own| own.as_bytes() == name);
    let mut headers: TableBuf = held.headers().iter().filter(|(name, _)| is_kept(name)).collect();
    headers.push(SCHEDULE_DUE, Value::I64(due.0.cast_signed()));
    if count > 1 {
        headers.push(SCHEDULE_MISSED, Value::I64(count.cast_signed()));
    }
    let notes = without(held.notes(), &[note::REPEATS]);
    let mut parts = Parts { notes: notes.as_table(), ..held.parts() };
    parts.properties.headers = Some(headers.as_table());
    parts.assemble()
}
