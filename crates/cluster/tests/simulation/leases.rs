//! Leaders follow each other: no two hold a lease at once, and none goes back on the time of a committed batch.

use std::collections::BTreeSet;

use weirmq_core::Timestamp;
use weirmq_simulator::{Checked, Tally, promise};

use crate::events::{self, Event};
use crate::node::Engines;

#[derive(Default)]
pub(crate) struct Leases {
    /// The engine that was the last to get one.
    pub(crate) latest: Option<u64>,
    earlier: BTreeSet<u64>,
    is_lapsed: bool,
    committed_at: Timestamp,
}

impl Leases {
    /// How many engines have led.
    pub(crate) fn count(&self) -> usize {
        self.earlier.len() + usize::from(self.latest.is_some())
    }

    pub(crate) fn check(&mut self, engines: &Engines, tally: &mut Tally<Event>) -> Checked {
        let mut holder = None;
        for (id, engine) in engines.all.iter().filter(|(_, engine)| !engine.machine.broker().is_following()) {
            self.committed_at = self.committed_at.max(engine.told().committed_at);
            if engine.holds_lease()
                && let Some((_, other)) = holder.replace((*id, engine))
            {
                return Err(format!("n{} and n{} both hold a lease", other.node, engine.node));
            }
        }
        let was_lapsed = std::mem::replace(&mut self.is_lapsed, holder.is_none());
        let Some((id, engine)) = holder else { return Ok(()) };
        promise!(!self.earlier.contains(&id), "n{} has its lease back after another has led", engine.node);
        let behind_ms = self.committed_at.0.saturating_sub(engine.machine.wall_ms());
        promise!(behind_ms == 0, "the time of n{} is {behind_ms} ms before that of a committed batch", engine.node);
        if self.latest == Some(id) {
            tally.add(Event::LapsedLeases, was_lapsed.into());
        } else {
            events::trace(format_args!("n{} has the lease", engine.node));
            self.earlier.extend(self.latest.replace(id));
            tally.add(Event::Leaders, 1);
        }
        Ok(())
    }
}
