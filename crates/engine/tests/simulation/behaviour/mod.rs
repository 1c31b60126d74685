//! One behaviour at a time, with a disk that never fails and a clock that moves only when told to.

mod alarms;
mod bounds;
mod crowds;
mod dead_letters;
mod delivery;
mod duplicates;
mod expiry;
mod fairness;
mod flags;
mod jobs;
mod memory;
mod pacing;
mod prefetch;
mod priorities;
mod rabbitmq;
mod repeats;
mod retries;
mod retry_after;
mod runs;
mod schedules;
mod storage;
mod streams;
mod trace;
mod transactions;

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use weirmq_core::settings::Subject;
use weirmq_core::{BindingRequest, Depth, Limits};
use weirmq_engine::Worker;
use weirmq_simulator::{Client, Event, Hardware, Machine, Runner};
use weirmq_wire::{Method, Properties, Short, Table, TableBuf, Value};

const DEDUPLICATES: (&str, Value<'_>) = ("x-message-deduplication", Value::Bool(true));

fn int(number: i64) -> Value<'static> {
    Value::I64(number)
}

fn table(entries: &[(&str, Value<'_>)]) -> TableBuf {
    entries.iter().copied().collect()
}

/// The arguments that send dead letters to a queue.
fn dead_letters_to<'a>(queue: &'a str, more: &[(&'a str, Value<'a>)]) -> Vec<(&'a str, Value<'a>)> {
    [&[("x-dead-letter-exchange", "".into()), ("x-dead-letter-routing-key", queue.into())], more].concat()
}

/// The same for the queue `dead`.
fn to_dead<'a>(more: &[(&'a str, Value<'a>)]) -> Vec<(&'a str, Value<'a>)> {
    dead_letters_to("dead", more)
}

fn binding<'a>(source: &'a str, queue: &'a str, arguments: Table<'a>) -> BindingRequest<'a> {
    BindingRequest { source, subject: Subject::Queue, destination: queue, key: "", arguments }
}

fn names(events: &[Event]) -> Vec<&'static str> {
    events.iter().map(|event| event.method().name()).collect()
}

fn texts(events: &[Event]) -> Vec<&str> {
    events.iter().map(Event::text).collect()
}

/// The bodies, where they are numbers.
fn numbers(events: &[Event]) -> Vec<usize> {
    events.iter().map(|event| event.text().parse().unwrap()).collect()
}

/// A broker with the queue `dead`. Client 0 declares and publishes, with confirms unless it is told otherwise.
struct Rig {
    machine: Machine,
    clients: Vec<Client>,
}

impl Deref for Rig {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Machine {
        &mut self.machine
    }
}

impl Rig {
    fn boot(hardware: Hardware) -> Self {
        let mut rig = Self { machine: Machine::boot(hardware).unwrap(), clients: Vec::new() };
        rig.connect();
        rig.call(0, Method::ConfirmSelect { no_wait: false });
        rig.declare("dead", &[]);
        rig
    }

