//! One history: random steps by clients, an operator, the server's threads and a faulty disk, and then a full drain.

mod consumers;
mod publishers;

use std::time::Duration;

use fastrand::Rng;
use weirmq_core::{Answer, Depth, Fate, Order, Position};
use weirmq_store::fake::Flaw;

use self::consumers::Consumer;
use self::publishers::Publisher;
use super::model::{Checked, Facts, Model, Tally};
use super::plan::Plan;
use crate::machine::{Hardware, Machine};

const STEPS: usize = 1500;

/// A body says which message it is, and how long it has to be.
fn body(number: usize) -> Vec<u8> {
    let length = if number.is_multiple_of(97) { 6000 } else { number * 31 % 150 };
    [number.to_le_bytes().to_vec(), vec![number as u8; length]].concat()
}

fn number_of(bytes: &[u8]) -> Result<usize, String> {
    let number = bytes.first_chunk().map(|head| usize::from_le_bytes(*head));
    number
        .filter(|number| *number < 1 << 20 && body(*number) == bytes)
        .ok_or_else(|| format!("a body is damaged: {bytes:?}"))
}

struct History {
    random: Rng,
    machine: Machine,
    model: Model,
    publishers: Vec<Publisher>,
    consumers: Vec<Consumer>,
    /// The facts as they were when the batch on its way was taken.
    syncing: Option<Facts>,
}

pub(super) fn run(seed: u64, flaw: Option<Flaw>) -> Result<Tally, String> {
    let mut random = Rng::with_seed(seed);
    let mut machine = Machine::boot(Hardware::new(seed)).unwrap();
    let mut model = Model::default();
    model.plans = (0..random.usize(1..5)).map(|index| Plan::new(index, &mut random)).collect();
    model.plans.iter().for_each(|plan| plan.declare(&mut machine));
    // Some histories build backlogs, and some keep up.
    let consuming = random.u32(2..30);
    let mut history = History { random, machine, model, publishers: Vec::new(), consumers: Vec::new(), syncing: None };
    history.settle()?;
    history.machine.hardware.disk.set_flaw(flaw);
    for _ in 0..STEPS {
        history.step(consuming)?;
        history.exchange()?;
    }
    history.heal();
    history.drain()?;
    history.model.check_end().map(|()| history.model.tally)
}

impl History {
    fn step(&mut self, consuming: u32) -> Checked {
        let (choice, mut random) = (self.random.u32(..1000 + 10 * consuming), self.random.fork());
        match choice {
            0..300 => self.publish(),
            300..420 => self.machine.pass(Duration::from_micros(if random.u8(..20) == 0 {
                random.u64(..600_000)
            } else {
                random.u64(..15_000)
            })),
            420..550 => self.take_batch(random.u8(..12) == 0),
            550..700 => return self.write_batch(),
            700..750 => return self.on_disk(Machine::write_checkpoint),
            750..800 => return self.on_disk(Machine::tidy),
            800..880 => return self.on_disk(|machine| machine.start_read(|count| random.usize(..count))),
            880..960 => self.machine.finish_read(|count| random.usize(..count)),
            960..975 => return self.operate(),
            975..990 => return self.disturb(),
            990..1000 => self.add_or_drop_consumer(),
            _ => self.consume(),
        }
        Ok(())
    }

    /// Lets the broker and its clients run until none of them can go on.
    fn exchange(&mut self) -> Checked {
        self.model.latest_ms = self.model.latest_ms.max(self.machine.hardware.wall_ms());
        loop {
            let broker = &mut self.machine.broker;
            // What consumers have sent comes first, as the model has already taken it in.
            let clients = self.consumers.iter_mut().map(|consumer| &mut consumer.client);
            let is_busy = clients
                .chain(self.publishers.iter_mut().map(|publisher| &mut publisher.client))
                .fold(false, |is_busy, client| client.turn(broker) | is_busy);
            let has_work = broker.next_wake().now;
            broker.work();
            broker.take_woken().for_each(drop);
            self.hear_consumers()?;
            self.hear_publishers()?;
            if !is_busy && !has_work && !self.machine.broker.next_wake().now {
                return Ok(());
            }
        }
    }

    fn take_batch(&mut self, cut: bool) {
        if self.machine.take_batch(cut) {
            self.syncing = Some(self.model.facts.clone());
        }
    }

    fn write_batch(&mut self) -> Checked {
        let mut is_durable = false;
        self.on_disk(|machine| machine.write_batch().map(|written| is_durable = written))?;
        if let Some(facts) = self.syncing.take_if(|_| is_durable) {
            self.model.durable = facts;
        }
        Ok(())
    }

    /// An error ends the process, as it does in the server. Damage is a broken promise, since no fault causes it.
    fn on_disk<T>(&mut self, step: impl FnOnce(&mut Machine) -> weirmq_store::Result<T>) -> Checked {
        match step(&mut self.machine) {
            Err(error) if error.is_damage() => Err(error.to_string()),
            Err(_) => self.restart(),
            Ok(_) if self.machine.hardware.disk.is_down() => self.restart(),
            Ok(_) => Ok(()),
        }
    }

