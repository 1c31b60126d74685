//! Clients that consume and get: they acknowledge, reject, put back, commit, and vanish.

use std::collections::VecDeque;
use std::ops::Range;

use weirmq_wire::Method;

use super::{History, messages};
use crate::client::{Client, Event};
use crate::machine::Machine;
use crate::model::{Delivery, Envelope, Scope, Settlement, Sighting, Source};
use crate::plan::{Place, Plan, one_in};
use crate::promise::Checked;
use crate::tally::Counter;

/// What a `basic.consume` or a `basic.get` has asked for.
#[derive(Clone, Copy)]
struct Request {
    source: Source,
    no_ack: bool,
}

struct Unsettled {
    tag: u64,
    delivery: Delivery,
    subscription: Option<usize>,
}

/// One that has yet to be answered.
struct Commit {
    acks: Vec<Delivery>,
    published: Option<usize>,
}

pub(super) struct Consumer {
    pub(super) client: Client,
    /// The index of each is its consumer tag.
    subscriptions: Vec<Request>,
    /// For each subscription, and for the channel. Zero is no limit.
    prefetch: u16,
    shared_prefetch: u16,
    get: Option<Request>,
    held: Vec<Unsettled>,
    is_transactional: bool,
    commits: VecDeque<Commit>,
    /// Whether output has been left waiting for its socket or its task.
    pub(super) is_behind: bool,
}

impl Consumer {
    pub(super) fn awaits_answer(&self) -> bool {
        self.get.is_some() || !self.commits.is_empty()
    }

    /// Whether the model may know of a settlement that the broker does not.
    pub(super) fn is_settling(&self, machine: &Machine) -> bool {
        self.get.is_none() && machine.has_commands(self.client.id)
    }

    /// Its connection, with a request for one more message of each queue that it consumes.
    pub(super) fn into_asking_client(mut self, plan: &Plan) -> Client {
        for request in &self.subscriptions {
            self.client.send(Method::BasicGet { queue: request.source.name(plan), no_ack: false });
        }
        self.client
    }

    /// Whether each of its subscriptions to this queue has credit.
    pub(super) fn credits(&self, source: Source) -> impl Iterator<Item = bool> {
        let is_below = |held: usize, limit: u16| limit == 0 || held < limit.into();
        let matching = (0..self.subscriptions.len()).filter(move |index| self.subscriptions[*index].source == source);
        matching.map(move |index| {
            let held = self.held.iter().filter(|held| held.subscription == Some(index)).count();
            is_below(held, self.prefetch) && is_below(self.held.len(), self.shared_prefetch)
        })
    }
}

