//! The steps and the checks that a plan's features add to a history.

use std::collections::BTreeMap;

use super::{History, messages};
use crate::plan::{FairBy, LABELS};
use crate::promise::Checked;
use crate::tally::Counter;

/// The stories of so many ids are checked.
const STORIES: usize = 40;

/// The key as the broker names it.
fn key_name(by: FairBy, key: u8) -> String {
    if by == FairBy::Key && key == 0 { String::new() } else { key.to_string() }
}

impl History<'_> {
    pub(super) fn step_features(&mut self) {
        match self.feature_random.u8(..200) {
            _ if !self.machine.is_running() => {}
            0..20 if self.model.plan.features.stream.is_some() => self.read_stream(),
            20 | 21 => self.declare_rule(),
            22..25 if self.machine.is_serving() => {
                let (queue, key) =
                    (self.feature_random.usize(..self.model.plan.mixed_queues), self.feature_random.u8(..=LABELS));
                let is_paused = !self.model.tenants.paused.contains(&(queue, key)) && self.feature_random.u8(..3) == 0;
                self.set_key_paused(queue, key, is_paused);
            }
            _ => {}
        }
    }

    fn set_key_paused(&mut self, queue: usize, key: u8, is_paused: bool) {
        let plan = &self.model.plan.queues[queue];
        // A key that shares its turn cannot be paused.
        let Some(fairness) = plan.fairness.filter(|_| !self.model.plan.features.has_few_keys) else { return };
        self.machine.control_key(&plan.name, &key_name(fairness.by, key), |controls| controls.paused = is_paused);
        if is_paused {
            self.model.tenants.paused.insert((queue, key));
            self.model.tenants.ever_paused.insert((queue, key));
            self.tally.add(Counter::KeysPaused, 1);
        } else {
            self.model.tenants.paused.remove(&(queue, key));
        }
    }

    pub(super) fn resume_keys(&mut self) {
        for (queue, key) in self.model.tenants.paused.clone() {
            self.set_key_paused(queue, key, false);
        }
    }

    /// Finds out which pauses of keys a restart has kept.
    pub(super) fn read_key_controls(&mut self) {
        let is_paused = |(queue, key): &(usize, u8)| {
            let plan = &self.model.plan.queues[*queue];
            let name = key_name(plan.fair_by().unwrap(), *key);
            let controls = self.machine.queue(&plan.name).and_then(|queue| queue.key_controls(name.as_bytes()));
            controls.is_some_and(|controls| controls.paused)
        };
        self.model.tenants.paused = self.model.tenants.ever_paused.iter().copied().filter(is_paused).collect();
    }

    /// Turns can be compared only while every delivery is seen as it is made, by queues that know all their keys.
    pub(super) fn compare_turns(&mut self, was_any_behind: bool) -> Checked {
        let mut fair = self.model.plan.queues.iter().filter(|plan| plan.fairness.is_some());
        let is_learning = fair.any(|plan| self.machine.queue(&plan.name).is_some_and(|queue| !queue.key_count().1));
        if is_learning || was_any_behind || self.consumers.iter().any(|consumer| consumer.is_behind) {
            self.model.tenants.lose_count();
        }
        self.tally.add(Counter::TurnsCompared, self.model.check_turns()?);
        Ok(())
    }

    /// Checks the stories of the last messages and of some others, and turns the trace off.
    pub(super) fn audit_trace(&mut self) -> Checked {
        if !self.model.plan.features.is_traced {
            return Ok(());
        }
        let mut numbers_by_id: BTreeMap<u64, Vec<usize>> = BTreeMap::new();
        for (number, sent) in self.model.sent.iter().enumerate() {
            if let Some(id) =
                sent.envelope.message_id.or(sent.envelope.header_id).filter(|id| *id >= messages::SHARED_IDS)
            {
                numbers_by_id.entry(id).or_default().push(number);
            }
        }
        let mut numbers_by_id: Vec<_> = numbers_by_id.into_iter().collect();
        let earlier = numbers_by_id.len().saturating_sub(STORIES / 2);
        self.feature_random.shuffle(&mut numbers_by_id[..earlier]);
        for (id, numbers) in numbers_by_id.into_iter().rev().take(STORIES) {
            let story = loop {
                match self.machine.try_search_trace(&id.to_string(), usize::MAX, Default::default()) {
                    Some(story) => break story,
                    None => self.settle()?,
                }
            };
            let judged = self.model.check_story(&numbers, &story)?;
            self.tally.add(Counter::TracedDeliveries, judged.deliveries);
            self.tally.add(Counter::WholeStories, judged.is_whole.into());
        }
        self.machine.set_trace(None);
        Ok(())
    }
}
