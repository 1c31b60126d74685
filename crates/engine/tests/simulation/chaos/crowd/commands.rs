//! What operators and clients do to a crowd, mostly to hundreds of things at once.

use std::ops::Range;
use std::time::Duration;

use weirmq_core::settings::{ApplyTo, PolicyKind, PolicySpec, Subject};
use weirmq_core::{BindingRequest, Conditions, Declaration, ExchangeDeclaration};
use weirmq_simulator::{Checked, Client, Runner, one_in, promise};
use weirmq_wire::{Method, Properties, Table, TableBuf, Value};

use super::catalog::{Binding, Contents, EXCHANGES};
use super::{Crowd, Subscriber};

const VHOSTS: [&str; 3] = ["/", "second", "third"];
const LABELS: u32 = 3;
const POLICIES: u32 = 200;
/// The lowest few queues get the most bindings and consumers, and are deleted the most.
const POPULAR_QUEUES: u32 = 3;

fn label_table(label: u32) -> TableBuf {
    TableBuf::new().with("label", Value::I64(label.into()))
}

impl Crowd {
    pub(super) fn command(&mut self) -> Checked {
        let vhost = self.random.choice(VHOSTS).unwrap();
        let Some(contents) = self.catalog.get(vhost) else {
            self.machine.add_vhost(vhost);
            self.catalog.insert(vhost.to_owned(), Contents::default());
            return Ok(());
        };
        let exchange = self.random.choice(EXCHANGES).unwrap();
        let has_exchange = contents.exchanges.contains_key(exchange);
        match self.random.u8(..24) {
            _ if contents.queues.is_empty() => self.declare_queues(vhost),
            0..2 => self.declare_queues(vhost),
            2..7 => self.bind(vhost, exchange),
            7..10 => self.change_policies(vhost),
            10..13 => return self.subscribe(vhost),
            13..15 => self.delete_queues(vhost),
            15..17 if has_exchange => {
                self.machine.command_in(vhost, |hub, actor| hub.delete_exchange(actor, exchange, false)).unwrap();
                self.contents(vhost).exchanges.remove(exchange);
            }
            17..19 if vhost != "/" => self.delete_vhost(vhost),
            _ if has_exchange => return self.publish(vhost, exchange),
            _ => self.bind(vhost, exchange),
        }
        Ok(())
    }

    fn contents(&mut self, vhost: &str) -> &mut Contents {
        self.catalog.get_mut(vhost).unwrap()
    }

    fn draw_range(&mut self) -> Range<u32> {
        let start = if self.random.bool() { 0 } else { self.random.u32(..self.width / 2) };
        start..self.random.u32(self.width / 2..=self.width)
    }

    /// Many queues once each, or one queue many times.
    fn draw_queues(&mut self, vhost: &str) -> Vec<u32> {
        let (range, popular) =
            (self.draw_range(), one_in(&mut self.random, 3).then(|| self.random.u32(..POPULAR_QUEUES)));
        let queues = range.map(|queue| popular.unwrap_or(queue));
        queues.filter(|queue| self.catalog[vhost].queues.contains_key(queue)).collect()
    }

    fn declare_queues(&mut self, vhost: &str) {
        for queue in self.draw_range() {
            let declaration = Declaration { name: &queue.to_string(), durable: true, ..Declaration::default() };
            self.machine.command_in(vhost, |hub, actor| hub.declare_queue(actor, declaration).map(drop)).unwrap();
            self.contents(vhost).queues.entry(queue).or_default();
        }
    }

    fn delete_queues(&mut self, vhost: &str) {
        let doomed =
            if one_in(&mut self.random, 4) { self.draw_range() } else { 0..self.random.u32(1..=POPULAR_QUEUES) };
        self.delete_range(vhost, doomed);
    }

    fn delete_range(&mut self, vhost: &str, doomed: Range<u32>) {
        for queue in doomed.clone() {
            let name = queue.to_string();
            self.machine.command_in(vhost, |hub, actor| hub.delete_queue(actor, &name, Conditions::default())).unwrap();
        }
        self.contents(vhost).queues.retain(|queue, _| !doomed.contains(queue));
        for bindings in self.contents(vhost).exchanges.values_mut() {
            bindings.retain(|binding| !doomed.contains(&binding.queue));
        }
        for subscriber in self.subscribers.iter_mut().filter(|subscriber| subscriber.vhost == Some(vhost)) {
            subscriber.queues.retain(|queue| !doomed.contains(queue));
        }
    }

    fn delete_vhost(&mut self, vhost: &str) {
        self.machine.command_in(vhost, |hub, actor| hub.delete_vhost(actor.vhost));
        self.catalog.remove(vhost);
        for subscriber in &mut self.subscribers {
            subscriber.vhost.take_if(|own| *own == vhost);
        }
    }

    pub(super) fn delete_everything(&mut self) {
        self.delete_range("/", 0..self.width);
        for vhost in &VHOSTS[1..] {
            if self.catalog.contains_key(*vhost) {
                self.delete_vhost(vhost);
            }
        }
    }