impl History<'_> {
    fn draw_request(&mut self) -> Request {
        let plan = &self.model.plan;
        let queues = if one_in(&mut self.random, 4) { plan.queues.len() } else { plan.mixed_queues };
        let source = Source { queue: self.random.usize(..queues), is_dead: one_in(&mut self.random, 4) };
        Request { source, no_ack: one_in(&mut self.random, 6) }
    }

    fn add_consumer(&mut self, subscriptions: Vec<Request>, shared_prefetch: u16) {
        let (mut client, prefetch) = (Client::connect(self.machine), self.random.u16(..8));
        client.set_prefetch(prefetch, false);
        if shared_prefetch > 0 {
            client.set_prefetch(shared_prefetch, true);
        }
        let is_transactional = one_in(&mut self.random, 5);
        if is_transactional {
            client.send(Method::TxSelect);
        }
        for (index, request) in subscriptions.iter().enumerate() {
            client.subscribe(request.source.name(&self.model.plan), &index.to_string(), request.no_ack);
            self.model.flags.ask(request.source);
        }
        self.consumers.push(Consumer {
            client,
            subscriptions,
            prefetch,
            shared_prefetch,
            get: None,
            held: Vec::new(),
            is_transactional,
            commits: VecDeque::new(),
            is_behind: false,
        });
    }

    pub(super) fn add_draining_consumer(&mut self, sources: &[Source]) {
        self.add_consumer(sources.iter().map(|source| Request { source: *source, no_ack: false }).collect(), 0);
    }

    pub(super) fn add_or_drop_consumer(&mut self) -> Checked {
        if !self.machine.is_running() {
            return Ok(());
        } else if self.random.usize(..6) < self.consumers.len() {
            let index = self.random.usize(..self.consumers.len());
            return self.drop_consumer(index);
        }
        let count = self.random.choice([0, 1, 1, 1, 2, 3]).unwrap();
        let subscriptions = (0..count).map(|_| self.draw_request()).collect();
        let shared_prefetch = if one_in(&mut self.random, 3) { self.random.u16(1..6) } else { 0 };
        self.add_consumer(subscriptions, shared_prefetch);
        Ok(())
    }

    fn drop_consumer(&mut self, index: usize) -> Checked {
        let id = self.consumers[index].client.id;
        self.machine.finish_sync(id);
        self.exchange()?;
        let consumer = &self.consumers[index];
        if consumer.is_settling(self.machine) || !self.machine.is_serving() {
            return Ok(());
        }
        let requests: Vec<Request> = consumer.subscriptions.iter().copied().chain(consumer.get).collect();
        // What is sent without acks is gone, so the model has to see it.
        if requests.iter().any(|request| request.no_ack) {
            self.machine.reveal_output(id);
            self.hear()?;
        } else if consumer.is_behind {
            for request in requests {
                self.model.flags.lose_output(request.source, self.model.sent.len());
                self.model.tenants.unseen_below.insert(request.source.queue, self.model.sent.len());
                self.model.observed.has_missed_some = true;
            }
        }
        self.machine.disconnect(id);
        self.model.tenants.lose_count();
        self.model.order.close(id.0);
        for held in self.consumers.remove(index).held {
            self.model.settle(held.delivery, Settlement::Fail, self.machine.wall_ms());
        }
        Ok(())
    }

    pub(super) fn consume(&mut self) -> Checked {
        if self.consumers.is_empty() || self.random.usize(..12) >= self.consumers.len() + 9 {
            return self.add_or_drop_consumer();
        }
        let index = self.random.usize(..self.consumers.len());
        let consumer = &self.consumers[index];
        if !self.machine.is_running() || consumer.get.is_some() || consumer.is_settling(self.machine) {
            return Ok(());
        }
        if one_in(&mut self.random, if consumer.subscriptions.is_empty() { 2 } else { 10 }) {
            self.get(index);
        } else if !consumer.held.is_empty() {
            self.settle_some(index);
        }
        Ok(())
    }

    fn get(&mut self, index: usize) {
        let request @ Request { source, no_ack } = self.draw_request();
        if source.is_dead || !self.model.plan.queues[source.queue].has_single_consumer {
            self.consumers[index].client.send(Method::BasicGet { queue: source.name(&self.model.plan), no_ack });
            self.consumers[index].get = Some(request);
            self.model.flags.ask(source);
        }
    }

    /// Settles one delivery, or all up to it.
    fn settle_some(&mut self, index: usize) {
        let held = &self.consumers[index].held;
        let (last, multiple) = (self.random.usize(..held.len()), one_in(&mut self.random, 4));
        let first = if multiple { 0 } else { last };
        // A dead-letter queue would drop what is rejected.
        let has_dead_letters = held[first..=last].iter().any(|held| held.delivery.source.is_dead);
        let settlement = match self.random.u8(..10) {
            0 if !has_dead_letters => Settlement::DeadLetter,
            1 if !multiple => Settlement::Fail,
            0..3 => Settlement::Requeue,
            _ => Settlement::Ack,
        };
        let rolls_back = one_in(&mut self.random, 5);
        let has_alarm = self.machine.broker().hub().alarm().is_some();
        if !self.consumers[index].is_transactional && one_in(&mut self.random, if has_alarm { 3 } else { 20 }) {
            self.tally.add(Counter::AcksBehindHeld, has_alarm.into());
            self.publish_result(index);
        }
        let may_defer = self.model.plan.features.has_retry_after && !self.consumers[index].is_transactional;
        if may_defer && !multiple && !has_dead_letters && one_in(&mut self.feature_random, 6) {
            return self.defer(index, last);
        }
        self.send_settlement(index, first..last + 1, settlement, rolls_back);
    }

    /// Asks for a wait, and returns the delivery.
    fn defer(&mut self, index: usize, place: usize) {
        let (consumer, wait_ms) = (&mut self.consumers[index], self.feature_random.u64(..600));
        let Unsettled { tag, delivery, .. } = consumer.held.remove(place);
        let (scope, name) = match self.feature_random.u8(..4) {
            0 => (Scope::Queue, "queue"),
            1 | 2 if self.model.plan.queues[delivery.source.queue].fairness.is_some() => (Scope::Key, "key"),
            _ => (Scope::Message, "message"),
        };
        consumer.client.ask_to_wait(tag, name, wait_ms);
        consumer.client.send(match self.feature_random.bool() {
            true => Method::BasicReject { delivery_tag: tag, requeue: true },
            false => Method::BasicNack { delivery_tag: tag, multiple: false, requeue: true },
        });
        self.model.defer(delivery, scope, wait_ms, self.machine.wall_ms());
        self.tally.add(Counter::Deferred, 1);
    }

    /// More than one delivery must begin with the first that is held.
    fn send_settlement(&mut self, index: usize, range: Range<usize>, settlement: Settlement, rolls_back: bool) {
        let consumer = &mut self.consumers[index];
        let (delivery_tag, multiple) = (consumer.held[range.end - 1].tag, range.len() > 1);
        consumer.client.send(match settlement {
            Settlement::Ack => Method::BasicAck { delivery_tag, multiple },
            Settlement::DeadLetter => Method::BasicNack { delivery_tag, multiple, requeue: false },
            Settlement::Requeue => Method::BasicNack { delivery_tag, multiple, requeue: true },
            Settlement::Fail => Method::BasicReject { delivery_tag, requeue: true },
        });
        if consumer.is_transactional && rolls_back {
            return consumer.client.send(Method::TxRollback);
        }
        let deliveries: Vec<Delivery> = consumer.held.drain(range).map(|held| held.delivery).collect();
        for delivery in &deliveries {
            self.model.settle(*delivery, settlement, self.machine.wall_ms());
        }
        if consumer.is_transactional {
            self.commit(index, if settlement == Settlement::Ack { deliveries } else { Vec::new() });
        }
    }

    /// Publishes as a worker does that passes its result on, unless the queue that it draws may refuse.
    fn publish_result(&mut self, index: usize) -> Option<usize> {
        let (consumer, model) = (&mut self.consumers[index], &mut self.model);
        let queue =
            Some(self.random.usize(..model.plan.mixed_queues)).filter(|queue| !model.plan.queues[*queue].refuses())?;
        let padding_bytes = messages::draw_padding(&model.plan, &mut self.random);
        let envelope = Envelope { padding_bytes, ..messages::plain(Place::Queue(queue), model.sent.len()) };
        let number = model.send(envelope, consumer.client.id.0, self.machine.wall_ms());
        messages::publish(&mut consumer.client, &model.plan, number, &envelope, None);
        Some(number)
    }

    /// Some commits also publish.
    fn commit(&mut self, index: usize, acks: Vec<Delivery>) {
        let published = if !acks.is_empty() && one_in(&mut self.random, 3) { self.publish_result(index) } else { None };
        if let Some(number) = published {
            self.model.acknowledged_with.extend(acks.iter().map(|delivery| (*delivery, number)));
        }
        self.consumers[index].client.send(Method::TxCommit);
        self.consumers[index].commits.push_back(Commit { acks, published });
    }

    /// Returns whether there was anything.
    pub(super) fn acknowledge_all(&mut self) -> bool {
        let mut has_acknowledged = false;
        for index in 0..self.consumers.len() {
            if let count @ 1.. = self.consumers[index].held.len() {
                self.send_settlement(index, 0..count, Settlement::Ack, false);
                has_acknowledged = true;
            }
        }
        has_acknowledged
    }

    pub(super) fn hear_consumers(&mut self) -> Checked {
        self.model.order.begin_round();
        for index in 0..self.consumers.len() {
            self.consumers[index].client.read();
            while let Some(event) = self.consumers[index].client.events.pop_front() {
                self.hear_consumer(index, &event)?;
            }
            self.consumers[index].is_behind = self.machine.may_have_output(self.consumers[index].client.id);
        }
        Ok(())
    }

    fn hear_consumer(&mut self, index: usize, event: &Event) -> Checked {
        let consumer = &mut self.consumers[index];
        match event.method() {
            Method::BasicDeliver { consumer_tag, .. } => {
                let subscription: usize = str::from_utf8(consumer_tag.0).unwrap().parse().unwrap();
                let request = consumer.subscriptions[subscription];
                return self.hear_delivery(index, request, Some(subscription), event);
            }
            Method::BasicGetOk { .. } => {
                let request = consumer.get.take().ok_or("an answer to no get")?;
                self.tally.add(Counter::Fetched, 1);
                return self.hear_delivery(index, request, None, event);
            }
            Method::BasicGetEmpty => _ = consumer.get.take().ok_or("an answer to no get")?,
            Method::TxCommitOk => {
                let Commit { acks, published } = consumer.commits.pop_front().ok_or("an answer to no commit")?;
                if let Some(number) = published {
                    self.confirm(number);
                    self.tally.add(Counter::MixedCommits, 1);
                }
                for delivery in acks {
                    self.model.commit_ack(delivery);
                    self.tally.add(Counter::CommittedAcks, 1);
                }
            }
            Method::BasicQosOk | Method::TxSelectOk | Method::TxRollbackOk => {}
            Method::ConnectionBlocked { .. } | Method::ConnectionUnblocked => {}
            Method::ConnectionClose { .. } if !self.machine.is_running() => {}
            other => return Err(format!("a consumer got {other:?}")),
        }
        Ok(())
    }

    fn hear_delivery(&mut self, index: usize, request: Request, subscription: Option<usize>, event: &Event) -> Checked {
        let (consumer, (tag, redelivered)) = (&mut self.consumers[index], event.delivery().unwrap());
        let replays = event.header("x-replay-count").and_then(|count| count.as_integer()).unwrap_or(0) as u64;
        let delivery = Delivery { number: messages::number_of(&event.body)?, source: request.source, replays };
        if !request.no_ack {
            consumer.held.push(Unsettled { tag, delivery, subscription });
        }
        for (counter, applies) in [
            (Counter::Delivered, true),
            (Counter::Redelivered, redelivered),
            (Counter::DeadLettered, request.source.is_dead),
            (Counter::Replayed, replays > 0),
            (Counter::ReadLate, consumer.is_behind),
        ] {
            self.tally.add(counter, applies.into());
        }
        self.model.see(&Sighting {
            delivery,
            connection: consumer.client.id.0,
            subscription,
            death: event.header("x-last-death-reason").and_then(|reason| reason.as_str()),
            redelivered,
            is_settled: request.no_ack,
            is_late: consumer.is_behind,
            wall_ms: self.machine.wall_ms(),
            elapsed: self.machine.hardware.elapsed,
        })
    }
}
