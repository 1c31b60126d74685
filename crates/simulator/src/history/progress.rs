//! Progress: on a healthy disk the broker comes to rest, has then done all that it can, and stays idle.

use std::time::Duration;

use weirmq_core::Depth;
use weirmq_engine::{Status, Worker};

use super::History;
use crate::model::Source;
use crate::promise::Checked;
use crate::tally::Counter;

/// The driver's retries, and then its gauge, each come within a second.
const SECONDS_TO_RECOVER: u32 = 3;
/// Only timers that are not meant to fire are further away.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const MAX_ROUNDS: u32 = 50_000;
const PIECE_OF_TIME: Duration = Duration::from_millis(25);
/// For followers to hear of the last commit, and to write a checkpoint.
const TIME_TO_COMPARE: Duration = Duration::from_millis(240);
const IDLE_SECONDS: u64 = 15;
/// Its heartbeats make each second dear.
const IDLE_SECONDS_OF_A_CLUSTER: u64 = 3;
/// The gauge, the allocator and the archiver each look now and then.
const MAX_IDLE_STEPS_PER_SECOND: u64 = 20;

impl History<'_> {
    /// Ends every fault, and checks that the broker catches up without the help of time.
    pub(super) fn rest(&mut self) -> Checked {
        self.machine.heal()?;
        for client in self.clients() {
            client.set_fast(true);
        }
        self.settle()?;
        while !self.machine.has_recovered()? && !self.has_ended() {
            self.run_for(PIECE_OF_TIME)?;
        }
        self.compare_members()?;
        self.settle()?;
        if self.is_troubled || self.machine.broker().hub().alarm().is_some() {
            for _ in 0..SECONDS_TO_RECOVER {
                self.pass(Duration::from_secs(1))?;
                self.settle()?;
            }
        }
        promise!(self.machine.is_lost() || *self.machine.status() != Status::Stopping, "a stop never ends");
        if self.has_ended() {
            self.restart()?;
            return self.rest();
        }
        self.is_troubled = false;
        self.tally.add(Counter::Rests, 1);
        self.check_answers()?;
        // A delivery may wait for a sync that nobody is in a hurry for.
        for _ in 0..MAX_ROUNDS {
            if !self.machine.want_sync() {
                self.check_readers()?;
                return self.check_credit();
            }
            self.settle()?;
        }
        Err("the journal never comes to rest".to_owned())
    }

    fn has_ended(&self) -> bool {
        self.machine.is_lost() || !matches!(self.machine.status(), Status::Running | Status::Stopping)
    }

    /// Lets time pass in which the machine works.
    pub(super) fn run_for(&mut self, mut time: Duration) -> Checked {
        while !time.is_zero() && !self.has_ended() {
            self.pass(time.min(PIECE_OF_TIME))?;
            time = time.saturating_sub(PIECE_OF_TIME);
            self.run_to_rest()?;
        }
        Ok(())
    }

    /// Has a leader cut a checkpoint and then keep still, so that its followers cut theirs at the same index.
    pub(super) fn compare_members(&mut self) -> Checked {
        if self.machine.is_cluster() && self.machine.is_serving() {
            self.machine.want_checkpoint();
            self.run_for(2 * PIECE_OF_TIME)?;
            self.machine.want_checkpoint();
            self.pass(PIECE_OF_TIME)?;
            self.machine.finish_checkpoint();
            self.pass(TIME_TO_COMPARE)?;
            self.run_to_rest()?;
        }
        Ok(())
    }

    /// A single node needs no time for that, and a cluster only as much as its commits take.
    pub(super) fn settle(&mut self) -> Checked {
        for _ in 0..MAX_ROUNDS {
            self.run_to_rest()?;
            if self.has_ended() || !self.machine.is_waiting() {
                return Ok(());
            }
            self.pass(Duration::from_millis(1))?;
        }
        Err("the leader waits for the cluster for ever".to_owned())
    }

    fn run_to_rest(&mut self) -> Checked {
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
            self.pass(weirmq_core::KEEP_SHARE_FOR)?;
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
                || self.model.may_hold_key_back(source.queue, depth.unacknowledged)
                || self.model.holds.may_hold_back(source.queue, self.machine.wall_ms())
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
        self.machine.expect_calm();
        self.is_draining = true;
        self.cancel_rule()?;
        self.resume_keys();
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
        self.audit_stream()?;
        self.audit_trace()?;
        self.settle()?;
        self.check_answers()?;
        self.machine.want_checkpoint();
        self.settle()?;
        let bytes = self.machine.table_bytes();
        promise!(bytes == 0, "{bytes} bytes of tables are left after the drain");
        self.check_idle()?;
        self.compare_members()?;
        // Followers that have heard late of the last commit are asked again.
        if self.machine.is_cluster() {
            self.run_for(2 * TIME_TO_COMPARE)?;
        }
        self.machine.check_end()
    }

    fn consume_all(&mut self) -> Checked {
        for _ in 0..MAX_ROUNDS {
            self.settle()?;
            if self.acknowledge_all() {
                continue;
            } else if self.machine.is_cluster() && self.machine.has_open_records() {
                self.pass(PIECE_OF_TIME)?;
                continue;
            }
            let waits = [Worker::Timer, Worker::Journal].map(|worker| self.machine.sleep_left(worker));
            match waits.into_iter().flatten().min() {
                Some(wait) if wait < LONGEST_WAIT => self.pass(wait)?,
                _ => return Ok(()),
            }
        }
        Err("the drain never ends".to_owned())
    }

    fn check_idle(&mut self) -> Checked {
        let before = self.machine.activity;
        let seconds = if self.machine.is_cluster() { IDLE_SECONDS_OF_A_CLUSTER } else { IDLE_SECONDS };
        for _ in 0..seconds {
            self.pass(Duration::from_secs(1))?;
            self.settle()?;
        }
        let after = self.machine.activity;
        promise!(after.reads == before.reads, "an idle broker reads");
        let steps = after.steps - before.steps;
        promise!(steps <= seconds * MAX_IDLE_STEPS_PER_SECOND, "an idle broker has taken {steps} steps");
        Ok(())
    }
}
