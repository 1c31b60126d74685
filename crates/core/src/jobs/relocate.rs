//! Moving one message for an operator: back to where it died, to another queue, or away.

use weirmq_wire::{TableBuf, Value};

use super::Death;
use crate::error::CommandError;
use crate::ids::{Map, QueueId, VhostId};
use crate::message::{Message, Parts, note, without};
use crate::queue::{Browsed, State};
use crate::routing::{Route, Sender};
use crate::trace::{Event, EventKind, Party};
use crate::wait::Traffic;

const REPLAY_COUNT: &str = "x-replay-count";

/// Why a message stays where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    /// It names no queue that exists.
    NoTarget,
    /// Its original exchange and routing key lead to more than one.
    SeveralTargets,
    /// That queue has no room.
    TargetFull,
    /// A consumer holds it.
    Unacknowledged,
}

/// What is to become of a message.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub enum JobAction<'a> {
    /// It is deleted.
    Discard,
    /// It goes to the queue of this name, or else back to where it died.
    Replay(Option<&'a str>),
}

/// What has become of it.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveOutcome {
    /// It has been discarded, or replayed to this queue.
    Moved(Option<QueueId>),
    /// It stays.
    Skipped(Skip),
    /// It had left the queue by itself.
    Gone,
}

/// What a dry run would have put into each queue so far: how many messages, and their bytes.
#[doc(hidden)]
#[derive(Default)]
pub struct DryRun(Map<QueueId, (u64, u64)>);

/// The one queue that a parked message came from.
pub(crate) fn origin_of(sender: &mut Sender<'_>, vhost: VhostId, message: &Message) -> Result<QueueId, Skip> {
    let (vhost, death) = sender.access.vhost(vhost).ok().zip(Death::of(message)).ok_or(Skip::NoTarget)?;
    if let Some(name) = death.queue {
        return vhost.queue_named(name.as_bytes()).ok_or(Skip::NoTarget);
    }
    let exchange = vhost.exchange_named(death.exchange).ok_or(Skip::NoTarget)?;
    let probe = Parts { routing_key: death.routing_key, properties: message.properties(), ..Parts::default() };
    match sender.probe(exchange, &probe.assemble())[..] {
        [] => Err(Skip::NoTarget),
        [only] => Ok(only),
        _ => Err(Skip::SeveralTargets),
    }
}

/// Moves one message out of a queue, atomically, or copies it out of a stream. A dry run changes nothing.
pub(crate) fn relocate(
    sender: &mut Sender<'_>,
    id: QueueId,
    found: &Browsed,
    (action, user): (JobAction<'_>, &str),
    dry_run: Option<&mut DryRun>,
) -> Result<MoveOutcome, CommandError> {
    let (queue, seen, is_kept) = (sender.queues.require(id)?, &found.seen, found.kept.is_some());
    let vhost = sender.access.vhost(queue.spec().vhost)?;
    let target = match (queue.state_of(seen.position), action) {
        (None, _) if !is_kept => return Ok(MoveOutcome::Gone),
        (Some(State::Unacknowledged), _) => Err(Skip::Unacknowledged),
        (_, JobAction::Discard) => Ok(None),
        (_, JobAction::Replay(Some(name))) => vhost.queue_named(name.as_bytes()).map(Some).ok_or(Skip::NoTarget),
        (_, JobAction::Replay(None)) if is_kept => Ok(Some(id)),
        (_, JobAction::Replay(None)) => origin_of(sender, vhost.id(), &seen.message).map(Some),
    };
    let target = match target {
        Ok(target) => target,
        Err(skip) => return Ok(MoveOutcome::Skipped(skip)),
    };
    if let Some(target) = target {
        let (count, bytes) = dry_run.as_ref().and_then(|dry_run| dry_run.0.get(&target)).copied().unwrap_or_default();
        // A queue that can refuse messages counts its kept letters against its length already.
        let is_counted = is_kept && target == id && sender.queues.require(id)?.may_refuse();
        let load = (count + u64::from(!is_counted), bytes + seen.message.body().len() as u64);
        if !sender.queues.require(target)?.has_space_for(load.0, load.1)? {
            return Ok(MoveOutcome::Skipped(Skip::TargetFull));
        } else if let Some(dry_run) = dry_run {
            dry_run.0.insert(target, load);
            return Ok(MoveOutcome::Moved(Some(target)));
        }
        sender.context.require_room(Traffic::Bulk)?;
        sender.context.steps += 8;
        let (route, message) = (Route::to_queue(target, true), replayed(found));
        trace_move(sender, id, found, EventKind::Replayed, user);
        sender.trace_route(&route, &message, None, None);
        sender.apply(route, &message);
    } else if dry_run.is_none() {
        trace_move(sender, id, found, EventKind::Discarded, user);
    }
    let queue = sender.queues.require_mut(id)?;
    if dry_run.is_none() && !queue.is_stream() {
        queue.extract(found, sender.context);
    }
    Ok(MoveOutcome::Moved(target))
}

fn trace_move(sender: &mut Sender<'_>, id: QueueId, Browsed { seen, .. }: &Browsed, kind: EventKind, user: &str) {
    if let Some(queue) = sender.queues.get(id) {
        let event =
            Event { next_position: queue.is_stream().then_some(seen.position), ..Event::at(kind, seen.position) };
        queue.trace(event, Some(&seen.message), Some(Party { user, ..Party::default() }), sender.context);
    }
}

/// The message as it was first published, with its history and a raised count.
fn replayed(Browsed { seen, kept }: &Browsed) -> Message {
    let (message, notes) = (&seen.message, TableBuf::new().with(note::REPLAYED, Value::Bool(true)));
    let count = message.headers().get(REPLAY_COUNT).and_then(|count| count.as_integer()).unwrap_or(0);
    let headers = without(message.headers(), &[REPLAY_COUNT, "x-delivery-count"])
        .with(REPLAY_COUNT, Value::I64(count.saturating_add(1)));
    let mut parts = Parts { notes: notes.as_table(), ..message.parts() };
    parts.properties.headers = Some(headers.as_table());
    // A kept letter has not been readdressed yet.
    if let Some(death) = Death::of(message).filter(|_| kept.is_none()) {
        (parts.exchange, parts.routing_key) = (death.exchange, death.routing_key);
    }
    parts.assemble()
}
