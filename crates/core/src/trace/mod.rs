//! The trace: what has happened to each message that has an id.
//!
//! Events gather in blocks. Each block is appended to a stream of its vhost that no client sees, and a summary with a
//! Bloom filter of its ids to a second one. So they are journaled, replicated and dropped as any stream's messages are.

mod event;
pub(crate) mod firehose;
mod log;
mod result;
mod search;
mod spec;
mod summary;
mod tracker;

use std::time::Duration;

use self::event::Ids;
pub use self::event::{Cause, EventKind};
pub(crate) use self::event::{Event, Party};
use self::log::Log;
pub(crate) use self::log::Sealed;
pub use self::result::{MessageLocation, TraceEvent, TraceResult};
pub use self::search::{TraceCursor, TraceQuery, TraceSearch};
pub(crate) use self::spec::{STREAM_NAMES, TraceSpec};
pub use self::spec::{Trace, TraceSettings};
use crate::agenda::Task;
use crate::context::Context;
use crate::ids::{ExchangeId, Map, QueueId, VhostId, sorted};
use crate::message::Message;
use crate::routing::Destination;
use crate::time::Timestamp;

/// With the wait for the journal, a crash costs less than a second of events.
const SEAL_AFTER: Duration = Duration::from_millis(500);

/// The queue or the exchange where something happens.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a> {
    vhost: VhostId,
    place: Destination,
    name: &'a str,
}

impl<'a> Owner<'a> {
    pub(crate) fn queue(vhost: VhostId, id: QueueId, name: &'a str) -> Self {
        Self { vhost, place: Destination::Queue(id), name }
    }

    pub(crate) fn exchange(vhost: VhostId, id: ExchangeId, name: &'a str) -> Self {
        Self { vhost, place: Destination::Exchange(id), name }
    }
}

#[derive(Default)]
pub(crate) struct Tracer {
    /// One for each vhost that has a trace.
    logs: Map<VhostId, Box<Log>>,
    firehoses: foldhash::HashSet<VhostId>,
    is_on: bool,
}

impl Tracer {
    /// Whether any vhost has a trace or a firehose.
    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on
    }

    pub(crate) fn has_firehose(&self, vhost: VhostId) -> bool {
        self.firehoses.contains(&vhost)
    }

    /// The vhosts that have a trace.
    pub(crate) fn vhosts(&self) -> Vec<VhostId> {
        sorted(self.logs.keys())
    }

    pub(crate) fn vhost_count(&self) -> usize {
        self.logs.len()
    }

    pub(crate) fn switch(&mut self, vhost: VhostId, has_trace: bool, has_firehose: bool) {
        match has_trace {
            true => _ = self.logs.entry(vhost).or_default(),
            false => _ = self.logs.remove(&vhost),
        }
        match has_firehose {
            true => self.firehoses.insert(vhost),
            false => self.firehoses.remove(&vhost),
        };
        self.is_on = self.logs.len() + self.firehoses.len() > 0;
    }

    /// The events of a vhost from now on are this broker's.
    pub(crate) fn begin(&mut self, vhost: VhostId, now: Timestamp) {
        if let Some(log) = self.logs.get_mut(&vhost) {
            log.begin(now);
        }
    }

    pub(crate) fn has_sealed(&self, vhost: VhostId) -> bool {
        self.logs.get(&vhost).is_some_and(|log| log.has_sealed())
    }

    /// The next block for the vhost's streams.
    pub(crate) fn pop_sealed(&mut self, vhost: VhostId) -> Option<Sealed> {
        self.logs.get_mut(&vhost)?.pop_sealed()
    }
}

/// Closes the vhost's open block. `is_last` says that the broker stops.
pub(crate) fn seal(vhost: VhostId, is_last: bool, context: &mut Context) {
    if let Some(log) = context.tracer.logs.get_mut(&vhost) {
        context.steps += log.seal(context.now.wall, is_last);
    }
}

/// Records an event of a message, unless that has no id. Without the message, the event is known by its position.
/// Returns whether it belongs in the trace.
pub(crate) fn record(
    owner: Owner<'_>,
    event: Event,
    message: Option<&Message>,
    party: Option<Party<'_>>,
    context: &mut Context,
) -> bool {
    let named = match message {
        Some(message) if let Some(ids) = Ids::of(message) => Some((message, ids)),
        Some(_) => return false,
        None => None,
    };
    let now = context.now.wall;
    context.steps += message.map_or(0, |message| 1 + message.encoded_properties().len() as u64 / 128);
    write(owner.vhost, context, |log| log.add((owner, now), event, named, party))
}

pub(crate) fn record_emptying(owner: Owner<'_>, cause: Cause, context: &mut Context) {
    let now = context.now.wall;
    write(owner.vhost, context, |log| log.add_emptying(owner, now, cause));
}

/// It never waits. What finds no room, or would use up a disk that is nearly full, is left out and noted as a gap.
fn write(vhost: VhostId, context: &mut Context, add: impl FnOnce(&mut Log)) -> bool {
    let Some(log) = context.tracer.logs.get_mut(&vhost) else { return false };
    if log.open() {
        context.agenda.by_uptime(context.now.uptime + SEAL_AFTER, Task::SealTrace(vhost));
    }
    if log.is_behind() || context.alarm.is_some() {
        log.leave_out(context.now.wall);
        return true;
    }
    add(log);
    if log.is_full() {
        context.steps += log.seal(context.now.wall, false);
        context.agenda.soon(Task::StoreTrace(vhost));
    }
    true
}
