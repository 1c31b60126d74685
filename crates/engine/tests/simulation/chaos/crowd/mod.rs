//! A history with so many queues, bindings, policies and consumers that sweeps and clean-ups take many slices.
//! Further commands, checkpoints and crashes come in their middle.

mod catalog;
mod commands;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use weirmq_engine::Worker;
use weirmq_simulator::{Checked, Client, Counter, Hardware, Machine, Runner, Tally, one_in, promise};
use weirmq_wire::Method;

use self::catalog::{Catalog, summary};

const STEPS: usize = 120;
/// The driver's retries, and then its gauge, each come within a second.
const SECONDS_TO_RECOVER: u32 = 3;

struct Subscriber {
    client: Client,
    /// None once that has been deleted.
    vhost: Option<&'static str>,
    /// One for each consumer.
    queues: Vec<u32>,
    exclusive_queues: usize,
}

struct Crowd {
    random: Rng,
    machine: Machine,
    tally: Tally,
    /// The most queues in a vhost.
    width: u32,
    catalog: Catalog,
    /// What a crash may go back to, each with the count of batches whose sync makes it durable.
    versions: VecDeque<(u64, Catalog)>,
    subscribers: Vec<Subscriber>,
}

pub(super) fn run(seed: u64) -> Result<Tally, String> {
    let mut random = Rng::with_seed(seed);
    let width = if one_in(&mut random, 8) { random.u32(1500..3000) } else { random.u32(200..600) };
    let mut hardware = Hardware::new(seed);
    hardware.options.broker.fresh_budget_bytes = width as usize * random.usize(200..2000);
    hardware.options.broker.cold_budget_bytes = width as usize * random.usize(20..400);
    hardware.options.store.step_bytes *= 16;
    hardware.check_every = u64::from(width) * 2;
    let machine = Machine::boot(hardware).unwrap();
    let catalog = catalog::read(machine.broker().hub())?;
    let versions = VecDeque::from([(0, catalog.clone())]);
    let mut crowd =
        Crowd { random, machine, tally: Tally::default(), width, catalog, versions, subscribers: Vec::new() };
    for _ in 0..STEPS {
        crowd.step()?;
    }
    crowd.delete_everything();
    crowd.note_version();
    crowd.checkpoint()?;
    // A crash may have taken that back.
    crowd.delete_everything();
    crowd.note_version();
    crowd.rest()?;
    crowd.restart()?;
    // The first checkpoint may have been cut before the garbage was found.
    for _ in 0..2 {
        crowd.machine.want_checkpoint();
        crowd.rest()?;
    }
    let bytes = crowd.machine.table_bytes();
    promise!(bytes == 0, "{bytes} bytes of tables are left after all queues have gone");
    Ok(crowd.tally)
}

impl Crowd {
    fn step(&mut self) -> Checked {
        let is_sweeping = self.machine.broker().next_wake().now;
        match self.random.u8(..if is_sweeping { 44 } else { 38 }) {
            0..24 => {
                self.command()?;
                self.note_version();
            }
            24..32 => {
                self.machine.pass(Duration::from_micros(self.random.u64(..100_000)));
                for _ in 0..self.random.u8(..30) {
                    self.step_any();
                }
            }
            32..34 => {
                if let Some(index) = self.random.choice(0..self.subscribers.len()) {
                    self.machine.disconnect(self.subscribers.remove(index).client.id);
                }
            }
            34..36 => return self.rest(),
            36 | 38..40 => return self.restart(),
            _ => return self.checkpoint(),
        }
        Ok(())
    }

    /// Returns whether anything could take a step.
    fn step_any(&mut self) -> bool {
        let mut runners = self.machine.runners();
        self.random.shuffle(&mut runners);
        runners.into_iter().any(|runner| self.machine.step(runner))
    }

    fn note_version(&mut self) {
        let batches = self.machine.activity.batches_taken + u64::from(self.machine.has_open_records());
        self.versions.push_back((batches, self.catalog.clone()));
        self.forget_versions();
    }

    fn forget_versions(&mut self) {
        while self.versions.get(1).is_some_and(|(batches, _)| *batches <= self.machine.activity.batches_synced) {
            self.versions.pop_front();
        }
    }

