//! An operator's moves: sending dead letters back, discarding messages, and importing them.

use weirmq_wire::{Table, Value};

use super::{Hub, Outcome};
use crate::access::{Actor, Right};
use crate::error::{Error, Failure, refusal, refuse};
use crate::ids::{Map, QueueId, VhostId};
use crate::message::{Message, Parts, strings, without};
use crate::queue::{Room, Seen, State};
use crate::routing::Origin;
use crate::settings::Subject;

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
#[derive(Clone, Copy, Debug)]
pub enum Order<'a> {
    /// It is deleted.
    Discard,
    /// It goes to the queue of this name, or else back to where it died.
    Replay(Option<&'a str>),
}

/// What has become of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It has been discarded, or replayed to this queue.
    Moved(Option<QueueId>),
    /// It stays.
    Skipped(Skip),
    /// It had left the queue by itself.
    Gone,
}

impl Hub {
    /// The one queue that a parked message came from.
    pub fn origin_of(&mut self, vhost: VhostId, message: &Message) -> Result<QueueId, Skip> {
        let (vhost, death) = self.vhosts.get(&vhost).zip(Death::of(message)).ok_or(Skip::NoTarget)?;
        if let Some(name) = death.queue {
            return vhost.queue(name).or(Err(Skip::NoTarget));
        }
        let exchange = *vhost.exchanges.get(death.exchange).ok_or(Skip::NoTarget)?;
        let probe =
            Parts { routing_key: death.routing_key, properties: message.properties(), ..Parts::default() }.assemble();
        self.find_route(exchange, &probe, Origin::Probe).or(Err(Skip::NoTarget))?;
        match self.router.route.queues[..] {
            [] => Err(Skip::NoTarget),
            [only] => Ok(only),
            _ => Err(Skip::SeveralTargets),
        }
    }

    /// Whether the dead letters of a queue have somewhere to go, as far as that can be told without one of them.
    pub fn has_working_dead_letter_exchange(&mut self, id: QueueId) -> bool {
        let found = self.queues.get(&id).and_then(|queue| {
            let settings = queue.settings.dead_lettering.as_ref()?;
            Some((self.vhosts[&queue.spec.vhost].exchange(&settings.exchange).ok()?, settings.routing_key.clone()))
        });
        let Some((exchange, routing_key)) = found else { return false };
        let (has_bindings, matches_headers) = (
            !self.exchanges[&exchange].bindings().is_empty(),
            self.exchanges[&exchange].spec.routing_kind() == "headers",
        );
        let probe =
            Parts { routing_key: routing_key.as_deref().unwrap_or_default().as_bytes(), ..Parts::default() }.assemble();
        (has_bindings && (routing_key.is_none() || matches_headers))
            || (self.find_route(exchange, &probe, Origin::Probe).is_ok() && !self.router.route.queues.is_empty())
    }

    /// The queue of this name, if the actor may do this to its messages.
    pub fn authorize_order(&self, actor: Actor<'_>, name: &str, order: Order<'_>) -> Result<QueueId, Error> {
        let id = self.find_queue(actor, Some(Right::Read), name)?;
        if let Order::Replay(to) = order {
            self.vhost(actor.vhost)?.authorize(actor, Right::Write, Subject::Exchange, "")?;
            to.map_or(Ok(id), |to| self.vhost(actor.vhost)?.queue(to))?;
        }
        Ok(id)
    }

    /// Moves one message, atomically.
    /// With `rehearsed`, nothing changes, and that holds what each queue would have taken.
    pub fn obey(
        &mut self,
        id: QueueId,
        seen: &Seen,
        order: Order<'_>,
        rehearsed: Option<&mut Rehearsed>,
    ) -> Result<Fate, Failure> {
        let queue = self.queues.get(&id).ok_or_else(|| refusal!(NotFound, "the queue has been deleted"))?;
        let vhost = queue.spec.vhost;
        let target = match (queue.state_of(seen.position), order) {
            (None, _) => return Ok(Fate::Gone),
            (Some(State::Unacknowledged), _) => Err(Skip::Unacknowledged),
            (_, Order::Discard) => Ok(None),
            (_, Order::Replay(Some(name))) => self.vhosts[&vhost].queue(name).map(Some).or(Err(Skip::NoTarget)),
            (_, Order::Replay(None)) => self.origin_of(vhost, &seen.message).map(Some),
        };
        let target = match target {
            Ok(target) => target,
            Err(skip) => return Ok(Fate::Skipped(skip)),
        };
        let is_rehearsal = rehearsed.is_some();
        if let Some(target) = target {
            let mut alone = (0, 0);
            let load = rehearsed.map_or(&mut alone, |rehearsed| rehearsed.0.entry(target).or_default());
            let with_this = (load.0 + 1, load.1 + seen.message.body().len() as u64);
            if self.queues[&target].is_overrun_by(with_this.0, with_this.1) {
                return Ok(Fate::Skipped(Skip::TargetFull));
            }
            *load = with_this;
        }
        if !is_rehearsal {
            if target.is_some() && (self.alarm.is_some() || self.context.is_congested()) {
                return Err(Failure::Stalled);
            }
            target.into_iter().for_each(|target| self.put(target, &replayed(&seen.message)));
            self.queues.get_mut(&id).expect("it has just been found").extract(seen, &mut self.context);
        }
        Ok(Fate::Moved(target))
    }

    /// Appends messages to a queue, all or none. They are not routed, delayed or dropped as duplicates.
    pub fn import(&mut self, actor: Actor<'_>, name: &str, messages: &[Message]) -> Result<(), Failure> {
        let vhost = self.vhost(actor.vhost)?;
        vhost.authorize(actor, Right::Write, Subject::Exchange, "")?;
        let (id, bytes) = (vhost.queue(name)?, messages.iter().map(|message| message.body().len() as u64).sum());
        messages.iter().try_for_each(|message| self.check_properties(actor, message))?;
        if self.queues[&id].room_for(messages.len() as u64, bytes) != Room::Yes {
            refuse!(
                PreconditionFailed,
                "{} has no room for {} more messages",
                vhost.named(Subject::Queue, name),
                messages.len()
            );
        } else if self.alarm.is_some() || self.context.is_congested() {
            return Err(Failure::Stalled);
        }
        messages.iter().for_each(|message| self.put(id, message));
        Ok(())
    }

    fn put(&mut self, id: QueueId, message: &Message) {
        self.router.lead_to(id);
        self.enqueue(message, &mut Outcome::default(), |_| {});
    }
}

/// What a dry run would have put into each queue so far.
#[derive(Default)]
pub struct Rehearsed(Map<QueueId, (u64, u64)>);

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
