//! The settings of one queue or exchange as the broker is given them, and those that both can have.

use std::ops::Range;

use fastrand::Rng;
use weirmq_core::settings::{Combine, Kind, SETTINGS, Setting, Subject};
use weirmq_wire::{TableBuf, Value};

/// The default window of deduplication. No history lasts until a window this long ends.
const LONG_WINDOW_MS: u64 = 600_000;

/// A number from the range, one time in so many.
pub(crate) fn sometimes(random: &mut Rng, one_in: u8, range: Range<u64>) -> Option<u64> {
    (random.u8(..one_in) == 0).then(|| random.u64(range))
}

/// True one time in so many.
pub fn one_in(random: &mut Rng, count: u8) -> bool {
    random.u8(..count) == 0
}

#[derive(Clone, Debug)]
pub(crate) struct Given {
    subject: Subject,
    prefers_policy: bool,
    pub(super) arguments: TableBuf,
    pub(super) policy: TableBuf,
}

impl Given {
    pub(super) fn new(subject: Subject, prefers_policy: bool) -> Self {
        Self { subject, prefers_policy, arguments: TableBuf::new(), policy: TableBuf::new() }
    }

    /// Begins with some of the settings that mean nothing here.
    pub(super) fn draw(subject: Subject, random: &mut Rng) -> Self {
        let mut given = Self::new(subject, one_in(random, 4));
        let is_for_streams = |row: &Setting| row.key().starts_with("stream-") || row.key() == "initial-cluster-size";
        for row in
            SETTINGS.iter().filter(|row| row.subject == subject && row.kind == Kind::Hint && !is_for_streams(row))
        {
            given.number(row.argument, sometimes(random, 8, 1..3));
        }
        given
    }

    pub(super) fn set<'a>(&mut self, argument: &str, value: Option<impl Into<Value<'a>>>) {
        let Some(value) = value else { return };
        let row = SETTINGS.iter().find(|row| row.subject == self.subject && row.argument == argument).unwrap();
        if self.prefers_policy && row.combine != Combine::ArgumentOnly {
            self.policy.push(row.key(), value.into());
        } else {
            self.arguments.push(argument, value.into());
        }
    }

    pub(super) fn number(&mut self, argument: &str, number: Option<u64>) {
        self.set(argument, number.map(|number| Value::I64(number as i64)));
    }

    pub(super) fn flag(&mut self, argument: &str, is_set: bool) {
        self.set(argument, is_set.then_some(Value::Bool(true)));
    }

    pub(super) fn has(&self, row: &Setting) -> bool {
        let value = self.arguments.as_table().get(row.argument).or(self.policy.as_table().get(row.key()));
        row.subject == self.subject && value.is_some()
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Deduplication {
    pub(crate) by_message_id: bool,
    pub(crate) window_ms: u64,
}

impl Deduplication {
    /// Gives the details, and leaves turning it on to the caller.
    pub(super) fn draw(given: &mut Given, random: &mut Rng) -> Self {
        let by = random.choice([None, Some("header"), Some("message-id")]).unwrap();
        let window_ms = [None, Some(86_400_000), Some(random.u64(20..1500))][random.usize(..3)];
        given.set("x-deduplicate-by", by);
        given.number("x-cache-ttl", window_ms);
        Self { by_message_id: by == Some("message-id"), window_ms: window_ms.unwrap_or(LONG_WINDOW_MS) }
    }

    pub(crate) fn never_forgets(self) -> bool {
        self.window_ms >= LONG_WINDOW_MS
    }
}
