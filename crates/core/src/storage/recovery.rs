//! Rebuilding the hub from a checkpoint's state and the journal after it.

use std::collections::BTreeMap;
use std::iter;

use bytes::Bytes;

use super::deferred::DeferredArrivals;
use super::divergence::Divergence;
use super::record::{Change, Record, Removal};
use super::{IdEntry, Key};
use crate::agenda::Task;
use crate::context::Context;
use crate::definitions::Mode;
use crate::hub::Hub;
use crate::ids::{ExchangeId, Map, QueueId, SeriesId};
use crate::invariants::Checked;
use crate::message::Message;
use crate::queue::{Arrival, Backlog, Queues, Return};
use crate::routing::Destination;
use crate::schedule::{self, Schedule};

/// Stored bytes that have the right checksum and still make no sense.
#[derive(Clone, Debug, thiserror::Error)]
#[error("a record cannot be decoded: {0}")]
pub struct BadRecord(String);

fn records(mut bytes: &[u8]) -> impl Iterator<Item = Result<Record<'_>, BadRecord>> {
    iter::from_fn(move || {
        let rest = Some(std::mem::take(&mut bytes)).filter(|rest| !rest.is_empty())?;
        let record = postcard::take_from_bytes(rest).map_err(|error| BadRecord(error.to_string()));
        Some(record.inspect(|(_, rest)| bytes = rest).map(|(record, _)| record))
    })
}

fn stored(bytes: &[u8]) -> Result<Message, BadRecord> {
    Message::from_stored(bytes.into()).ok_or_else(|| BadRecord("a message is shorter than its head says".to_owned()))
}

/// Says whose messages a series holds, given a checkpoint's state: `queue 'orders' in vhost '/'`, for example.
#[doc(hidden)]
pub fn series_names(state: &[u8]) -> impl Fn(SeriesId) -> Option<String> + use<> {
    let (mut vhosts, mut names) = (BTreeMap::new(), BTreeMap::new());
    for record in records(state).flatten() {
        let Record::Changed(change) = record else { continue };
        match change.into_owned() {
            Change::Vhost(id, Some(spec)) => _ = vhosts.insert(id, spec.name),
            Change::Queue(id, Some(spec)) => _ = names.insert(id.0, ("queue", spec.name, spec.vhost)),
            Change::Exchange(id, Some(spec)) => _ = names.insert(id.0, ("exchange", spec.name, spec.vhost)),
            _ => {}
        }
    }
    move |series| {
        let (subject, name, vhost) = names.get(&series.queue().0)?;
        Some(format!("{subject} '{name}' in vhost '{}'", vhosts.get(vhost)?))
    }
}

/// What a recovery has to remember from one record to a later one.
#[derive(Default)]
pub(crate) struct Recovery {
    has_reached_format_2: bool,
    /// What the last record said, if that was of a clean stop in format 1.
    undelivered_from: Map<SeriesId, u64>,
    /// The lanes of the batch's last enqueued message.
    last_series: Vec<SeriesId>,
    /// Whether the batches are those of a cluster's leaders.
    is_following: bool,
    divergence: Divergence,
    deferred: DeferredArrivals,
}

impl Recovery {
    /// Applies one entry of a checkpoint's state. One whose subject is gone is left out of the next checkpoint.
    pub(crate) fn restore(&mut self, hub: &mut Hub, key: &[u8], value: &[u8]) -> Result<(), BadRecord> {
        hub.context.changes.set_has_base(true);
        let mut applies = true;
        for record in records(value) {
            applies &= self.apply(hub, record?, Mode::Restore)?.is_some();
        }
        if !applies {
            hub.context.changes.delete_encoded(key.to_vec());
        }
        Ok(())
    }

    /// Applies one batch, or a state that was stored in one piece.
    pub(crate) fn replay(&mut self, hub: &mut Hub, bytes: &[u8]) -> Result<(), BadRecord> {
        self.last_series.clear();
        for record in records(bytes) {
            match record? {
                Record::Stopped { undelivered_from } => self.undelivered_from = undelivered_from.into_iter().collect(),
                record => {
                    self.apply(hub, record, Mode::Replay)?;
                    self.undelivered_from.clear();
                }
            }
        }
        Ok(())
    }

    pub(crate) fn follow(&mut self) {
        self.is_following = true;
    }

    pub(crate) fn check(&self) -> Checked {
        self.divergence.check()
    }

    /// Applies a leader's batch, and a slice of what is otherwise left to the end of the recovery.
    pub(crate) fn replay_followed(&mut self, hub: &mut Hub, batch: &Bytes) -> Result<(), BadRecord> {
        self.last_series.clear();
        for record in records(batch) {
            if let Some(record) = self.defer(hub, record?, batch) {
                self.divergence.look(hub, &record);
                self.apply(hub, record, Mode::Replay)?;
            }
        }
        self.deferred.end_batch(hub, batch.len());
        hub.editor(Mode::Replay).sweep();
        Ok(())
    }

