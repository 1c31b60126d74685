//! The order of deliveries, and who gets them.

use std::collections::BTreeMap;
use std::mem;

use super::Sighting;
use crate::promise::Checked;

/// Messages that must stay in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Line {
    pub(super) queue: usize,
    pub(super) publisher: u64,
    pub(super) tenant: Option<u8>,
    pub(super) key: Option<u8>,
}

/// Nobody can tell which of two connections was first. So order is judged within each, and from round to round.
#[derive(Default)]
pub(crate) struct Order {
    /// The last message of each line before the present round, and within it.
    last: BTreeMap<Line, usize>,
    in_round: Vec<(Line, usize)>,
    last_by_connection: BTreeMap<(Line, u64), usize>,
    /// The connection and the subscription that each queue with a single active consumer has chosen.
    active: BTreeMap<usize, (u64, Option<usize>)>,
}

impl Order {
    pub(crate) fn begin_round(&mut self) {
        for (line, number) in mem::take(&mut self.in_round) {
            self.last.entry(line).and_modify(|last| *last = number.max(*last)).or_insert(number);
        }
    }

    pub(super) fn check(&mut self, line: Line, sighting: &Sighting<'_>) -> Checked {
        let (delivery, number) = (sighting.delivery, sighting.delivery.number);
        let earlier_rounds = self.last.get(&line).copied().filter(|_| !sighting.is_late);
        let last = self.last_by_connection.insert((line, sighting.connection), number).max(earlier_rounds);
        self.in_round.push((line, number));
        promise!(last.is_none_or(|last| last <= number), "{delivery:?} comes after {last:?}");
        Ok(())
    }

    pub(super) fn check_single_consumer(&mut self, sighting: &Sighting<'_>) -> Checked {
        let (delivery, consumer) = (sighting.delivery, (sighting.connection, sighting.subscription));
        let active = *self.active.entry(delivery.source.queue).or_insert(consumer);
        promise!(active == consumer, "{delivery:?} goes to {consumer:?}, and the active consumer is {active:?}");
        Ok(())
    }

    pub(crate) fn close(&mut self, connection: u64) {
        self.active.retain(|_, (active, _)| *active != connection);
    }
}
