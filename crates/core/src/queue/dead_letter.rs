//! What is written into a dead letter.

use serde::{Deserialize, Serialize};
use weirmq_wire::{ArrayBuf, Table, TableBuf, Value};

use crate::message::{Message, Parts, note, strings, without};
use crate::settings::Resolved;
use crate::time::Timestamp;

/// Why a message died.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// Its time to live ran out.
    Expired,
    /// A consumer rejected it.
    Rejected,
    /// Its queue was full.
    MaxLength,
    /// It came back too often.
    DeliveryLimit,
}

impl Reason {
    pub(super) const ALL: [Self; 4] = [Self::Expired, Self::Rejected, Self::MaxLength, Self::DeliveryLimit];

    /// Its name in `x-death`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Rejected => "rejected",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

/// Where a queue's dead letters go.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DeadLettering {
    pub(crate) exchange: String,
    pub(crate) routing_key: Option<String>,
    /// Whether one that finds no room is kept.
    pub(crate) at_least_once: bool,
}

impl DeadLettering {
    pub(super) fn new(given: &Resolved<'_>) -> Option<Self> {
        Some(Self {
            exchange: given.text("dead-letter-exchange")?.to_owned(),
            routing_key: given.text("dead-letter-routing-key").map(str::to_owned),
            at_least_once: given.text("dead-letter-strategy") == Some("at-least-once"),
        })
    }

    /// The message as it leaves `queue`.
    pub(super) fn letter(&self, message: &Message, queue: &str, reason: Reason, now: Timestamp) -> Message {
        let Parts { exchange, routing_key, mut properties, notes, body } = message.parts();
        let old = properties.headers.unwrap_or_default();
        let facts = [Value::from(reason.name()), queue.into(), Value::Text(exchange)];
        let first_names = ["x-first-death-reason", "x-first-death-queue", "x-first-death-exchange"];
        let last_names = ["x-last-death-reason", "x-last-death-queue", "x-last-death-exchange"];
        let rekeyed = self.routing_key.is_some();

        let replaced = ["x-death", "x-last-death-reason", "x-last-death-queue", "x-last-death-exchange", "CC"];
        let mut headers = without(old, if rekeyed { &replaced } else { &replaced[..4] });
        let keys = [routing_key].into_iter().chain(strings(old.get("CC"))).map(Value::Text).collect::<ArrayBuf>();
        let mut death = TableBuf::new()
            .with("reason", reason.name())
            .with("queue", queue)
            .with("time", Value::Timestamp(now.0 / 1000))
            .with("exchange", Value::Text(exchange))
            .with("routing-keys", &keys);
        if let Some(expiration) = properties.expiration.take() {
            death.push("original-expiration", Value::Text(expiration.0));
        }
        headers.push("x-death", &with_death(old.get("x-death"), death.as_table()));
        for ((first, last), fact) in first_names.into_iter().zip(last_names).zip(facts) {
            if old.get(first).is_none() {
                headers.push(first, fact);
            }
            headers.push(last, fact);
        }

        let notes = with_trail(notes, queue, exchange, reason, rekeyed);
        properties.headers = Some(headers.as_table());
        let routing_key = self.routing_key.as_ref().map_or(routing_key, |key| key.as_bytes());
        Parts { exchange: self.exchange.as_bytes(), routing_key, properties, notes: notes.as_table(), body }.assemble()
    }
}

/// The latest death comes first. One in the same queue for the same reason raises that entry's count.
fn with_death(deaths: Option<Value<'_>>, death: Table<'_>) -> ArrayBuf {
    let deaths = if let Some(Value::Array(deaths)) = deaths { deaths } else { Default::default() };
    let as_same = |entry| match entry {
        Value::Table(entry) if ["queue", "reason"].iter().all(|name| entry.get(name) == death.get(name)) => Some(entry),
        _ => None,
    };
    let earlier = deaths.iter().find_map(as_same);
    let count = earlier.map_or(0, |entry| entry.get("count").and_then(|count| count.as_integer()).unwrap_or(1));
    let others = earlier.unwrap_or(death).iter().filter(|(name, _)| *name != b"count");
    let entry: TableBuf = [(&b"count"[..], Value::I64(count.saturating_add(1)))].into_iter().chain(others).collect();
    [Value::from(&entry)].into_iter().chain(deaths.iter().filter(|entry| as_same(*entry).is_none())).collect()
}

/// Notes do not reach clients, so the trail starts afresh when one republishes the message.
fn with_trail(notes: Table<'_>, queue: &str, exchange: &[u8], reason: Reason, rekeyed: bool) -> TableBuf {
    let unattended = reason != Reason::Rejected;
    let earlier = died_in(notes).iter().filter(|(name, _)| *name != queue.as_bytes());
    let died_in: TableBuf =
        earlier.map(|(name, open)| (name, Value::Bool(unattended && open == Value::Bool(true)))).collect();
    let came_by = strings(notes.get(note::CAME_BY)).filter(|name| *name != exchange).chain([exchange]);
    let replaced = [note::DIED_IN, note::CAME_BY, note::BCC];
    without(notes, if rekeyed { &replaced } else { &replaced[..2] })
        .with(note::DIED_IN, &died_in.with(queue, Value::Bool(unattended)))
        .with(note::CAME_BY, &came_by.map(Value::Text).collect::<ArrayBuf>())
}

/// The queues that a message has died in since it was published.
pub(crate) fn died_in(notes: Table<'_>) -> Table<'_> {
    if let Some(Value::Table(queues)) = notes.get(note::DIED_IN) { queues } else { Table::default() }
}

/// Whether the letter would come back to `queue` with no consumer having rejected it on the way.
pub(crate) fn closes_cycle(letter: &Message, queue: &str) -> bool {
    died_in(letter.notes()).get(queue) == Some(Value::Bool(true))
}
