//! One history: random steps by clients, an operator, the server's threads and a faulty disk, and then a full drain.

mod consumers;
mod faults;
mod features;
mod messages;
mod operator;
mod progress;
mod publishers;
mod readers;
mod repeater;

use std::mem;
use std::time::Duration;

use fastrand::Rng;
use weirmq_core::Limits;
use weirmq_engine::Status;

use self::consumers::Consumer;
use self::publishers::Publisher;
use self::readers::Reader;
use self::repeater::Repeater;
use crate::client::Client;
use crate::machine::{Hardware, Runner};
use crate::model::Model;
use crate::plan::{Plan, one_in};
use crate::promise::Checked;
use crate::site::Site;
use crate::tally::{Counter, Tally};

const STEPS: usize = 1500;

struct History<'a> {
    random: Rng,
    /// For what the plan's features add.
    feature_random: Rng,
    machine: &'a mut dyn Site,
    model: Model,
    tally: Tally,
    publishers: Vec<Publisher>,
    consumers: Vec<Consumer>,
    readers: Vec<Reader>,
    repeater: Repeater,
    /// Whether the faults are over, and every socket is fast.
    is_draining: bool,
    /// The messages whose publishers have lost their connections before an answer.
    unanswered: Vec<usize>,
    /// How many deep windows of messages may yet go to the wide fanout.
    bursts_left: u8,
    /// Whether the next step is a rest, so that a burst is not always cut short by a crash.
    wants_rest: bool,
    /// Whether the disk has been faulty or the gauge alarming since the last rest.
    is_troubled: bool,
}

/// Runs one history, and returns what it has exercised. The plan must have been declared.
pub fn run(mut random: Rng, plan: Plan, machine: &mut dyn Site) -> Result<Tally, String> {
    // Some histories build backlogs, and some keep up.
    let consuming = random.u32(20..300);
    let slow_runner = random.choice(machine.runners()).filter(|_| random.bool());
    let mut history = History {
        random,
        feature_random: Rng::with_seed(plan.features.seed),
        machine,
        model: Model::new(plan),
        tally: Tally::default(),
        publishers: Vec::new(),
        consumers: Vec::new(),
        readers: Vec::new(),
        repeater: Repeater::default(),
        is_draining: false,
        unanswered: Vec::new(),
        bursts_left: 1,
        wants_rest: false,
        is_troubled: false,
    };
    history.rest()?;
    history.machine.begin();
    for _ in 0..STEPS {
        history.step_features();
        history.step(consuming, slow_runner)?;
        history.exchange()?;
        // A failed engine lives on for a while, in which it must promise nothing more.
        let has_ended = match history.machine.status() {
            Status::Running | Status::Stopping => false,
            Status::Stopped { .. } | Status::Retired | Status::Failed(_) => one_in(&mut history.random, 4),
        };
        if has_ended || history.machine.is_lost() {
            history.restart()?;
        }
    }
    history.drain()?;
    history.model.check_losses()?;
    history.count_activity();
    history.tally.add(Counter::HeldBack, history.model.held_back);
    Ok(history.tally)
}

/// Random budgets and limits that suit the plan.
pub fn draw_hardware(seed: u64, plan: &Plan, random: &mut Rng) -> Hardware {
    let mut hardware = Hardware::new(seed);
    hardware.check_every = if plan.wide_fanout.is_some() { 8 } else { 1 };
    let options = &mut hardware.options;
    // At the smallest sizes, each message to a wide fanout would take a checkpoint.
    let scale = if plan.wide_fanout.is_some() { random.usize(8..64) } else { random.choice([1, 1, 1, 4]).unwrap() };
    options.broker.fresh_budget_bytes *= scale;
    options.broker.cold_budget_bytes *= scale;
    options.store.cache_bytes = random.choice([1 << 10, 4 << 10, 64 << 10]).unwrap();
    options.checkpoint_after_bytes = random.choice([16 << 10, 64 << 20]).unwrap() * scale as u64;
    if plan.is_tight {
        options.limits = Limits {
            memory_budget_bytes: random.usize(2 << 10..24 << 10),
            // The largest transaction, beside a message on another channel.
            max_share_bytes: 5 * (usize::from(messages::MAX_PADDING_BYTES) + 1000),
            unshared_bytes: random.usize(256..4096),
            unstored_bytes: 0,
            // The model knows no connection that the broker has closed.
            memory_stall_timeout: Duration::from_secs(3600),
            ..Limits::default()
        };
    }
    if plan.features.has_few_keys {
        options.limits.fair_keys = 2;
    }
    hardware
}

