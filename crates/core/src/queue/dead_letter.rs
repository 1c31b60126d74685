//! Dead letters: the order in which a queue's doomed messages leave, and what is written into each.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weirmq_wire::{ArrayBuf, Table, TableBuf, Value};

use super::backlog::Backlog;
use crate::ids::Position;
use crate::message::{Message, Parts, note, strings, without};
use crate::settings::Resolved;
use crate::time::{Timestamp, Uptime};

/// So many dead letters leave in the order of their deaths. Expiry waits for room; any others go in queue order.
const MAX_LINED_UP: usize = 1024;
/// One round of tries gives up after this many dead letters had to be kept.
const MAX_KEPT_PER_ROUND: u32 = 1024;
const RETRY_AFTER_PROGRESS: Duration = Duration::from_millis(20);
const RETRY_AFTER: Duration = Duration::from_secs(1);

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
        ["expired", "rejected", "maxlen", "delivery_limit"][self as usize]
    }
}

/// Where a queue's dead letters go.
#[derive(Clone, Debug)]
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

        let [a, b, c] = last_names;
        let mut headers = without(old, &["x-death", a, b, c, if rekeyed { "CC" } else { a }]);
        let keys = [routing_key].into_iter().chain(strings(old.get("CC"))).map(Value::Text).collect::<ArrayBuf>();
        let mut death = TableBuf::new().with("reason", facts[0]).with("queue", facts[1]);
        death =
            death.with("time", Value::Timestamp(now.0 / 1000)).with("exchange", facts[2]).with("routing-keys", &keys);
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
    without(notes, &[note::DIED_IN, note::CAME_BY, if rekeyed { note::BCC } else { note::DIED_IN }])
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

/// Which doomed message is next.
#[derive(Default)]
pub(crate) struct Procession {
    lined_up: VecDeque<Position>,
    /// Where the round over all doomed messages has come to.
    round: Option<Position>,
    kept_in_round: u32,
    moved_in_round: bool,
    /// The routing keys of kept letters. Later ones with these keys stay behind them.
    blocked: foldhash::HashSet<Box<[u8]>>,
    pub(super) retry_at: Option<Uptime>,
}

impl Procession {
    pub(super) fn has_room(&self) -> bool {
        self.lined_up.len() < MAX_LINED_UP
    }

    pub(super) fn line_up(&mut self, position: Position) {
        if self.has_room() {
            self.lined_up.push_back(position);
        }
    }

    pub(super) fn next(&mut self, backlog: &Backlog, now: Uptime) -> Option<Position> {
        let is_doomed = |at: &Position| backlog.lanes()[usize::from(at.lane())].doomed().contains(at.sequence());
        while self.lined_up.pop_front_if(|position| !is_doomed(position)).is_some() {}
        self.round = self.round.and_then(|from| backlog.doomed_from(from));
        if self.round.is_none() && self.retry_at.map_or(self.lined_up.is_empty(), |moment| moment <= now) {
            let lined_up = std::mem::take(&mut self.lined_up);
            *self = Self { lined_up, round: backlog.doomed_from(Position(0)), ..Self::default() };
        }
        self.round.or(self.lined_up.front().copied())
    }

    pub(crate) fn is_blocked(&self, letter: &Message) -> bool {
        !self.blocked.is_empty() && self.blocked.contains(letter.routing_key())
    }

    pub(super) fn moved(&mut self) {
        self.moved_in_round = true;
    }

    /// The letter that [`next`](Self::next) named stays, for a later round.
    pub(crate) fn keep(&mut self, letter: &Message, now: Uptime) {
        self.kept_in_round = self.kept_in_round.saturating_add(1);
        if self.kept_in_round <= MAX_KEPT_PER_ROUND {
            self.blocked.insert(letter.routing_key().into());
        }
        match self.round {
            Some(_) if self.kept_in_round >= MAX_KEPT_PER_ROUND => self.round = None,
            Some(at) => self.round = Some(at.successor()),
            None => _ = self.lined_up.pop_front(),
        }
        self.retry_at.get_or_insert(now + if self.moved_in_round { RETRY_AFTER_PROGRESS } else { RETRY_AFTER });
    }
}
