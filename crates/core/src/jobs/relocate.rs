//! Moving one message for an operator: back to where it died, to another queue, or away.

use weirmq_wire::{Table, Value};

use crate::error::CommandError;
use crate::ids::{Map, QueueId, VhostId};
use crate::message::{Message, Parts, strings, without};
use crate::queue::{Seen, State};
use crate::routing::{Route, Sender};
use crate::wait::Traffic;

const REPLAY_COUNT: &str = "x-replay-count";

/// Where a parked message came from, as its headers say.
#[derive(Clone, Copy, Debug)]
pub struct Death<'a> {
    /// The queue that it last died in. Spring's recoverer names only the exchange and the routing key.
    pub queue: Option<&'a str>,
    /// From `x-death`, or `republished` for Spring's recoverer.
    pub reason: &'a str,
    exchange: &'a [u8],
    routing_key: &'a [u8],
}

impl<'a> Death<'a> {
    /// The message's last death, if it has had one.
    pub fn of(message: &'a Message) -> Option<Self> {
        let headers = message.headers();
        let bytes = |table: Table<'a>, name| table.get(name)?.as_bytes();
        if let Some((exchange, routing_key)) =
            bytes(headers, "x-original-exchange").zip(bytes(headers, "x-original-routingKey"))
        {
            return Some(Self { queue: None, reason: "republished", exchange, routing_key });
        }
        let Some(Value::Array(deaths)) = headers.get("x-death") else { return None };
        let Some(Value::Table(death)) = deaths.iter().next() else { return None };
        Some(Self {
            queue: Some(death.get("queue")?.as_str()?),
            reason: death.get("reason")?.as_str()?,
            exchange: bytes(death, "exchange").unwrap_or(message.exchange()),
            routing_key: strings(death.get("routing-keys")).next().unwrap_or(message.routing_key()),
        })
    }
}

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

/// Moves one message out of a queue, atomically. A dry run changes nothing.
pub(crate) fn relocate(
    sender: &mut Sender<'_>,
    id: QueueId,
    seen: &Seen,
    action: JobAction<'_>,
    dry_run: Option<&mut DryRun>,
) -> Result<MoveOutcome, CommandError> {
    let queue = sender.queues.require(id)?;
    let vhost = sender.access.vhost(queue.spec().vhost)?;
    let target = match (queue.state_of(seen.position), action) {
        (None, _) => return Ok(MoveOutcome::Gone),
        (Some(State::Unacknowledged), _) => Err(Skip::Unacknowledged),
        (_, JobAction::Discard) => Ok(None),
        (_, JobAction::Replay(Some(name))) => vhost.queue_named(name.as_bytes()).map(Some).ok_or(Skip::NoTarget),
        (_, JobAction::Replay(None)) => origin_of(sender, vhost.id(), &seen.message).map(Some),
    };
    let target = match target {
        Ok(target) => target,
        Err(skip) => return Ok(MoveOutcome::Skipped(skip)),
    };
    if let Some(target) = target {
        let (count, bytes) = dry_run.as_ref().and_then(|dry_run| dry_run.0.get(&target)).copied().unwrap_or_default();
        let load = (count + 1, bytes + seen.message.body().len() as u64);
        if !sender.queues.require(target)?.has_space_for(load.0, load.1)? {
            return Ok(MoveOutcome::Skipped(Skip::TargetFull));
        } else if let Some(dry_run) = dry_run {
            dry_run.0.insert(target, load);
            return Ok(MoveOutcome::Moved(Some(target)));
        }
        sender.context.require_room(Traffic::Bulk)?;
        sender.context.steps += 8;
        sender.apply(Route::to_queue(target, true), &replayed(&seen.message));
    }
    if dry_run.is_none() {
        sender.queues.require_mut(id)?.extract(seen, sender.context);
    }
    Ok(MoveOutcome::Moved(target))
}

/// The message as it was first published, with its history and a raised count.
fn replayed(message: &Message) -> Message {
    let count = message.headers().get(REPLAY_COUNT).and_then(|count| count.as_integer()).unwrap_or(0);
    let headers = without(message.headers(), &[REPLAY_COUNT, "x-delivery-count"])
        .with(REPLAY_COUNT, Value::I64(count.saturating_add(1)));
    let mut parts = Parts { notes: Table::default(), ..message.parts() };
    parts.properties.headers = Some(headers.as_table());
    if let Some(death) = Death::of(message) {
        (parts.exchange, parts.routing_key) = (death.exchange, death.routing_key);
    }
    parts.assemble()
}