    /// Takes a checkpoint some or all of its way while sweeps stand still. It may fail, or end in a crash.
    fn checkpoint(&mut self) -> Checked {
        self.tally.add(Counter::CheckpointsInSweeps, self.machine.broker().next_wake().now.into());
        let disk = self.machine.hardware.disk.clone();
        self.machine.want_checkpoint();
        match self.random.u8(..6) {
            0 => disk.crash_after(self.random.u64(..40)),
            1 => disk.set_capacity(Some(disk.used_bytes())),
            _ => {}
        }
        for _ in 0..self.random.u8(2..20) {
            for worker in [Worker::Journal, Worker::Archiver, Worker::Allocator] {
                self.machine.step(Runner::Worker(worker));
            }
        }
        if disk.is_down() || !self.machine.is_running() || one_in(&mut self.random, 4) {
            return self.restart();
        }
        disk.set_capacity(None);
        disk.revive();
        Ok(())
    }

    /// A crash keeps all commands up to some point, whole, and that point is not before the last sync.
    fn restart(&mut self) -> Checked {
        self.tally.add(Counter::CrashesInSweeps, self.machine.broker().next_wake().now.into());
        self.forget_versions();
        self.subscribers.clear();
        let hardware = self.machine.hardware.clone();
        hardware.disk.crash();
        hardware.disk.set_capacity(None);
        self.machine = Machine::boot(hardware).map_err(|error| format!("cannot recover: {error}"))?;
        let found = catalog::read(self.machine.broker().hub())?;
        let is_known = self.versions.iter().any(|(_, version)| *version == found);
        promise!(
            is_known,
            "a crash has left {}, and the synced state was {}",
            summary(&found),
            summary(&self.versions[0].1)
        );
        self.versions = VecDeque::from([(0, found.clone())]);
        self.catalog = found;
        self.check_queues()
    }

    fn rest(&mut self) -> Checked {
        for _ in 0..SECONDS_TO_RECOVER {
            self.machine.pass(Duration::from_secs(1));
            self.machine.run_to_rest();
        }
        while self.machine.want_sync() {
            self.machine.run_to_rest();
        }
        self.machine.broker().check()?;
        promise!(self.machine.damage.is_none(), "{:?}", self.machine.damage);
        let found = catalog::read(self.machine.broker().hub())?;
        promise!(
            found == self.catalog,
            "the broker has {}, and should have {}",
            summary(&found),
            summary(&self.catalog)
        );
        for Subscriber { client, vhost, .. } in &mut self.subscribers {
            client.read();
            let is_closed = client.events.iter().any(|event| matches!(event.method(), Method::ConnectionClose { .. }));
            promise!(is_closed == vhost.is_none(), "a connection in {vhost:?} is closed: {is_closed}");
        }
        self.check_queues()
    }

    /// Every queue follows the policies, has its consumers, and has given them all that it may.
    fn check_queues(&self) -> Checked {
        let hub = self.machine.broker().hub();
        for (name, contents) in &self.catalog {
            let (vhost, mut consumers, mut exclusive_queues) = (hub.vhost_named(name).unwrap(), BTreeMap::new(), 0);
            for subscriber in self.subscribers.iter().filter(|subscriber| subscriber.vhost == Some(name)) {
                exclusive_queues += subscriber.exclusive_queues;
                for queue in &subscriber.queues {
                    *consumers.entry(*queue).or_default() += 1;
                }
            }
            let others = vhost.queue_ids().len() - contents.queues.len();
            promise!(others == exclusive_queues, "{name} has {others} exclusive queues, and not {exclusive_queues}");
            for (number, count) in &contents.queues {
                let queue = hub.queue(vhost.queue(&number.to_string()).unwrap()).unwrap();
                let (found, expected) = (
                    (queue.max_in_flight(), queue.consumer_count()),
                    (contents.cap(*number), consumers.get(number).copied().unwrap_or(0)),
                );
                promise!(found == expected, "queue {number} has the cap and consumers {found:?}, and not {expected:?}");
                let out = queue.depth().unacknowledged;
                let is_served = if found.1 == 0 { out == 0 } else { out >= found.0.unwrap_or(u64::MAX).min(*count) };
                promise!(is_served, "queue {number} has the cap and consumers {found:?}, and {:?}", queue.depth());
            }
        }
        Ok(())
    }
}
