//! Cutting a checkpoint, and carrying on once it has been written or has failed.

use std::iter;

use super::record::{Record, StateKey};
use super::{Checkpoint, Coverage, Frozen, FrozenSeries, StateEntry};
use crate::agenda::Task;
use crate::hub::Hub;
use crate::ids::{ExchangeId, QueueId};
use crate::queue::LaneSnapshot;
use crate::routing::Destination;

/// Less garbage than this is not worth a checkpoint.
const WORTH_RECLAIMING_BYTES: u64 = 1 << 20;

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

pub(crate) fn cut(hub: &mut Hub) -> Checkpoint {
    let Hub { topology, queues, keys, ids, context, .. } = hub;
    let changes = context.changes.freeze();
    let mut contents = Contents::with_capacity(changes.contents.len());
    let mut series = Vec::with_capacity(changes.contents.len() + changes.dropped_series.len());
    for owner in &changes.contents {
        match *owner {
            Destination::Queue(id) if let Some(queue) = queues.get_mut(id) => {
                let lanes_before = contents.lanes.len();
                let bytes = queue.backlog_mut().freeze(&mut contents.lanes, &mut series);
                contents.queues.push((id, contents.lanes.len() - lanes_before, bytes));
            }
            Destination::Exchange(id) if let Some(exchange) = topology.get_mut(id) => {
                let mut records = Vec::new();
                series.push(exchange.schedule_mut().freeze(&mut records));
                contents.schedules.push((id, records));
            }
            _ => {}
        }
    }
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
    /// Each with how many of the lanes are its own, and the sum of its durable bodies.
    queues: Vec<(QueueId, usize, u64)>,
    lanes: Vec<LaneSnapshot>,
    schedules: Vec<(ExchangeId, Vec<u8>)>,
}

impl Contents {
    fn with_capacity(count: usize) -> Self {
        Self { queues: Vec::with_capacity(count), lanes: Vec::with_capacity(count), schedules: Vec::new() }
    }

    fn append_to(self, entries: &mut Vec<StateEntry>) {
        let entry = |owner, records| (StateKey::Contents(owner).to_bytes(), Some(records));
        let (mut lanes, mut records) = (self.lanes.into_iter(), Vec::new());
        let queues = self.queues.into_iter().map(|(queue, lane_count, bytes)| {
            records.clear();
            for lane in lanes.by_ref().take(lane_count) {
                lane.append_to(&mut records);
            }
            if bytes > 0 {
                Record::QueueBytes { queue, bytes }.append_to(&mut records);
            }
            entry(Destination::Queue(queue), records.clone())
        });
        let schedules = self.schedules.into_iter().map(|(id, records)| entry(Destination::Exchange(id), records));
        entries.extend(queues.chain(schedules));
    }
}

/// The last cut is on disk.
pub(crate) fn written(hub: &mut Hub) -> Frozen {
    let Hub { topology, queues, keys, context, .. } = hub;
    let changes = context.changes.checkpoint_written();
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