impl History<'_> {
    fn step(&mut self, consuming: u32, slow_runner: Option<Runner>) -> Checked {
        match self.random.u32(..1000 + consuming) {
            _ if mem::take(&mut self.wants_rest) => return self.rest(),
            0..280 => self.publish(),
            280..400 => {
                let most_us = if one_in(&mut self.random, 20) { 600_000 } else { 15_000 };
                let time = Duration::from_micros(self.random.u64(..most_us));
                return self.pass(time);
            }
            400..880 => self.step_runners(slow_runner),
            880..910 => self.let_input_through(),
            910..940 => self.disturb_socket(),
            940..950 => self.machine.want_checkpoint(),
            950..970 => self.operate(),
            970..984 => return self.disturb(),
            984..986 => return self.rest(),
            986..989 => self.drop_publisher(),
            989..1000 => return self.add_or_drop_consumer(),
            _ => return self.consume(),
        }
        Ok(())
    }

    /// A cluster acts meanwhile, and what it delivers is heard at once. It ends early if the machine is lost.
    fn pass(&mut self, mut time: Duration) -> Checked {
        while !time.is_zero() {
            let wall_ms = self.machine.wall_ms();
            let passed = self.machine.pass_some(time)?;
            time -= passed;
            if self.machine.is_cluster() {
                // Nobody can tell whether a delivery came before a correction of the cluster's clock or after it.
                if self.machine.wall_ms() > wall_ms + passed.as_millis() as u64 + 1 {
                    self.consumers.iter_mut().for_each(|consumer| consumer.is_behind = true);
                }
                self.exchange()?;
                if self.machine.is_lost() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Lets a few of the workers and connections that have a reason to take a step.
    fn step_runners(&mut self, slow_runner: Option<Runner>) {
        let all = self.machine.runners();
        for _ in 0..self.random.u8(1..8) {
            let ready: Vec<Runner> = all.iter().copied().filter(|runner| self.machine.can_step(*runner)).collect();
            let Some(runner) = self.random.choice(ready) else { return };
            if Some(runner) != slow_runner || one_in(&mut self.random, 8) {
                self.machine.step(runner);
            }
        }
    }

    fn clients(&mut self) -> impl Iterator<Item = &mut Client> {
        let consumers = self.consumers.iter_mut().map(|consumer| &mut consumer.client);
        let readers = self.readers.iter_mut().map(|reader| &mut reader.client);
        let publishers = self.publishers.iter_mut().map(|publisher| &mut publisher.client);
        consumers.chain(publishers).chain(readers).chain(&mut self.repeater.client)
    }

    /// Runs the consumers' connections at once, so that the model knows when a delivery was made, and hears everybody.
    fn exchange(&mut self) -> Checked {
        let runners: Vec<Runner> = self.consumers.iter().map(|each| Runner::Connection(each.client.id)).collect();
        self.machine.run(&runners);
        self.hear()
    }

    fn hear(&mut self) -> Checked {
        // No fault of the disk causes damage.
        if let Some(damage) = self.machine.damage.take() {
            return Err(damage);
        }
        self.model.latest_ms = self.model.latest_ms.max(self.machine.wall_ms());
        self.tally.add(Counter::MemoryWaits, self.machine.broker().memory_budget().1.into());
        let was_any_behind = self.consumers.iter().any(|consumer| consumer.is_behind);
        self.hear_consumers()?;
        self.compare_turns(was_any_behind)?;
        self.hear_publishers()?;
        self.hear_readers()?;
        self.hear_repeater()?;
        if self.has_acted_on_settlements() {
            self.model.end_asking(true);
            self.model.ledger.journaled(self.machine.activity.batches_taken);
        }
        if self.machine.is_serving() && !self.machine.broker().next_wake().now {
            self.model.end_arrivals(self.machine.activity.batches_reported);
        }
        self.model.ledger.synced(self.machine.activity.batches_synced);
        Ok(())
    }

    fn confirm(&mut self, number: usize) {
        self.model.confirm(number, self.machine.activity.batches_taken + u64::from(self.machine.has_open_records()));
        self.tally.add(Counter::Confirmed, 1);
    }

    fn has_acted_on_settlements(&self) -> bool {
        self.machine.is_serving()
            && !self.machine.broker().next_wake().now
            && self.consumers.iter().all(|consumer| !consumer.is_settling(self.machine))
    }

    /// Once for each machine.
    fn count_activity(&mut self) {
        self.tally.add(Counter::Steps, self.machine.activity.steps);
        self.tally.add(Counter::ClaimedSyncs, self.machine.activity.claimed_syncs);
    }
}
