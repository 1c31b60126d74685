//! An operator, who pauses queues, changes policies, and replays and discards dead letters.

use std::collections::BTreeSet;

use weirmq_core::settings::Subject;

use super::History;
use crate::plan::one_in;
use crate::promise::Checked;

fn set_member(set: &mut BTreeSet<usize>, queue: usize, is_member: bool) {
    if is_member {
        set.insert(queue);
    } else {
        set.remove(&queue);
    }
}

impl History<'_> {
    pub(super) fn operate(&mut self) {
        if !self.machine.is_serving() {
            return;
        }
        let queue = self.random.usize(..self.model.plan.mixed_queues);
        let plan = &self.model.plan.queues[queue];
        match self.random.u8(..9) {
            choice @ 0..4 => self.set_paused(queue, choice == 0),
            choice @ 4..6 => {
                self.machine.set_policy(Subject::Queue, &plan.name, plan.policy(choice == 4));
                set_member(&mut self.model.pace.with_temporary, queue, choice == 4);
            }
            // A discard excuses losses, so it is rare.
            _ if one_in(&mut self.random, 60) => {
                self.machine.discard(&plan.dead_name, 5);
                self.model.discarded_below.insert(queue, self.model.sent.len());
            }
            _ => {
                self.machine.replay(&plan.dead_name, 5);
                self.model.replayed.insert(queue);
            }
        }
    }

    pub(super) fn set_paused(&mut self, queue: usize, is_paused: bool) {
        self.machine.set_paused(&self.model.plan.queues[queue].name, is_paused);
        set_member(&mut self.model.pace.paused, queue, is_paused);
    }

    /// Finds out which of the operator's changes a restart has kept.
    pub(super) fn read_controls(&mut self) -> Checked {
        for (index, plan) in self.model.plan.queues.iter().enumerate() {
            let queue = self.machine.queue(&plan.name).ok_or_else(|| format!("the queue {} is lost", plan.name))?;
            set_member(&mut self.model.pace.paused, index, queue.controls().paused);
            let policy = self.machine.policy(&plan.name).cloned().unwrap_or_default();
            let has_temporary = policy != plan.policy(false);
            if has_temporary && policy != plan.policy(true) {
                return Err(format!("{} has a policy that was never set: {policy:?}", plan.name));
            }
            set_member(&mut self.model.pace.with_temporary, index, has_temporary);
        }
        Ok(())
    }
}
