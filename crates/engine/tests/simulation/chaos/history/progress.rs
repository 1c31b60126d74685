//! Progress: on a healthy disk the broker comes to rest, has then done all that it can, and stays idle.

use std::time::Duration;

use weirmq_core::Depth;
use weirmq_engine::{Status, Worker};

use super::History;
use crate::chaos::model::{Checked, Source, promise};
use crate::chaos::tally::Counter;

/// The driver's retries, and then its gauge, each come within a second.
const SECONDS_TO_RECOVER: u32 = 3;
/// Only timers that are not meant to fire are further away.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const MAX_ROUNDS: u32 = 50_000;
const IDLE_SECONDS: u64 = 15;
/// The gauge, the allocator and the archiver each look now and then.
const MAX_IDLE_STEPS_PER_SECOND: u64 = 20;

impl History {
    /// Ends every fault, and checks that the broker catches up without the help of time.
    pub(super) fn rest(&mut self) -> Checked {
        self.heal();
        for client in self.clients() {
            client.set_fast(true);
        }
        self.settle()?;
        if self.is_troubled || self.machine.broker().hub().alarm().is_some() {
            for _ in 0..SECONDS_TO_RECOVER {
                self.machine.pass(Duration::from_secs(1));
                self.settle()?;
            }
        }
        promise!(*self.machine.status() != Status::Stopping, "a stop never ends");
        if !self.machine.is_running() {
            self.restart()?;
            return self.rest();
        }
        self.is_troubled = false;
        self.tally.add(Counter::Rests, 1);
        self.check_answers()?;
        // A delivery may wait for a sync that nobody is in a hurry for.
        for _ in 0..MAX_ROUNDS {
            if !self.machine.want_sync() {
                return self.check_credit();
            }
            self.settle()?;
        }
        Err("the journal never comes to rest".to_owned())
    }

    fn settle(&mut self) -> Checked {
        self.machine.run_to_rest();
        self.hear()?;
        // Hearing may have closed a connection.
        self.machine.run_to_rest();
        self.hear()
    }

    fn check_answers(&mut self) -> Checked {
        let alarm = self.machine.broker().hub().alarm();
        promise!(alarm.is_none(), "the alarm {alarm:?} outlasts its cause");
        for id in self.clients().map(|client| client.id).collect::<Vec<_>>() {
            promise!(!self.machine.has_commands(id), "a command of {id:?} waits, and nothing will wake it");
        }
        promise!(self.publishers.iter().all(|publisher| !publisher.awaits_answer()), "a publisher is not answered");
        promise!(self.consumers.iter().all(|consumer| !consumer.awaits_answer()), "a consumer is not answered");
        // A share that nobody waits for may outlast its output by a stated time, and no longer.
        if matches!(self.machine.broker().memory_budget(), (1.., false)) {
            self.machine.pass(weirmq_core::KEEP_SHARE_FOR);
            self.settle()?;
        }
        let (used_bytes, is_awaited) = self.machine.broker().memory_budget();
        promise!(used_bytes == 0 && !is_awaited, "the memory budget is stuck at {used_bytes} bytes");
        Ok(())
    }

    fn sources(&self) -> impl Iterator<Item = Source> + use<> {
        (0..self.model.plan.queues.len()).flat_map(|queue| [false, true].map(|is_dead| Source { queue, is_dead }))
    }

    fn depth(&self, source: Source) -> Result<Depth, String> {
        let name = source.name(&self.model.plan);
        self.machine.queue(name).map(|queue| queue.depth()).ok_or_else(|| format!("the queue {name} is lost"))
    }

    fn check_credit(&self) -> Checked {
        for source in self.sources() {
            let (plan, depth) = (&self.model.plan.queues[source.queue], self.depth(source)?);
            let credits: Vec<bool> = self.consumers.iter().flat_map(|consumer| consumer.credits(source)).collect();
            let is_busy = depth.unacknowledged > 0;
            let has_excuse = self.model.pace.may_hold_back(&self.model.plan, source.queue, depth.unacknowledged)
                || (plan.has_single_consumer && credits.contains(&false))
                || (plan.order_by.is_some() && (is_busy || depth.retrying > 0))
                // A message on its last attempt is delivered alone.
                || (plan.delivery_limit.is_some() && is_busy);
            let is_stuck = depth.ready > 0 && credits.contains(&true) && (source.is_dead || !has_excuse);
            promise!(!is_stuck, "{source:?} has a consumer with credit, and {depth:?}");
        }
        Ok(())
    }

    /// Consumes everything, sleeping only as long as the broker asks to, so a forgotten timer leaves a message behind.
    pub(super) fn drain(&mut self) -> Checked {
        self.rest()?;
        for queue in 0..self.model.plan.mixed_queues {
            self.set_paused(queue, false);
        }
        let sources: Vec<Source> = self.sources().collect();
        for sources in sources.chunks(1 + sources.len() / 8) {
            self.add_draining_consumer(sources);
        }
        self.consume_all()?;
        for source in sources {
            let depth = self.depth(source)?;
            promise!(depth == Depth::default(), "{source:?} is not empty after the drain: {depth:?}");
        }
        self.check_answers()?;
        self.machine.want_checkpoint();
        self.settle()?;
        let bytes = self.machine.table_bytes();
        promise!(bytes == 0, "{bytes} bytes of tables are left after the drain");
        self.check_idle()
    }

    fn consume_all(&mut self) -> Checked {
        for _ in 0..MAX_ROUNDS {
            self.machine.run_to_rest();
            self.hear()?;
            if self.acknowledge_all() {
                continue;
            }
            let waits = [Worker::Timer, Worker::Journal].map(|worker| self.machine.sleep_left(worker));
            match waits.into_iter().flatten().min() {
                Some(wait) if wait < LONGEST_WAIT => self.machine.pass(wait),
                _ => return Ok(()),
            }
        }
        Err("the drain never ends".to_owned())
    }

    fn check_idle(&mut self) -> Checked {
        let before = self.machine.activity;
        for _ in 0..IDLE_SECONDS {
            self.machine.pass(Duration::from_secs(1));
            self.settle()?;
        }
        let after = self.machine.activity;
        promise!(after.reads == before.reads, "an idle broker reads");
        let steps = after.steps - before.steps;
        promise!(steps <= IDLE_SECONDS * MAX_IDLE_STEPS_PER_SECOND, "an idle broker has taken {steps} steps");
        Ok(())
    }
}