    /// Returns what of the record has to be applied now, and sees to it that nothing which it needs is deferred.
    #[inline]
    fn defer<'a>(&mut self, hub: &mut Hub, record: Record<'a>, batch: &Bytes) -> Option<Record<'a>> {
        match record {
            Record::Enqueued { at, ref series, message } => {
                if !series.is_empty() {
                    series[..].clone_into(&mut self.last_series);
                }
                if let [only] = self.last_series[..]
                    && self.deferred.push(hub, only, at, batch.slice_ref(message))
                {
                    return None;
                }
            }
            Record::Removed { series, first, count, bytes } => {
                let rest = self.deferred.remove(hub, Removal { series, first, count, bytes });
                return (rest.count > 0).then(|| rest.into());
            }
            Record::DeliveryMark { .. } => return Some(record),
            _ => {}
        }
        self.apply_deferred(hub);
        Some(record)
    }

    pub(crate) fn apply_deferred(&mut self, hub: &mut Hub) {
        self.deferred.apply_all(hub);
    }

    /// A fact about something that is missing, as after a salvage, does nothing and gives `None`.
    fn apply(&mut self, hub: &mut Hub, record: Record<'_>, mode: Mode) -> Result<Option<()>, BadRecord> {
        match record {
            Record::Enqueued { at, series, message } => {
                if !series.is_empty() {
                    self.last_series = series.into_owned();
                }
                let (copies, mut is_shared) = (iter::repeat_n(stored(message)?, self.last_series.len()), false);
                for (series, message) in self.last_series.iter().zip(copies) {
                    let Some(backlog) = self.backlog(&mut hub.queues, *series, mode, &mut hub.context) else {
                        continue;
                    };
                    backlog.push(series.lane(), Arrival::replayed(message, at, is_shared), &mut hub.context);
                    is_shared = true;
                }
                Ok(Some(()))
            }
            Record::Scheduled { exchange, sequence, due, message } => {
                let (timer, message) = (schedule::timer(due, sequence), stored(message)?);
                let exchange = hub.topology.get_mut(exchange);
                Ok(exchange.map(|exchange| exchange.schedule_mut().insert(timer, message, &mut hub.context)))
            }
            Record::Changed(change) => Ok(apply_change(hub, change.into_owned(), mode)),
            Record::Started => {
                self.flag_unmarked(hub);
                hub.ids.leave_gap();
                // Members replay different numbers of starts, so there only the leader's records move a lane.
                if !self.is_following {
                    for lane in hub.queues.iter_mut().flat_map(|queue| queue.backlog_mut().lanes_mut()) {
                        lane.replay_start();
                    }
                }
                Ok(Some(()))
            }
            record => Ok(self.apply_fact(hub, record, mode)),
        }
    }

    fn apply_fact(&mut self, hub: &mut Hub, record: Record<'_>, mode: Mode) -> Option<()> {
        let Hub { topology, queues, keys, ids, context, .. } = hub;
        match record {
            Record::Skipped { series, next } => {
                self.backlog(queues, series, mode, context)?.lane(series.lane()).skip_to(next);
            }
            Record::Removed { series, first, count, bytes } => {
                self.backlog(queues, series, mode, context)?.replay_removal(
                    series.position(first),
                    count,
                    bytes,
                    context,
                );
            }
            Record::Purged { series, sequences, bytes } => {
                self.backlog(queues, series, mode, context)?.replay_purge(series.lane(), &sequences, bytes, context);
            }
            Record::Died { series, sequence, reason, bytes } => {
                self.backlog(queues, series, mode, context)?.replay_death(series.position(sequence), reason, bytes);
            }
            Record::Returned { series, sequence, attempts, lost, retry_at } => {
                let lane = self.backlog(queues, series, mode, context)?.lane(series.lane());
                let deferrals = lane.deferrals(sequence);
                lane.replay_return(sequence, Return { attempts, deferrals, is_lost: lost, retry_at }, context);
            }
            Record::Deferred { series, sequence, attempts, deferrals, retry_at } => {
                let how = Return { attempts, deferrals, is_lost: false, retry_at: Some(retry_at) };
                self.backlog(queues, series, mode, context)?.lane(series.lane()).replay_return(sequence, how, context);
            }
            Record::Deferrals { series, deferrals } => {
                self.backlog(queues, series, mode, context)?.lane(series.lane()).restore_deferrals(deferrals);
            }
            Record::KeyIndex { queue, part } => {
                queues.get_mut(queue)?.replay_index(&part, context);
                if mode == Mode::Replay {
                    part.note(queue, context);
                }
            }
            Record::Milestones { stream, milestones } => {
                queues.get_mut(stream)?.backlog_mut().restore_milestones(milestones);
            }
            Record::Purges { exchange, purges } => topology.get_mut(exchange)?.schedule_mut().restore_purges(purges),
            Record::DeliveryMark { series, below } => {
                self.backlog(queues, series, mode, context)?.lane(series.lane()).replay_mark(below);
            }
            Record::Lane { series, state } => match self.backlog(queues, series, mode, context) {
                Some(backlog) => backlog.restore_lane(series, *state),
                None => return drop_series(Destination::Queue(series.queue()), series, context),
            },
            Record::PlainLane { series, state } => match self.backlog(queues, series, mode, context) {
                Some(backlog) => backlog.restore_plain_lane(series, *state),
                None => return drop_series(Destination::Queue(series.queue()), series, context),
            },
            Record::Transient { series } => match queues.get_mut(series.queue()) {
                Some(queue) => {
                    queue.backlog_mut().note_change(context);
                    context.memory.add_garbage(u64::MAX);
                }
                None => return drop_series(Destination::Queue(series.queue()), series, context),
            },
            Record::QueueBytes { queue, bytes } => queues.get_mut(queue)?.backlog_mut().restore_bytes(bytes),
            Record::Schedule { exchange: id, state } => {
                let Some(exchange) = topology.get_mut(id) else {
                    return drop_series(Destination::Exchange(id), id.series(), context);
                };
                *exchange.schedule_mut() = Schedule::restored(id, *state);
                if mode == Mode::Replay {
                    exchange.schedule_mut().note_change(context);
                }
            }
            Record::Unscheduled { exchange, sequence, due } => {
                topology.get_mut(exchange)?.schedule_mut().forget(schedule::timer(due, sequence), context);
            }
            Record::SchedulePurged { exchange } => topology.get_mut(exchange)?.schedule_mut().clear(context),
            Record::Key { key, value, expires } => {
                Key::scope_of(key)
                    .filter(|id| queues.get(QueueId(*id)).is_some() || topology.get(ExchangeId(*id)).is_some())?;
                keys.restore(Key::from_stored(key), IdEntry::new(value, expires), &mut context.memory);
            }
            Record::KeysStored { until } => {
                keys.restore_stored_until(until);
                // A state in one piece does not say whether transient messages were stored, which are now garbage.
                if mode == Mode::Replay {
                    context.memory.add_garbage(u64::MAX);
                }
            }
            Record::NextId(next) => ids.skip_to(next),
            Record::Format2 => self.has_reached_format_2 = true,
            Record::Enqueued { .. }
            | Record::Scheduled { .. }
            | Record::Changed(_)
            | Record::Started
            | Record::Stopped { .. } => {}
        }
        Some(())
    }

    /// The lanes of the series' queue, which a record is about to change.
    fn backlog<'a>(
        &self,
        queues: &'a mut Queues,
        series: SeriesId,
        mode: Mode,
        context: &mut Context,
    ) -> Option<&'a mut Backlog> {
        let backlog = queues.get_mut(series.queue())?.backlog_mut();
        if mode == Mode::Replay {
            backlog.note_change(context);
        }
        // In format 1 a lane came with all those below it, and each start left a gap in every one.
        if !self.has_reached_format_2 && backlog.find_lane(series.lane()).is_none() {
            for priority in 0..series.lane() {
                backlog.lane(priority);
            }
        }
        Some(backlog)
    }

    /// At a start after a run in format 1, which journaled no marks, notes what may have been delivered.
    fn flag_unmarked(&self, hub: &mut Hub) {
        if !self.has_reached_format_2 {
            for lane in hub.queues.iter_mut().flat_map(|queue| queue.backlog_mut().lanes_mut()) {
                lane.replay_unmarked_start(self.undelivered_from.get(&lane.series()).copied());
            }
        }
    }

    /// Ends the recovery.
    pub(crate) fn finish(mut self, hub: &mut Hub) {
        self.apply_deferred(hub);
        while !hub.sweeps.is_empty() {
            hub.editor(Mode::Replay).sweep();
        }
        hub.context.journal.write(&Record::Started);
        if !self.has_reached_format_2 {
            hub.context.journal.write(&Record::Format2);
        }
        self.flag_unmarked(hub);
        hub.ids.leave_gap();
        hub.queues.start(&mut hub.context);
        for vhost in hub.context.tracer.vhosts() {
            hub.begin_trace(vhost);
        }
        for id in hub.topology.ids() {
            if hub.topology.get(id).is_some_and(|exchange| exchange.schedule().count() > 0) {
                hub.context.agenda.soon(Task::Release(id));
            }
        }
    }
}

fn apply_change(hub: &mut Hub, change: Change, mode: Mode) -> Option<()> {
    let exchange = if let Change::Exchange(id, Some(_)) = change { Some(id) } else { None };
    let applied = hub.editor(mode).change(change);
    if let Some(id) = exchange.filter(|_| applied.is_none()) {
        hub.context.changes.drop_scope(Destination::Exchange(id));
    }
    applied
}

/// The store holds a series whose owner is gone.
fn drop_series(owner: Destination, series: SeriesId, context: &mut Context) -> Option<()> {
    context.changes.drop_contents(owner, [series]);
    context.memory.add_garbage(u64::MAX);
    None
}