    fn bind(&mut self, vhost: &str, source: &'static str) {
        let arguments = Table::default();
        let declaration = ExchangeDeclaration {
            name: source,
            kind: source,
            durable: true,
            auto_delete: false,
            internal: false,
            arguments,
        };
        self.machine.command_in(vhost, |hub, actor| hub.declare_exchange(actor, declaration)).unwrap();
        self.contents(vhost).exchanges.entry(source).or_default();
        for queue in self.draw_queues(vhost) {
            let label = self.random.u32(..if queue < POPULAR_QUEUES { self.width } else { LABELS });
            let key = format!("{}.{label}", if source == "topic" { "*" } else { "label" });
            let arguments = if source == "headers" { label_table(label) } else { TableBuf::new() };
            let (destination, arguments) = (&queue.to_string(), arguments.as_table());
            let request = BindingRequest { source, subject: Subject::Queue, destination, key: &key, arguments };
            self.machine.command_in(vhost, |hub, actor| hub.bind(actor, request)).unwrap();
            self.contents(vhost).exchanges.entry(source).or_default().insert(Binding { queue, label });
        }
    }

    fn change_policies(&mut self, vhost: &str) {
        for _ in 0..self.random.choice([1, 1, 3, POLICIES / 2]).unwrap() {
            let known = self.random.choice(self.catalog[vhost].policies.keys().copied());
            let (number, policy) = match known.filter(|_| one_in(&mut self.random, 3)) {
                Some(number) => (number, None),
                None => {
                    let number = self.random.u32(..POLICIES);
                    (number, Some(self.draw_policy(number)))
                }
            };
            let (name, spec) = (number.to_string(), policy.clone());
            self.machine
                .command_in(vhost, |hub, actor| hub.set_policy(actor.vhost, PolicyKind::User, &name, spec))
                .unwrap();
            match policy {
                Some(policy) => self.contents(vhost).policies.insert(number, policy),
                None => self.contents(vhost).policies.remove(&number),
            };
        }
    }

    fn draw_policy(&mut self, number: u32) -> PolicySpec {
        let pattern = if one_in(&mut self.random, 4) { "$".to_owned() } else { format!("{}$", self.random.u8(..20)) };
        let mut definition = TableBuf::new().with("max-in-flight", Value::I64(self.random.i64(1..5)));
        if self.random.bool() {
            definition.push("rate-group", "group");
        }
        PolicySpec { pattern, apply_to: ApplyTo::Queues, priority: number.into(), definition }
    }

    fn publish(&mut self, vhost: &str, exchange: &str) -> Checked {
        let (mut client, label) = (Client::connect_to(&mut self.machine, vhost), self.random.u32(..LABELS));
        let (headers, queues) = (label_table(label), self.catalog[vhost].route(exchange, label));
        let properties =
            Properties { headers: Some(headers.as_table()), delivery_mode: Some(2), ..Properties::default() };
        client.publish((exchange, &format!("label.{label}")), false, properties, b"to many");
        self.machine.work_limit.atomic_cost = queues.len() as u64;
        self.carry_out(&mut client)?;
        self.machine.work_limit.atomic_cost = 0;
        self.machine.disconnect(client.id);
        for queue in queues {
            *self.contents(vhost).queues.entry(queue).or_default() += 1;
        }
        Ok(())
    }

    /// Adds a connection with many consumers that acknowledge nothing, and perhaps with many queues of its own.
    fn subscribe(&mut self, vhost: &'static str) -> Checked {
        let (mut client, queues) = (Client::connect_to(&mut self.machine, vhost), self.draw_queues(vhost));
        for (index, queue) in queues.iter().enumerate() {
            client.subscribe(&queue.to_string(), &index.to_string(), false);
        }
        let exclusive_queues = if one_in(&mut self.random, 3) { self.draw_range().len() } else { 0 };
        for _ in 0..exclusive_queues {
            client.send(Method::QueueDeclare {
                queue: "",
                passive: false,
                durable: false,
                exclusive: true,
                auto_delete: false,
                no_wait: true,
                arguments: Table::default(),
            });
        }
        self.carry_out(&mut client)?;
        self.subscribers.push(Subscriber { client, vhost: Some(vhost), queues, exclusive_queues });
        Ok(())
    }

    /// Runs a client's connection, and the rest of the machine only while that waits.
    fn carry_out(&mut self, client: &mut Client) -> Checked {
        let mut seconds = 0;
        while self.machine.has_commands(client.id) {
            if !self.machine.step(Runner::Connection(client.id)) && !self.step_any() {
                promise!(seconds < super::SECONDS_TO_RECOVER, "a command waits, and nothing will wake it");
                self.machine.pass(Duration::from_secs(1));
                seconds += 1;
            }
        }
        client.read();
        let is_refusal =
            |method: &Method<'_>| matches!(method, Method::ChannelClose { .. } | Method::ConnectionClose { .. });
        let refusal = client.events.iter().map(|event| event.method()).find(is_refusal);
        promise!(refusal.is_none(), "a client got {refusal:?}");
        Ok(())
    }
}
