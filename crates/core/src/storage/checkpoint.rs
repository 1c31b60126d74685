//! Cutting a checkpoint, and carrying on once it has been written or has failed.

use std::iter;

use super::record::{Record, StateKey};
use super::{Checkpoint, Coverage, Frozen, FrozenSeries, StateEntry};
use crate::agenda::Task;
use crate::hub::Hub;
use crate::queue::LaneSnapshot;
use crate::routing::Destination;

/// Less garbage than this is not worth a checkpoint.
const WORTH_RECLAIMING_BYTES: u64 = 1 << 20;
const STEPS_PER_SERIES: u64 = 3;
const USUAL_RECORD_BYTES: usize = 64;

/// Whether memory is filling with what only a checkpoint can move to disk.
#[inline]
pub(crate) fn is_needed(Hub { context, .. }: &Hub) -> bool {
    context.memory.fresh_bytes() >= context.options.fresh_budget_bytes / 4 * 3 || context.changes.are_many()
}

/// Whether a checkpoint would let the store free space.
pub(crate) fn would_free_space(Hub { context, keys, .. }: &Hub) -> bool {
    context.memory.garbage_bytes() >= WORTH_RECLAIMING_BYTES || keys.may_hold_garbage(context.now.wall)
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

pub(crate) fn cut(hub: &mut Hub) -> Checkpoint {
    let Hub { topology, queues, keys, ids, context, .. } = hub;
    let changes = context.changes.freeze();
    let mut contents = Contents::with_capacity(changes.contents.len());
    let mut series = Vec::with_capacity(changes.contents.len() + changes.dropped_series.len());
    for owner in &changes.contents {
        let Contents { records, snapshots, ends } = &mut contents;
        match *owner {
            Destination::Queue(id) if let Some(queue) = queues.get_mut(id) => {
                queue.backlog_mut().freeze(records, snapshots, &mut series);
            }
            Destination::Exchange(id) if let Some(exchange) = topology.get_mut(id) => {
                series.push(exchange.schedule_mut().freeze(records));
            }
            _ => continue,
        }
        ends.push((*owner, records.len(), snapshots.len()));
    }
    context.steps += STEPS_PER_SERIES * series.len() as u64;
    series.extend(changes.dropped_series.iter().copied().map(FrozenSeries::gone));

    let mut counters = Vec::new();
    for record in [Record::Format2, ids.record(), Record::KeysStored { until: keys.written_until() }] {
        record.append_to(&mut counters);
    }
    let coverage = if context.changes.has_base() {
        Coverage::Changes { dropped_scopes: changes.dropped_scopes.clone() }
    } else {
        let (queues, exchanges) = (queues.ids().into_iter().map(|id| id.0), topology.ids().into_iter().map(|id| id.0));
        let mut live_scopes: Vec<u64> = queues.chain(exchanges).collect();
        live_scopes.sort_unstable();
        Coverage::Everything { live_scopes }
    };
    // Both are put together on the checkpoint's thread, when it first asks.
    let state = iter::once_with(move || {
        let mut entries = Vec::with_capacity(changes.contents.len() + changes.entries.len() + 1);
        contents.append_to(&mut entries);
        entries.extend(changes.entries.iter().map(|(key, value)| (key.clone(), value.clone())));
        entries.push((StateKey::Counters.to_bytes(), Some(counters)));
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|later, earlier| later.0 == earlier.0);
        entries
    });
    let series = iter::once_with(move || {
        series.sort_unstable_by_key(|series| (series.id, series.live.is_empty()));
        series.dedup_by_key(|series| series.id);
        series.into_iter().map(FrozenSeries::into_cut)
    });
    context.memory.cut();
    context.wake_for_room();
    let at = context.now.wall;
    Checkpoint {
        at,
        state: Box::new(state.flatten()),
        series: Box::new(series.flatten()),
        keys: keys.freeze(at),
        coverage,
    }
}

/// The queues and schedules that have changed, as they were at a cut.
struct Contents {
    records: Vec<u8>,
    snapshots: Vec<LaneSnapshot>,
    /// Each with where its part of those two ends.
    ends: Vec<(Destination, usize, usize)>,
}

impl Contents {
    fn with_capacity(count: usize) -> Self {
        let records = Vec::with_capacity(count * USUAL_RECORD_BYTES);
        Self { records, snapshots: Vec::new(), ends: Vec::with_capacity(count) }
    }

    fn append_to(self, entries: &mut Vec<StateEntry>) {
        let (mut snapshots, mut own) = (self.snapshots.into_iter(), Vec::new());
        let (mut records_start, mut snapshots_start) = (0, 0);
        for (owner, records_end, snapshots_end) in self.ends {
            self.records[records_start..records_end].clone_into(&mut own);
            for snapshot in snapshots.by_ref().take(snapshots_end - snapshots_start) {
                snapshot.append_to(&mut own);
            }
            entries.push((StateKey::Contents(owner).to_bytes(), Some(own.clone())));
            (records_start, snapshots_start) = (records_end, snapshots_end);
        }
    }
}

/// The last cut is on disk.
pub(crate) fn written(hub: &mut Hub) -> Frozen {
    let Hub { topology, queues, keys, context, .. } = hub;
    let changes = context.changes.checkpoint_written();
    context.steps += changes.contents.len() as u64;
    let mut frozen = vec![keys.checkpoint_written()];
    for owner in &changes.contents {
        match *owner {
            // Timers that are now on disk alone have to be read before they are due.
            Destination::Queue(id) if let Some(queue) = queues.get_mut(id) => {
                let had_timers = queue.backlog_mut().checkpoint_written(&mut frozen, context);
                if had_timers {
                    context.agenda.soon(Task::Serve(id));
                }
            }
            Destination::Exchange(id) if let Some(exchange) = topology.get_mut(id) => {
                exchange.schedule_mut().checkpoint_written(&mut frozen, context);
            }
            _ => {}
        }
    }
    frozen.push(changes);
    frozen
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