    fn disturb(&mut self) -> Checked {
        let (disk, random) = (self.machine.hardware.disk.clone(), &mut self.random);
        match random.u8(..12) {
            0..3 => disk.crash_after(random.u64(..12)),
            3 => return self.restart(),
            4 => disk.fail_writes(0.05),
            5 => disk.fail_syncs(0.05),
            6 => disk.set_capacity(Some(disk.used_bytes() + random.u64(..20_000))),
            // The model dates a message by when it was sent.
            7 if self.publishers.iter().all(|publisher| !publisher.client.is_waiting()) => {
                self.machine.hardware.offset_ms += random.i64(-1500..1500);
                self.machine.pass(Duration::ZERO);
            }
            8 => {
                self.machine.broker.stop();
                for _ in 0..2 {
                    self.take_batch(false);
                    self.write_batch()?;
                }
                let _ = self.machine.seal();
                return self.restart();
            }
            _ => self.heal(),
        }
        Ok(())
    }

    fn heal(&mut self) {
        let disk = &self.machine.hardware.disk;
        disk.fail_writes(0.0);
        disk.fail_syncs(0.0);
        disk.set_capacity(None);
        disk.revive();
    }

    /// After a power cut or `kill -9`, perhaps with more of them during the recovery.
    fn restart(&mut self) -> Checked {
        let mut hardware = self.machine.hardware.clone();
        for attempt in 0.. {
            if self.random.u8(..4) == 0 {
                hardware.disk.revive()
            } else {
                hardware.disk.crash()
            }
            if attempt >= 3 {
                self.heal();
            } else if self.random.u8(..3) == 0 {
                hardware.disk.crash_after(self.random.u64(..8));
            }
            hardware.elapsed += Duration::from_millis(self.random.u64(..300));
            match Machine::boot(hardware.clone()) {
                Ok(machine) if !hardware.disk.is_down() => {
                    self.machine = machine;
                    break;
                }
                Err(error) if error.is_damage() || attempt >= 3 => return Err(format!("cannot recover: {error}")),
                _ => {}
            }
        }
        (self.publishers, self.consumers, self.syncing) = Default::default();
        self.model.restart();
        for (index, plan) in self.model.plans.iter().enumerate() {
            let queue = self.machine.queue(&plan.name).ok_or_else(|| format!("the queue {} is lost", plan.name))?;
            if queue.controls().paused {
                self.model.paused.insert(index)
            } else {
                self.model.paused.remove(&index)
            };
        }
        Ok(())
    }

    fn set_paused(&mut self, queue: usize, paused: bool) {
        let actor = self.machine.actor();
        self.machine
            .broker
            .hub_mut()
            .control_queue(actor, &self.model.plans[queue].name, |controls| controls.paused = paused)
            .unwrap();
        if paused {
            self.model.paused.insert(queue)
        } else {
            self.model.paused.remove(&queue)
        };
    }

    /// Pauses or resumes a queue, or replays its first dead letters.
    fn operate(&mut self) -> Checked {
        let (index, choice) = (self.random.usize(..self.model.plans.len()), self.random.u8(..6));
        if choice < 4 {
            self.set_paused(index, choice == 0);
            return Ok(());
        }
        let dead = self.machine.queue(&self.model.plans[index].dead_name()).ok_or("a dead-letter queue is lost")?;
        let (id, Some(stretch)) = (dead.id(), dead.stretch(Position::FRONT, &dead.extent())) else { return Ok(()) };
        let items = match stretch.read.as_ref().map(|read| self.machine.read(read)) {
            Some(Ok(Answer::Items(items))) => items,
            Some(Ok(answer)) => return Err(format!("dead letters cannot be read: {answer:?}")),
            Some(Err(_)) => return self.restart(),
            None => Vec::new(),
        };
        for seen in stretch.complete(items).0.iter().take(5) {
            if let Ok(Fate::Moved(_)) = self.machine.broker.hub_mut().obey(id, seen, Order::Replay(None), None) {
                self.model.replay(
                    (number_of(seen.message.body())?, index),
                    self.machine.hardware.wall_ms(),
                    self.syncing.as_mut(),
                );
            }
        }
        Ok(())
    }

    /// Runs everything but the clock until nothing is left to do.
    fn settle(&mut self) -> Checked {
        for _ in 0..100_000 {
            self.exchange()?;
            let has_acknowledged = self.acknowledge_all();
            if !has_acknowledged && !self.machine.has_disk_work() {
                return Ok(());
            }
            self.exchange()?;
            self.take_batch(false);
            self.write_batch()?;
            self.on_disk(Machine::write_checkpoint)?;
            self.on_disk(|machine| machine.start_read(|_| 0))?;
            self.machine.finish_read(|_| 0);
        }
        Err("the broker never comes to rest".to_owned())
    }

    /// Consumes everything, sleeping only as long as the broker asks to, so a forgotten timer leaves a message behind.
    fn drain(&mut self) -> Checked {
        for queue in 0..self.model.plans.len() {
            self.set_paused(queue, false);
            self.add_consumer(queue, false);
            self.add_consumer(queue, true);
        }
        self.settle()?;
        while let Some(wait) = self.machine.until_wake().filter(|wait| *wait < Duration::from_secs(120)) {
            self.machine.pass(wait);
            self.settle()?;
        }
        for name in self.model.plans.iter().flat_map(|plan| [plan.name.clone(), plan.dead_name()]) {
            let queue = self.machine.queue(&name).ok_or("a queue is lost")?;
            if queue.depth() != Depth::default() {
                return Err(format!("{name} is not empty: {:?}, fault {:?}", queue.depth(), queue.fault()));
            }
        }
        self.take_batch(true);
        self.settle()?;
        while self.machine.tidy().map_err(|error| error.to_string())? {}
        match self.machine.table_bytes() {
            0 => Ok(()),
            bytes => Err(format!("{bytes} bytes of tables are left after the drain")),
        }
    }
}
