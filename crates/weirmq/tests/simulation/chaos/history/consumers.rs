//! Clients that consume: they acknowledge, reject, put back, and vanish.

use weirmq_wire::Method;

use super::{History, number_of};
use crate::chaos::model::{Checked, Copy, Sighting};
use crate::client::Client;

pub(super) struct Consumer {
    pub(super) client: Client,
    queue: usize,
    takes_dead_letters: bool,
    held: Vec<(u64, Copy)>,
}

impl History {
    pub(super) fn add_consumer(&mut self, queue: usize, takes_dead_letters: bool) {
        let (mut client, plan) = (Client::connect(&mut self.machine.broker), &self.model.plans[queue]);
        client.consume(&if takes_dead_letters { plan.dead_name() } else { plan.name.clone() }, self.random.u16(..8));
        self.consumers.push(Consumer { client, queue, takes_dead_letters, held: Vec::new() });
    }

    pub(super) fn add_or_drop_consumer(&mut self) {
        if self.random.usize(..6) >= self.consumers.len() {
            let (queue, takes_dead_letters) = (self.random.usize(..self.model.plans.len()), self.random.u8(..4) == 0);
            return self.add_consumer(queue, takes_dead_letters);
        }
        let consumer = self.consumers.remove(self.random.usize(..self.consumers.len()));
        self.machine.broker.disconnect(consumer.client.id);
        consumer.held.into_iter().for_each(|(_, copy)| self.model.put_back(copy, self.machine.hardware.wall_ms()));
    }

    /// Settles one delivery, or all up to it.
    pub(super) fn consume(&mut self) {
        if self.random.usize(..12) >= self.consumers.len() + 9 {
            return self.add_or_drop_consumer();
        }
        let index = self.random.usize(..self.consumers.len().max(1));
        let Some(consumer) = self.consumers.get_mut(index).filter(|consumer| !consumer.held.is_empty()) else { return };
        let (last, multiple, choice) =
            (self.random.usize(..consumer.held.len()), self.random.u8(..4) == 0, self.random.u8(..10));
        let (delivery_tag, requeue) = (consumer.held[last].0, choice < 2 || consumer.takes_dead_letters);
        consumer.client.send(if choice < 3 {
            Method::BasicNack { delivery_tag, multiple, requeue }
        } else {
            Method::BasicAck { delivery_tag, multiple }
        });
        for (_, copy) in consumer.held.drain(if multiple { 0 } else { last }..=last) {
            match choice {
                3.. => self.model.acknowledge(copy),
                _ if requeue => self.model.put_back(copy, self.machine.hardware.wall_ms()),
                _ => self.model.reject(copy),
            }
        }
    }

    /// Returns whether there was anything.
    pub(super) fn acknowledge_all(&mut self) -> bool {
        let mut any = false;
        for consumer in &mut self.consumers {
            for (delivery_tag, copy) in consumer.held.drain(..) {
                consumer.client.send(Method::BasicAck { delivery_tag, multiple: false });
                self.model.acknowledge(copy);
                any = true;
            }
        }
        any
    }

    pub(super) fn hear_consumers(&mut self) -> Checked {
        let (hardware, mut heard) = (&self.machine.hardware, Vec::new());
        for consumer in &mut self.consumers {
            consumer.client.read(&mut self.machine.broker);
            for event in consumer.client.events.drain(..).filter(|event| event.method() != Method::BasicQosOk) {
                let (tag, _) = event.delivery().ok_or_else(|| format!("a consumer got {:?}", event.method()))?;
                let copy = (number_of(&event.body)?, consumer.queue);
                consumer.held.push((tag, copy));
                heard.push((consumer.client.id, copy, consumer.takes_dead_letters, event));
            }
        }
        // Nobody can tell which of two consumers was first. So order is judged within each, and from round to round.
        self.model.begin_round();
        for (consumer, copy, is_dead, event) in heard {
            let death = event.header("x-last-death-reason").and_then(|reason| reason.as_str()).filter(|_| is_dead);
            let redelivered = event.delivery().unwrap().1;
            self.model.see(&Sighting {
                consumer: consumer.0,
                copy,
                death,
                redelivered,
                wall_ms: hardware.wall_ms(),
                elapsed: hardware.elapsed,
            })?;
        }
        Ok(())
    }
}
