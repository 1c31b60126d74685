//! One exchange of a history. Every message has a label, which its routing key, a header and two properties repeat.

use fastrand::Rng;
use weirmq_core::BindingRequest;
use weirmq_core::settings::Subject;
use weirmq_wire::{TableBuf, Value};

use super::Plan;
use super::settings::{Deduplication, Given, one_in};
use crate::machine::Machine;

pub(crate) const LABELS: u8 = 4;

pub(crate) fn routing_key(label: u8) -> String {
    format!("label.{label}")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Routing {
    Direct,
    Fanout,
    Topic,
    Headers,
    HashOfLabel,
    HashOfMessageId,
}

/// A queue or an exchange, by its index in the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Queue(usize),
    Exchange(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Binding {
    pub(super) to: Place,
    /// Without one it matches every message.
    pub(super) label: Option<u8>,
}

#[derive(Clone, Debug)]
pub(crate) struct ExchangePlan {
    pub(crate) name: String,
    pub(crate) routing: Routing,
    pub(crate) deduplication: Option<Deduplication>,
    pub(crate) honours_x_delay: bool,
    kind: &'static str,
    pub(super) bindings: Vec<Binding>,
    pub(super) alternate: Option<usize>,
    pub(super) given: Given,
}

impl ExchangePlan {
    pub(super) fn draw(index: usize, routing: Routing, random: &mut Rng) -> Self {
        let mut given = Given::draw(Subject::Exchange, random);
        let mut kind = match routing {
            Routing::Direct => "direct",
            Routing::Fanout => "fanout",
            Routing::Topic => "topic",
            Routing::Headers => "headers",
            Routing::HashOfLabel | Routing::HashOfMessageId => "x-consistent-hash",
        };
        match (routing, random.u8(..4)) {
            (Routing::HashOfMessageId, _) => given.set("hash-property", Some("message_id")),
            (Routing::HashOfLabel, 0) => given.set("hash-header", Some("label")),
            (Routing::HashOfLabel, 1) => given.set("hash-property", Some("correlation_id")),
            (Routing::HashOfLabel, 2) => given.set("hash-property", Some("timestamp")),
            _ => {}
        }
        let (honours_x_delay, deduplicates) = (one_in(random, 4), one_in(random, 3));
        if honours_x_delay && random.bool() {
            given.set("x-delayed-type", Some(kind));
            kind = "x-delayed-message";
        } else {
            given.flag("x-delayed-exchange", honours_x_delay);
        }
        if deduplicates && kind == "fanout" && random.bool() {
            kind = "x-message-deduplication";
        } else {
            given.flag("x-message-deduplication", deduplicates);
        }
        let deduplication = deduplicates.then(|| Deduplication::draw(&mut given, random));
        let (name, bindings) = (format!("x{index}"), Vec::new());
        Self { name, routing, deduplication, honours_x_delay, kind, bindings, alternate: None, given }
    }

    /// Whether each message goes to just one of its queues.
    pub(crate) fn hashes(&self) -> bool {
        matches!(self.routing, Routing::HashOfLabel | Routing::HashOfMessageId)
    }

    /// Whether other exchanges may lead to it. The model follows ids and hashes only at a message's first exchange.
    pub(super) fn only_routes(&self) -> bool {
        !self.hashes() && self.deduplication.is_none()
    }

    pub(super) fn bind(&mut self, to: Place, random: &mut Rng) {
        let has_label = match self.routing {
            Routing::Direct => true,
            Routing::Topic | Routing::Headers => !one_in(random, 3),
            Routing::Fanout | Routing::HashOfLabel | Routing::HashOfMessageId => false,
        };
        self.bindings.push(Binding { to, label: has_label.then(|| random.u8(..LABELS)) });
    }

    pub(super) fn set_alternate(&mut self, index: usize, name: &str) {
        self.alternate = Some(index);
        self.given.set("alternate-exchange", Some(name));
    }

    /// All that it leads to must exist.
    pub(super) fn declare(&self, plan: &Plan, machine: &mut Machine) {
        machine.declare_exchange(&self.name, self.kind, self.given.arguments.as_table());
        machine.set_policy(Subject::Exchange, &self.name, self.given.policy.clone());
        for binding in &self.bindings {
            let (subject, destination) = match binding.to {
                Place::Queue(index) => (Subject::Queue, &plan.queues[index].name),
                Place::Exchange(index) => (Subject::Exchange, &plan.exchanges[index].name),
            };
            let key = match (self.routing, binding.label) {
                (Routing::Direct, Some(label)) => routing_key(label),
                (Routing::Topic, Some(label)) => format!("*.{label}"),
                (Routing::Topic, None) => "#".to_owned(),
                // The weight, where it hashes.
                _ => "1".to_owned(),
            };
            let header = binding.label.filter(|_| self.routing == Routing::Headers);
            let arguments: TableBuf = header.map(|label| ("label", Value::U8(label))).into_iter().collect();
            let arguments = arguments.as_table();
            machine.bind(BindingRequest { source: &self.name, subject, destination, key: &key, arguments });
        }
    }
}