    /// With the queue `q`.
    fn new(arguments: &[(&str, Value<'_>)]) -> Self {
        let mut rig = Self::boot(Hardware::new(1));
        rig.declare("q", arguments);
        rig
    }

    /// With the queue `q`, and with caches and files of their usual sizes.
    fn full_size(limits: Limits) -> Self {
        let mut hardware = Hardware::new(1);
        let store = weirmq_store::Options { reserve_bytes: 1 << 20, ..weirmq_store::Options::default() };
        hardware.options = weirmq_engine::Options { limits, store, ..weirmq_engine::Options::default() };
        let mut rig = Self::boot(hardware);
        rig.declare("q", &[]);
        rig
    }

    /// With the queue `q`, bound to the exchange `x`.
    fn behind_exchange(kind: &str, arguments: &[(&str, Value<'_>)]) -> Self {
        let mut rig = Self::new(&[]);
        rig.declare_exchange("x", kind, table(arguments).as_table());
        rig.bind_queue("q", "x", "");
        rig
    }

    /// Declares the queues `0`, `1` and so on, and binds them to `amq.fanout`.
    fn add_crowd(&mut self, count: usize) {
        self.hardware.check_every = count as u64;
        for name in (0..count).map(|number| number.to_string()) {
            self.declare_queue(&name, Table::default());
            self.bind(binding("amq.fanout", &name, Table::default()));
        }
        self.settle();
    }

    fn bind_queue(&mut self, queue: &str, exchange: &str, routing_key: &str) {
        let arguments = Table::default();
        let events = self.call(0, Method::QueueBind { queue, exchange, routing_key, no_wait: false, arguments });
        assert_eq!(events[0].method(), Method::QueueBindOk);
    }

    /// Syncs what is journaled, cuts the power, and starts again some time later.
    fn crash(&mut self, down_ms: u64) {
        self.want_sync();
        self.settle();
        self.cut_power(down_ms);
    }

    /// The same, with no sync.
    fn cut_power(&mut self, down_ms: u64) {
        let mut hardware = self.hardware.clone();
        hardware.disk.crash();
        hardware.elapsed += Duration::from_millis(down_ms);
        *self = Self::boot(hardware);
    }

    fn connect(&mut self) -> usize {
        self.clients.push(Client::connect(&mut self.machine));
        self.clients.len() - 1
    }

    /// A new client whose channel confirms, or is transactional, as the method asks.
    fn connect_with(&mut self, select: Method<'_>) -> usize {
        let client = self.connect();
        self.call(client, select);
        client
    }

    /// Runs the connections, the timer, and of the other workers only these.
    fn run_with(&mut self, workers: &[Worker]) {
        let mut runners = self.runners();
        runners.retain(|runner| match runner {
            Runner::Connection(_) => true,
            Runner::Worker(worker) => *worker == Worker::Timer || workers.contains(worker),
        });
        self.run(&runners);
        self.clients.iter_mut().for_each(Client::read);
    }

    /// Runs everything but the clock.
    fn settle(&mut self) {
        self.run_with(&Worker::ALL);
    }

    /// Moves all that is in memory to disk.
    fn checkpoint(&mut self) {
        self.want_checkpoint();
        self.settle();
    }

    /// Makes memory short or not, and waits for the gauge to see it.
    fn set_memory_short(&mut self, is_short: bool) {
        self.hardware.is_memory_short = is_short;
        self.wait(1000);
    }

    /// Lets time pass, waking the broker exactly when it has asked to be woken.
    fn wait(&mut self, ms: u64) {
        let mut left = Duration::from_millis(ms);
        while !left.is_zero() {
            let step = self.sleep_left(Worker::Timer).map_or(left, |wait| wait.min(left));
            self.pass(step);
            self.settle();
            left -= step;
        }
    }

    /// What a client has got since it was last asked.
    fn events(&mut self, client: usize) -> Vec<Event> {
        self.settle();
        self.clients[client].events.drain(..).collect()
    }

    fn call(&mut self, client: usize, method: Method<'_>) -> Vec<Event> {
        self.clients[client].send(method);
        self.events(client)
    }

    fn try_declare(&mut self, queue: &str, arguments: &[(&str, Value<'_>)]) -> Vec<Event> {
        let arguments = table(arguments);
        let arguments = arguments.as_table();
        self.call(
            0,
            Method::QueueDeclare {
                queue,
                passive: false,
                durable: true,
                exclusive: false,
                auto_delete: false,
                no_wait: false,
                arguments,
            },
        )
    }

    fn declare(&mut self, queue: &str, arguments: &[(&str, Value<'_>)]) {
        let events = self.try_declare(queue, arguments);
        assert!(matches!(events[0].method(), Method::QueueDeclareOk { .. }), "{:?}", events[0].method());
    }

    /// Sends a persistent, mandatory message, and does not wait.
    fn send(&mut self, client: usize, route: (&str, &str), body: &str, headers: &[(&str, Value<'_>)]) {
        let ttl = headers.iter().find(|(name, _)| *name == "expiration").map(|(_, ttl)| ttl.to_string());
        let headers = table(headers);
        let expiration = ttl.as_ref().map(|ttl| Short(ttl.as_bytes()));
        let properties = Properties {
            headers: Some(headers.as_table()),
            delivery_mode: Some(2),
            expiration,
            ..Properties::default()
        };
        self.clients[client].publish(route, true, properties, body.as_bytes());
    }

    /// Publishes to a queue, and returns the names of the answers. The header `expiration` is also that property.
    fn publish(&mut self, queue: &str, body: &str, headers: &[(&str, Value<'_>)]) -> Vec<&'static str> {
        self.send(0, ("", queue), body, headers);
        names(&self.events(0))
    }

    fn fill(&mut self, queue: &str, count: usize, headers: &[(&str, Value<'_>)]) {
        (0..count).for_each(|number| self.send(0, ("", queue), &number.to_string(), headers));
        self.events(0);
    }

    /// A new client that consumes.
    fn consume(&mut self, queue: &str, prefetch: u16) -> usize {
        let client = self.connect();
        self.clients[client].set_prefetch(prefetch, false);
        self.clients[client].subscribe(queue, queue, false);
        self.settle();
        self.clients[client].events.pop_front();
        client
    }

    fn ack(&mut self, client: usize, delivery: &Event) -> Vec<Event> {
        self.call(client, Method::BasicAck { delivery_tag: delivery.tag(), multiple: false })
    }

    fn nack(&mut self, client: usize, delivery: &Event, requeue: bool) -> Vec<Event> {
        self.call(client, Method::BasicNack { delivery_tag: delivery.tag(), multiple: false, requeue })
    }

    fn disconnect(&mut self, client: usize) {
        self.machine.disconnect(self.clients[client].id);
        self.settle();
    }

    /// Takes every message that `basic.get` gives.
    fn drain(&mut self, queue: &str) -> Vec<Event> {
        std::iter::from_fn(|| {
            self.call(0, Method::BasicGet { queue, no_ack: true }).pop().filter(|event| event.delivery().is_some())
        })
        .collect()
    }

    fn depth(&self, queue: &str) -> Depth {
        self.queue(queue).unwrap().depth()
    }
}

/// The text with which the broker has closed the channel.
fn refusal(events: &[Event]) -> &str {
    match events.last().map(Event::method) {
        Some(Method::ChannelClose { reply_text, .. }) => reply_text,
        other => panic!("the channel is not closed: {other:?}"),
    }
}
