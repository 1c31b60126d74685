//! Where a reader of a stream begins, and which messages it wants.

use std::fmt::Display;
use std::ops::Range;

use weirmq_wire::{Table, Value};

use crate::error::{Error, refuse};
use crate::message::{Message, strings};
use crate::queue::Lane;
use crate::settings::parse_age_ms;
use crate::time::Timestamp;

const OFFSET: &str = "x-stream-offset";
const FILTER: &str = "x-stream-filter";
const MATCH_UNFILTERED: &str = "x-stream-match-unfiltered";

/// What `x-stream-offset` asks for.
#[derive(Clone, Copy)]
pub(crate) enum Start {
    Last,
    Next,
    Offset(u64),
    Time(Timestamp),
}

impl Start {
    pub(crate) fn of(arguments: Table<'_>, now: Timestamp, whose: impl Display) -> Result<Self, Error> {
        let Some(value) = arguments.get(OFFSET).filter(|value| *value != Value::Void) else { return Ok(Self::Next) };
        Ok(match (value, value.as_str(), value.as_integer()) {
            (Value::Timestamp(seconds), ..) => Self::Time(Timestamp(seconds.saturating_mul(1000))),
            (_, Some("first"), _) => Self::Offset(0),
            (_, Some("last"), _) => Self::Last,
            (_, Some("next"), _) => Self::Next,
            (_, Some(text), _) if let Some(age_ms) = parse_age_ms(text) => {
                Self::Time(Timestamp(now.0.saturating_sub(age_ms)))
            }
            (_, _, Some(offset @ 0..)) => Self::Offset(offset.cast_unsigned()),
            _ => refuse!(
                PreconditionFailed,
                "invalid arg '{OFFSET}' for {whose}: must be first, last, next, an offset, a timestamp, or an interval \
                 such as 1h, got {value}"
            ),
        })
    }
}

/// A binary search for the first message that arrived at some time or later. Each step reads one message.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct TimeSearch {
    at: Timestamp,
    /// The answer is in here, or is its end.
    within: Range<u64>,
    /// The message that is being read. Retention may move the middle meanwhile.
    probe: Option<u64>,
}

impl TimeSearch {
    /// For this time.
    pub fn new(at: Timestamp) -> Self {
        Self { at, within: 0..u64::MAX, probe: None }
    }

    /// Goes on with the messages that are at hand. Returns the answer, or else the message that it needs.
    pub(super) fn advance(&mut self, lane: &Lane, steps: &mut u64) -> Result<u64, u64> {
        self.within.end = self.within.end.min(lane.next());
        self.within.start = self.within.start.max(lane.members().first().unwrap_or(lane.next()));
        while !self.within.is_empty() {
            *steps += 1;
            let probe = self.probe.filter(|probe| self.within.contains(probe));
            let middle = *self.probe.insert(probe.unwrap_or(self.within.start.midpoint(self.within.end)));
            // A salvage may have left holes.
            match lane.members().iter_from(middle).next().filter(|found| *found < self.within.end) {
                Some(found) if lane.get(found).ok_or(found)?.enqueued < self.at => self.within.start = found + 1,
                _ => self.within.end = middle,
            }
        }
        Ok(self.within.start)
    }
}

/// What `x-stream-filter` asks for.
pub(crate) struct Filter {
    /// In order.
    values: Vec<Box<[u8]>>,
    takes_unfiltered: bool,
}

impl Filter {
    pub(crate) fn of(arguments: Table<'_>, whose: impl Display) -> Result<Option<Self>, Error> {
        let takes_unfiltered = match arguments.get(MATCH_UNFILTERED) {
            None => false,
            Some(Value::Bool(flag)) => flag,
            Some(value) => {
                refuse!(
                    PreconditionFailed,
                    "invalid arg '{MATCH_UNFILTERED}' for {whose}: must be true or false, got {value}"
                )
            }
        };
        let mut values: Vec<Box<[u8]>> = match arguments.get(FILTER) {
            None => return Ok(None),
            Some(value) if let Some(only) = value.as_bytes() => vec![only.into()],
            Some(value @ Value::Array(array)) if array.iter().all(|item| item.as_bytes().is_some()) => {
                strings(Some(value)).map(Box::from).collect()
            }
            Some(value) => refuse!(
                PreconditionFailed,
                "invalid arg '{FILTER}' for {whose}: must be text or an array of texts, got {value}"
            ),
        };
        values.sort_unstable();
        Ok(Some(Self { values, takes_unfiltered }))
    }

    pub(super) fn passes(&self, message: &Message) -> bool {
        match message.headers().get("x-stream-filter-value").and_then(|value| value.as_bytes()) {
            Some(value) => self.values.binary_search_by(|own| (**own).cmp(value)).is_ok(),
            None => self.takes_unfiltered,
        }
    }
}
