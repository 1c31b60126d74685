//! The invariants that span several owners. The simulator asks after every step.

use super::Broker;
use crate::budget::Holder;
use crate::ids::SeriesId;
use crate::invariants::invariant;
use crate::storage::{BatchIndex, Outline, outline};
use crate::wait::{Wait, Waiter};

impl Broker {
    /// How much work it has done since the start. A step is what it takes to move one small message.
    #[doc(hidden)]
    pub fn steps(&self) -> u64 {
        self.hub.context.steps
    }

    /// How much of the memory budget is taken, and whether anybody waits for a share.
    #[doc(hidden)]
    pub fn memory_budget(&self) -> (usize, bool) {
        (self.hub.context.budget.used_bytes(), self.hub.context.budget.is_contended())
    }

    /// The last batch that has been taken, and the last that is known to be synced.
    #[doc(hidden)]
    pub fn batches(&self) -> (BatchIndex, BatchIndex) {
        (self.hub.context.journal.taken(), self.hub.context.journal.synced())
    }

    /// What it holds, if it has just been restored from a checkpoint. It takes time.
    #[doc(hidden)]
    pub fn outline(&self) -> Outline {
        outline(&self.hub)
    }

    /// Has every owner check its state, and describes the first thing that is wrong. It takes time.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), String> {
        let (hub, context) = (&self.hub, &self.hub.context);
        self.recovery.as_ref().map_or(Ok(()), |recovery| recovery.check())?;
        hub.access.check()?;
        hub.topology.check(|end| hub.name_of(end).is_some(), !hub.sweeps.is_empty())?;
        hub.queues.check(!self.is_following())?;
        hub.keys.check()?;
        context.budget.check()?;

        let ((fresh_bytes, cold_bytes), counted) =
            (hub.queues.held_bytes(&context.changes), context.memory.held_bytes());
        let held = (fresh_bytes + hub.topology.fresh_bytes(), cold_bytes);
        // The account of fresh bytes also has the ids.
        invariant!(held.0 <= counted.0 && held.1 == counted.1, "{held:?} bytes are held, and {counted:?} counted");

        let shareholders = context.budget.holders().map(Holder::waiter);
        for waiter in shareholders.chain(context.memory.pinners()).chain(hub.keys.holders()) {
            invariant!(self.exists(waiter), "{waiter:?} has gone, and memory is kept for it");
        }
        for (wait, waiter) in context.waiters.iter() {
            invariant!(self.exists(waiter), "{waiter:?} has gone, and waits for {wait:?}");
            invariant!(
                self.stopped || context.wake_ups.covers(wait) || self.is_yet_to_happen(wait),
                "{waiter:?} waits for {wait:?}, which will not come"
            );
        }
        Ok(())
    }

    fn exists(&self, waiter: Waiter) -> bool {
        match waiter {
            Waiter::Command(id) | Waiter::Replies(id) => self.connections.contains_key(&id),
            Waiter::Request(_) | Waiter::Task(_) => true,
        }
    }

    fn is_yet_to_happen(&self, wait: Wait) -> bool {
        let (hub, context) = (&self.hub, &self.hub.context);
        match wait {
            Wait::Sync(batch) => context.journal.synced() < batch && batch <= context.journal.head(),
            Wait::Alarm => context.alarm.is_some(),
            Wait::Read(series) => self.is_reading(series),
            Wait::Keys(lookup) => hub.keys.is_reading(lookup),
            Wait::Requeue(id) | Wait::Dispatch(id) | Wait::Space(id) => hub.queue(id).is_some(),
            Wait::Sweep(number) => hub.sweeps.require_ended(number).is_err(),
            Wait::Room(_) | Wait::Definitions(_) | Wait::CleanUp(_) => true,
            Wait::Slice | Wait::Memory | Wait::Output => false,
        }
    }

    fn is_reading(&self, series: SeriesId) -> bool {
        match self.hub.queue(series.queue()) {
            Some(queue) => {
                queue.fault().is_some()
                    || queue.backlog().find_lane(series.lane()).is_some_and(|lane| lane.is_reading())
            }
            None => self
                .hub
                .exchange(series.exchange())
                .is_some_and(|exchange| exchange.schedule().fault().is_some() || exchange.schedule().is_reading()),
        }
    }
}
