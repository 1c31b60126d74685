//! Holding a queue or a key back: for a consumer's Retry-After, or by an operator's command.

use super::Hub;
use crate::access::{Actor, Right};
use crate::agenda::Task;
use crate::error::{Error, refuse};
use crate::ids::{Position, QueueId};
use crate::queue::{
    Controls, Hold, HoldScope, KeyControls, MAX_CONTROLLED_KEYS, MAX_KEY_BYTES, Queue, QueueHolds, RetryAfter,
};
use crate::settings::Subject;
use crate::storage::record::Change;
use crate::time::MAX_DELAY_MS;

impl Hub {
    /// Pauses a queue until it is resumed, or for so many milliseconds.
    #[doc(hidden)]
    pub fn pause_queue(&mut self, actor: Actor<'_>, name: &str, duration_ms: Option<u64>) -> Result<(), Error> {
        if let Some(given) = duration_ms.filter(|duration_ms| !(1..=MAX_DELAY_MS).contains(duration_ms)) {
            refuse!(PreconditionFailed, "duration_ms must be from 1 to {MAX_DELAY_MS}, got {given}");
        }
        self.control_queue(actor, name, |controls| controls.paused = true)?;
        let pause_ends = duration_ms.map(|duration_ms| self.now().wall.after(duration_ms));
        self.edit_holds(self.find_queue(actor, None, name)?, |holds| holds.pause_ends = pause_ends);
        Ok(())
    }

    /// Ends a pause, and a wait that a consumer has asked of the whole queue.
    #[doc(hidden)]
    pub fn resume_queue(&mut self, actor: Actor<'_>, name: &str) -> Result<(), Error> {
        self.control_queue(actor, name, |controls| controls.paused = false)?;
        self.edit_holds(self.find_queue(actor, None, name)?, |holds| *holds = QueueHolds::default());
        Ok(())
    }

    /// A pause that begins or ends anew no longer has the old one's end.
    pub(super) fn change_controls(&mut self, id: QueueId, controls: Controls) {
        if self.queue(id).is_some_and(|queue| queue.controls().paused != controls.paused) {
            self.edit_holds(id, |holds| holds.pause_ends = None);
        }
        self.change(Change::Controls(id, controls));
    }

    fn edit_holds(&mut self, id: QueueId, edit: impl FnOnce(&mut QueueHolds)) {
        let Some(old) = self.queue(id).map(Queue::holds) else { return };
        let mut holds = old.clone();
        edit(&mut holds);
        if holds != *old {
            self.change(Change::Holds(id, holds));
        }
    }

    /// Overrides the limits of one key of a fair queue, pauses it, or ends that.
    #[doc(hidden)]
    pub fn control_key(
        &mut self,
        actor: Actor<'_>,
        name: &str,
        key: &[u8],
        edit: impl FnOnce(&mut KeyControls),
    ) -> Result<(), Error> {
        let queue = self.queues.require(self.find_queue(actor, Some(Right::Configure), name)?)?;
        let mut controls = queue.key_controls(key).cloned().unwrap_or_default();
        edit(&mut controls);
        let limits = [("rate-limit", controls.rate_limit), ("max-in-flight", controls.max_in_flight)];
        if let Some((setting, _)) = limits.into_iter().find(|(_, limit)| *limit == Some(0)) {
            refuse!(PreconditionFailed, "the override '{setting}' must be a positive integer, got 0");
        } else if key.len() > MAX_KEY_BYTES {
            refuse!(PreconditionFailed, "keys are told apart by their first {MAX_KEY_BYTES} bytes; name just those");
        } else if queue.fairness_source().is_none() && controls != KeyControls::default() {
            let named = self.vhost(actor.vhost)?.named(Subject::Queue, name);
            refuse!(PreconditionFailed, "{named} has no keys; give it x-fairness-key, or a policy with fairness-key");
        }
        self.change_key(queue.id(), key, controls)
    }

    fn change_key(&mut self, id: QueueId, key: &[u8], controls: KeyControls) -> Result<(), Error> {
        let queue = self.queues.require(id)?;
        let old = queue.key_controls(key);
        if *old.unwrap_or(&KeyControls::default()) == controls {
            return Ok(());
        } else if old.is_none() && queue.controlled_key_count() >= MAX_CONTROLLED_KEYS {
            let name = &queue.spec().name;
            refuse!(
                PreconditionFailed,
                "queue '{name}' is at its limit of {MAX_CONTROLLED_KEYS} held or overridden keys"
            );
        }
        self.change(Change::KeyControls(id, key.into(), controls));
        Ok(())
    }

    /// A consumer asks for a wait before a delivery is tried again. What else its scope covers waits from now on.
    pub(crate) fn retry_after(&mut self, id: QueueId, position: Position, asked: RetryAfter) -> Result<(), Error> {
        let hold = asked.hold(self.now().wall);
        self.hold(id, &asked.scope, hold)?;
        self.queues.require_mut(id)?.ask_to_wait(position, asked);
        Ok(())
    }

    /// The latest end wins.
    pub(crate) fn hold(&mut self, id: QueueId, scope: &HoldScope, hold: Hold) -> Result<(), Error> {
        let is_later = |old: &Option<Hold>| old.as_ref().is_none_or(|old| old.until < hold.until);
        match scope {
            _ if hold.until <= self.now().wall => {}
            HoldScope::Message => {}
            HoldScope::Queue if is_later(&self.queues.require(id)?.holds().retry_after) => {
                self.edit_holds(id, |holds| holds.retry_after = Some(hold));
            }
            HoldScope::Queue => {}
            HoldScope::Key(key) => {
                let controls = self.queues.require(id)?.key_controls(key).cloned().unwrap_or_default();
                if is_later(&controls.hold) {
                    self.change_key(id, key, KeyControls { hold: Some(hold), ..controls })?;
                }
            }
        }
        Ok(())
    }

    /// The Retry-After that holds a queue back, and the queue whose consumer has asked: itself, or one of its rate
    /// group.
    #[doc(hidden)]
    pub fn hold_in_force<'a>(&'a self, queue: &'a Queue) -> Option<(&'a Queue, &'a Hold)> {
        let askers = [Some(queue), self.queues.holder_of_group(queue)].into_iter().flatten();
        let holds = askers.filter_map(|asker| Some((asker, asker.holds().retry_after.as_ref()?)));
        holds.filter(|(_, hold)| hold.until > self.now().wall).max_by_key(|(_, hold)| hold.until)
    }

    /// Ends the holds and the pause of a queue whose time has come, for one slice.
    pub(crate) fn end_holds(&mut self, id: QueueId) {
        while let Some(change) = self.queues.get_mut(id).and_then(|queue| queue.next_ending(&mut self.context)) {
            self.change(change);
            if self.context.slice_is_over() {
                return self.context.agenda.soon(Task::EndHolds(id));
            }
        }
    }
}
