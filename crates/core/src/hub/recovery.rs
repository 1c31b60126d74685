//! Rebuilding the hub from a checkpoint's state and the journal after it.

use std::collections::BTreeMap;
use std::iter;

use super::Hub;
use crate::agenda::Task;
use crate::ids::{Map, StreamId, sorted};
use crate::message::Message;
use crate::schedule::{self, Schedule};
use crate::storage::KeyEntry;
use crate::storage::record::{Change, Record};

/// Left free at each start, for the ids that the journal never heard of.
const RESTART_GAP: u64 = 1 << 24;

/// Stored bytes that have the right checksum and still make no sense.
#[derive(Clone, Debug, thiserror::Error)]
#[error("a record cannot be decoded: {0}")]
pub struct BadRecord(String);

/// What a replay has to remember from one record to a later one.
#[derive(Default)]
pub(crate) struct Recovery {
    /// What the last record said, if that was of a clean stop.
    undelivered_from: Map<StreamId, u64>,
}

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

/// Says whose messages a stream holds, given a checkpoint's state: `queue 'orders' in vhost '/'`, for example.
pub fn stream_names(state: &[u8]) -> impl Fn(StreamId) -> Option<String> + use<> {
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
    move |stream| {
        let (subject, name, vhost) = names.get(&stream.queue().0)?;
        Some(format!("{subject} '{name}' in vhost '{}'", vhosts.get(vhost)?))
    }
}

impl Hub {
    /// Applies one batch, or a checkpoint's state.
    pub(crate) fn replay(&mut self, bytes: &[u8], recovery: &mut Recovery) -> Result<(), BadRecord> {
        self.streams.clear();
        for record in records(bytes) {
            match record? {
                Record::Enqueued { at, streams, message } => {
                    if !streams.is_empty() {
                        self.streams = streams.into_owned();
                    }
                    let message = stored(message)?;
                    for (index, stream) in self.streams.iter().enumerate() {
                        let Some(queue) = self.queues.get_mut(&stream.queue()) else { continue };
                        queue.backlog.push(stream.lane(), message.clone(), at, true, index > 0, &mut self.context);
                    }
                }
                Record::Scheduled { exchange, sequence, due, message } => {
                    let Some(exchange) = self.exchanges.get_mut(&exchange) else { continue };
                    exchange.schedule.insert(schedule::timer(due, sequence), stored(message)?, &mut self.context);
                }
                Record::Started => self.restart(recovery),
                Record::Stopped { undelivered_from } => {
                    recovery.undelivered_from = undelivered_from.into_iter().collect();
                    continue;
                }
                record => _ = self.replay_fact(record),
            }
            recovery.undelivered_from.clear();
        }
        Ok(())
    }

    /// A fact about something that is missing, as after a salvage, does nothing and returns `None`.
    fn replay_fact(&mut self, record: Record<'_>) -> Option<()> {
        let context = &mut self.context;
        let (queues, exchanges) = (&mut self.queues, &mut self.exchanges);
        match record {
            Record::Skipped { stream, next } => {
                queues.get_mut(&stream.queue())?.backlog.lane(stream.lane()).skip_to(next)
            }
            Record::Removed { stream, first, count, bytes } => {
                queues.get_mut(&stream.queue())?.backlog.replay_removal(stream, first, count, bytes, context)
            }
            Record::Purged { stream, sequences, bytes } => {
                queues.get_mut(&stream.queue())?.backlog.replay_purge(stream, &sequences, bytes, context)
            }
            Record::Doomed { stream, sequence, reason, bytes } => {
                queues.get_mut(&stream.queue())?.backlog.replay_doom(stream, sequence, reason, bytes)
            }
            Record::Returned { stream, sequence, attempts, lost, retry_at } => {
                queues
                    .get_mut(&stream.queue())?
                    .backlog
                    .lane(stream.lane())
                    .replay_return(sequence, attempts, lost, retry_at, context);
            }
            Record::Unscheduled { exchange, sequence, due } => {
                exchanges.get_mut(&exchange)?.schedule.forget(schedule::timer(due, sequence), context)
            }
            Record::SchedulePurged { exchange } => exchanges.get_mut(&exchange)?.schedule.clear(context),
            Record::Key { key, value, expires } => {
                self.keys.restore(key.to_vec(), KeyEntry { value: value.to_vec(), expires }, &mut context.memory)
            }
            Record::Changed(change) => self.apply(change.into_owned())?,
            Record::NextId(next) => self.next_id = self.next_id.max(next),
            Record::Lane { stream, state } => queues.get_mut(&stream.queue())?.backlog.restore_lane(stream, *state),
            Record::QueueBytes { queue, bytes } => queues.get_mut(&queue)?.backlog.restore_bytes(bytes),
            Record::Schedule { exchange, state } => {
                exchanges.get_mut(&exchange)?.schedule = Schedule::restored(exchange, *state)
            }
            Record::KeysStored { until } => {
                self.keys.restore_stored_until(until);
                // Every checkpoint ends with this record, and may have stored transient messages that are now garbage.
                context.memory.add_garbage(u64::MAX);
            }
            Record::Enqueued { .. } | Record::Scheduled { .. } | Record::Started | Record::Stopped { .. } => {}
        }
        Some(())
    }

    fn restart(&mut self, recovery: &Recovery) {
        self.next_id += RESTART_GAP;
        for lane in self.queues.values_mut().flat_map(|queue| queue.backlog.lanes_mut()) {
            lane.restart(recovery.undelivered_from.get(&lane.stream()).copied());
        }
    }

    /// Ends the replay.
    pub(crate) fn start(&mut self, recovery: &Recovery) {
        self.context.journal.write(&Record::Started);
        self.restart(recovery);
        self.pacers.exhaust(self.context.now.uptime);
        for id in sorted(self.queues.keys()) {
            let queue = self.queues.get_mut(&id).expect("it has just been listed");
            queue.restart_ordering();
            queue.touch(&mut self.context);
            self.context.agenda.soon(Task::Serve(id));
        }
        for id in sorted(self.exchanges.keys()).into_iter().filter(|id| self.exchanges[id].schedule.count() > 0) {
            self.context.agenda.soon(Task::Release(id));
        }
    }

    /// Journals which messages have never been delivered. No delivery may follow.
    pub(crate) fn stop(&mut self) {
        let durable =
            sorted(self.queues.keys()).into_iter().map(|id| &self.queues[&id]).filter(|queue| queue.spec.durable);
        let lanes = durable.flat_map(|queue| queue.backlog.lanes());
        let undelivered_from = lanes.map(|lane| (lane.stream(), lane.undelivered_from())).collect();
        self.context.journal.write(&Record::Stopped { undelivered_from });
    }
}
