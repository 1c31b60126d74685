//! Cutting a checkpoint, and carrying on once it has been written or has failed.

use std::iter;

use super::cut::Cut;
use super::record::Record;
use super::{Checkpoint, Coverage, Frozen};
use crate::agenda::Task;
use crate::context::SLICE_STEPS;
use crate::hub::Hub;
use crate::routing::Destination;

/// Less garbage than this is not worth a checkpoint.
const WORTH_RECLAIMING_BYTES: u64 = 1 << 20;
/// So much is worth one at once.
const MUCH_GARBAGE_BYTES: u64 = 256 << 20;

/// Whether memory is filling with what only a checkpoint can move to disk.
#[inline]
pub(crate) fn is_needed(Hub { context, .. }: &Hub) -> bool {
    context.memory.fresh_bytes() >= context.options.checkpoint_bytes() || context.changes.are_many()
}

/// Whether a checkpoint would let the store free space.
pub(crate) fn would_free_space(Hub { context, keys, .. }: &Hub) -> bool {
    context.memory.garbage_bytes() >= WORTH_RECLAIMING_BYTES || keys.may_hold_garbage(context.now.wall)
}

/// Whether it would free much, or may.
pub(crate) fn would_free_much(Hub { context, .. }: &Hub) -> bool {
    context.memory.garbage_bytes() >= MUCH_GARBAGE_BYTES
}

/// Has the next checkpoint hold the whole broker, and build on none.
pub(crate) fn list_everything(hub: &mut Hub) {
    let definitions: Vec<_> = hub.definitions().filter(|change| change.is_lasting(&hub.queues)).collect();
    let Hub { topology, queues, context, .. } = hub;
    context.changes.set_has_base(false);
    for change in &definitions {
        context.changes.record(change);
    }
    for queue in queues.iter_mut() {
        queue.backlog_mut().note_change(context);
    }
    for id in topology.ids() {
        if let Some(exchange) = topology.get_mut(id) {
            exchange.schedule_mut().note_change(context);
        }
    }
}

/// Journals the end of each lane that the next checkpoint stores. So every member of a cluster gives a lane's next
/// message the same position, whichever checkpoint it has started from.
pub(crate) fn journal_positions(Hub { queues, context, .. }: &mut Hub) {
    for owner in context.changes.listed_contents() {
        if let Destination::Queue(id) = owner
            && let Some(queue) = queues.get_mut(id)
        {
            for lane in queue.backlog_mut().lanes_mut() {
                lane.journal_end(context);
            }
        }
    }
}

/// Cuts a checkpoint, which has neither state nor series until it has [collected](collect) its queues.
pub(crate) fn cut(hub: &mut Hub) -> Checkpoint {
    release_stored(hub, u64::MAX, &mut Vec::new());
    let Hub { topology, queues, keys, ids, context, .. } = hub;
    let changes = context.changes.freeze();
    let mut counters = Vec::new();
    for record in [Record::Format2, ids.record(), Record::KeysStored { until: keys.written_until() }] {
        record.append_to(&mut counters);
    }
    let mut cut = Box::new(Cut::new(changes.clone(), counters));
    // The exchanges sort after the queues.
    for owner in changes.contents.iter().rev() {
        let Destination::Exchange(id) = *owner else { break };
        if let Some(exchange) = topology.get_mut(id) {
            context.steps += 4;
            cut.series.push(exchange.schedule_mut().freeze(&mut cut.records));
            cut.end_owner(*owner);
        }
    }
    context.changes.cut = Some(cut);
    let coverage = if context.changes.has_base() {
        Coverage::Changes { dropped_scopes: changes.dropped_scopes.clone() }
    } else {
        let (queues, exchanges) = (queues.ids().into_iter().map(|id| id.0), topology.ids().into_iter().map(|id| id.0));
        let mut live_scopes: Vec<u64> = queues.chain(exchanges).collect();
        live_scopes.sort_unstable();
        Coverage::Everything { live_scopes }
    };
    context.memory.cut();
    context.wake_for_room();
    let at = context.now.wall;
    Checkpoint { at, state: Box::new(iter::empty()), series: Box::new(iter::empty()), keys: keys.freeze(at), coverage }
}

/// Collects the queues of the last cut for so many steps. Returns whether the checkpoint is complete.
pub(crate) fn collect(Hub { queues, context, .. }: &mut Hub, checkpoint: &mut Checkpoint, steps: u64) -> bool {
    let end = context.steps.saturating_add(steps);
    while let Some(owner) = context.changes.cut.as_mut().and_then(|cut| cut.next_owner()) {
        context.steps += 1;
        if let Destination::Queue(id) = owner
            && let Some(queue) = queues.get_mut(id)
        {
            queue.backlog_mut().add_to_cut(context);
        }
        if context.steps >= end {
            return false;
        }
    }
    if let Some(cut) = context.changes.cut.take() {
        cut.fill(checkpoint);
    }
    true
}

/// The last cut is on disk. What a slice leaves is [released](release_stored) later.
pub(crate) fn written(hub: &mut Hub) -> Frozen {
    let mut frozen = vec![hub.keys.checkpoint_written(), hub.context.changes.checkpoint_written()];
    release_stored(hub, 2 * SLICE_STEPS, &mut frozen);
    frozen
}

/// Has the queues and schedules of the last checkpoint give up what it has stored. Returns whether all of them have.
pub(crate) fn release_stored(Hub { topology, queues, context, .. }: &mut Hub, steps: u64, frozen: &mut Frozen) -> bool {
    let end = context.steps.saturating_add(steps);
    while context.steps < end {
        let Some(owner) = context.changes.next_stored() else { return true };
        context.steps += 2;
        match owner {
            // Timers that are now on disk alone have to be read before they are due.
            Destination::Queue(id) if let Some(queue) = queues.get_mut(id) => {
                let had_timers = queue.backlog_mut().checkpoint_written(frozen, context);
                if had_timers {
                    context.agenda.soon(Task::Serve(id));
                }
            }
            Destination::Exchange(id) if let Some(exchange) = topology.get_mut(id) => {
                exchange.schedule_mut().checkpoint_written(frozen, context);
            }
            _ => {}
        }
    }
    false
}

/// The last cut could not be written, so what it had frozen waits for the next.
pub(crate) fn failed(hub: &mut Hub) {
    let Hub { topology, queues, keys, context, .. } = hub;
    keys.thaw(&mut context.memory);
    for owner in context.changes.thaw() {
        match owner {
            Destination::Queue(id) if let Some(queue) = queues.get_mut(id) => queue.backlog_mut().thaw(context),
            Destination::Exchange(id) if let Some(exchange) = topology.get_mut(id) => {
                exchange.schedule_mut().thaw(context);
            }
            _ => {}
        }
    }
    context.memory.add_garbage(u64::MAX);
}
