//! Whether a message is a dead letter, and where it came from.

use weirmq_wire::{Table, Value};

use crate::message::{Message, note, strings};
use crate::queue::{Browsed, Reason, died_in};

/// Where a parked message came from, as its headers say.
#[derive(Clone, Copy, Debug)]
pub struct Death<'a> {
    /// The queue that it last died in. Spring's recoverer names only the exchange and the routing key.
    pub queue: Option<&'a str>,
    /// From `x-death`, or `republished` for Spring's recoverer.
    pub reason: &'a str,
    pub(super) exchange: &'a [u8],
    pub(super) routing_key: &'a [u8],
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

/// Why a message is a dead letter where it lies now.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parked<'a> {
    /// The queue that it came from, if that is known.
    pub origin: Option<&'a str>,
    /// As in [`Death`].
    pub reason: &'a str,
}

impl<'a> Parked<'a> {
    /// `None` for a message in `queue` that has never died, has been replayed, or is back where it failed.
    /// `routed_origin` is the one queue that the headers of Spring's recoverer lead to.
    pub fn of(message: &'a Message, queue: &str, routed_origin: Option<&'a str>) -> Option<Self> {
        let death = Death::of(message)?;
        let origin = death.queue.or(routed_origin);
        let is_back =
            origin == Some(queue) || (death.reason == Reason::Expired.name() && has_failed_in(message, queue));
        (!is_back && !is_replayed(message)).then_some(Self { origin, reason: death.reason })
    }
}

impl Browsed {
    /// See [`Parked::of`]. A kept letter has died in its own queue.
    pub fn parked<'a>(&'a self, queue: &'a str, routed_origin: Option<&'a str>) -> Option<Parked<'a>> {
        match self.kept {
            Some(reason) => Some(Parked { origin: Some(queue), reason: reason.name() }),
            None => Parked::of(&self.seen.message, queue, routed_origin),
        }
    }

    /// Whether an operator has replayed it, and it has not died since.
    pub fn is_replayed(&self) -> bool {
        self.kept.is_none() && is_replayed(&self.seen.message)
    }
}

fn is_replayed(message: &Message) -> bool {
    message.notes().get(note::REPLAYED).is_some() && died_in(message.notes()).is_empty()
}

/// Whether a consumer of the queue has given the message up, as before a round through a wait queue.
fn has_failed_in(message: &Message, queue: &str) -> bool {
    let Some(Value::Array(deaths)) = message.headers().get("x-death") else { return false };
    let failures = [Reason::Rejected, Reason::DeliveryLimit].map(|reason| Some(Value::from(reason.name())));
    deaths.iter().any(|death| match death {
        Value::Table(death) => death.get("queue") == Some(queue.into()) && failures.contains(&death.get("reason")),
        _ => false,
    })
}
