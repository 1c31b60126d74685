//! What clients have been told and shown, and the promises that this must not break.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;
use std::time::Duration;

use super::plan::{Plan, RATE_PERIOD_MS};

pub(super) type Checked = Result<(), String>;

macro_rules! promise {
    ($holds:expr, $($broken:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($broken)*));
        }
    };
}

/// A message's number, and the index of a queue that takes it.
pub(super) type Copy = (usize, usize);

/// Messages that must stay in order: their queue, their publisher, and their key.
type Line = (usize, u64, Option<u8>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Answer {
    #[default]
    None,
    Confirmed,
    /// Nacked, rolled back, cancelled or replaced.
    Void,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Sent {
    pub(super) connection: u64,
    pub(super) targets: Vec<usize>,
    pub(super) is_persistent: bool,
    pub(super) sent_ms: u64,
    pub(super) delay_ms: Option<u64>,
    pub(super) ttl_ms: Option<u64>,
    pub(super) key: Option<u8>,
    pub(super) duplicate_id: Option<u8>,
    /// The messages of one transaction share a number.
    pub(super) transaction: Option<usize>,
    pub(super) answer: Answer,
    /// The latest time that the calendar had shown when it was confirmed.
    pub(super) confirmed_by_ms: Option<u64>,
    /// A cancellation or a replacement may have been in time.
    pub(super) is_optional: bool,
    /// The earliest time that the calendar showed at a replay of it.
    pub(super) replayed_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    Queued,
    Dead,
    Done,
}

/// What a crash may take back, as far as the last sync.
#[derive(Clone, Default)]
pub(super) struct Facts {
    /// A copy has come at least this far.
    stages: BTreeMap<Copy, Stage>,
    /// Which message each queue has accepted under each id.
    ids: BTreeMap<(usize, u8), usize>,
    /// The earliest time of a copy's next delivery.
    retries: BTreeMap<Copy, u64>,
    returns: BTreeMap<Copy, u64>,
}

/// How much a history has exercised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tally {
    pub(super) confirmed: u64,
    pub(super) delivered: u64,
    pub(super) dead_lettered: u64,
    pub(super) cancelled: u64,
    pub(super) restarts: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.confirmed += other.confirmed;
        self.delivered += other.delivered;
        self.dead_lettered += other.dead_lettered;
        self.cancelled += other.cancelled;
        self.restarts += other.restarts;
    }
}

/// A delivery as a consumer sees it.
pub(super) struct Sighting<'a> {
    pub(super) consumer: u64,
    pub(super) copy: Copy,
    /// The reason in `x-death`, if it comes from the dead-letter queue.
    pub(super) death: Option<&'a str>,
    pub(super) redelivered: bool,
    pub(super) wall_ms: u64,
    pub(super) elapsed: Duration,
}

#[derive(Default)]
pub(super) struct Model {
    pub(super) plans: Vec<Plan>,
    pub(super) sent: Vec<Sent>,
    pub(super) facts: Facts,
    pub(super) durable: Facts,
    pub(super) paused: BTreeSet<usize>,
    /// The latest time that the calendar has shown.
    pub(super) latest_ms: u64,
    pub(super) tally: Tally,
    /// With whether it came from the dead-letter queue.
    out: BTreeMap<Copy, bool>,
    /// Ever delivered from its own queue, and ever acknowledged.
    delivered: BTreeSet<Copy>,
    finished: BTreeSet<Copy>,
    /// Since the last start: the last message of each connection in each queue, or in each key of an ordered one.
    last: BTreeMap<Line, usize>,
    /// The same for each consumer, within the present round.
    last_in_round: BTreeMap<(Line, u64), usize>,
    delivery_times: BTreeMap<usize, Vec<Duration>>,
}

impl Model {
    pub(super) fn see(&mut self, sighting: &Sighting<'_>) -> Checked {
        let Sighting { copy: copy @ (number, queue), death, .. } = *sighting;
        promise!(self.sent.get(number).is_some_and(|sent| sent.targets.contains(&queue)), "{copy:?} was never sent");
        let (sent, stage) = (&self.sent[number], if death.is_some() { Stage::Dead } else { Stage::Queued });
        promise!(sent.answer != Answer::Void, "{copy:?} was refused or cancelled, and is delivered");
        promise!(self.out.insert(copy, death.is_some()).is_none(), "{copy:?} is out twice");
        let known = self.facts.stages.insert(copy, stage).unwrap_or_default();
        promise!(known <= stage, "{copy:?} had come to {known:?}, and is {stage:?} again");
        let entered_ms = sent.sent_ms + sent.delay_ms.unwrap_or(0);
        promise!(sent.delay_ms.is_none() || self.latest_ms >= entered_ms, "{copy:?} was released early");
        if let Some(id) = sent.duplicate_id.filter(|_| self.plans[queue].deduplicates) {
            let first = *self.facts.ids.entry((queue, id)).or_insert(number);
            promise!(first == number, "{copy:?} is a duplicate of {first}");
        }
        let ttl_ms = sent.ttl_ms.into_iter().chain(self.plans[queue].ttl_ms).min();
        self.tally.delivered += 1;
        match death {
            Some(reason) => {
                self.tally.dead_lettered += 1;
                // A replay starts the time to live afresh, which after a step back of the clock is earlier.
                let entered_ms = sent.replayed_ms.map_or(entered_ms, |ms| ms.min(entered_ms));
                promise!(
                    reason != "expired" || ttl_ms.is_some_and(|ttl_ms| self.latest_ms >= entered_ms + ttl_ms),
                    "{copy:?} expired early"
                );
                Ok(())
            }
            None => {
                let deadline_ms = sent
                    .confirmed_by_ms
                    .zip(ttl_ms)
                    .filter(|_| sent.delay_ms.is_none() && sent.replayed_ms.is_none())
                    .map(|(by, ttl)| by + ttl);
                promise!(
                    deadline_ms.is_none_or(|deadline_ms| sighting.wall_ms <= deadline_ms),
                    "{copy:?} is delivered after its deadline"
                );
                self.check_pace(sighting).and_then(|()| self.check_order(sighting))
            }
        }
    }

    fn check_pace(&mut self, &Sighting { copy: copy @ (_, queue), elapsed, .. }: &Sighting<'_>) -> Checked {
        let plan = &self.plans[queue];
        promise!(!self.paused.contains(&queue), "{copy:?} is delivered during a pause");
        let in_flight = self.out.iter().filter(|((_, of), is_dead)| *of == queue && !**is_dead).count() as u64;
        promise!(plan.max_in_flight.is_none_or(|max| in_flight <= max), "{copy:?} is over the cap");
        promise!(
            self.facts.retries.get(&copy).is_none_or(|at_ms| self.latest_ms >= *at_ms),
            "{copy:?} is retried early"
        );
        let returns = self.facts.returns.get(&copy).copied().unwrap_or(0);
        promise!(plan.delivery_limit.is_none_or(|limit| returns <= limit), "{copy:?} is over its delivery limit");
        let times = self.delivery_times.entry(queue).or_default();
        times.push(elapsed);
        let in_window =
            times.iter().rev().take_while(|time| elapsed - **time < Duration::from_millis(RATE_PERIOD_MS)).count()
                as u64;
        promise!(plan.rate_limit.is_none_or(|limit| in_window <= limit), "{copy:?} is over the rate limit");
        Ok(())
    }

    fn check_order(
        &mut self,
        &Sighting { copy: copy @ (number, queue), redelivered, consumer, .. }: &Sighting<'_>,
    ) -> Checked {
        let (plan, sent, is_first) = (&self.plans[queue], &self.sent[number], self.delivered.insert(copy));
        // A crash can also take back the move that put a delivered message into its queue.
        promise!(
            is_first || redelivered || sent.replayed_ms.is_some() || sent.delay_ms.is_some(),
            "{copy:?} is delivered again without the flag"
        );
        let key = sent.key.filter(|_| plan.is_ordered);
        let shares_key = |(other, is_dead): (&Copy, &bool)| {
            *other != copy && other.1 == queue && !is_dead && self.sent[other.0].key == key
        };
        promise!(key.is_none() || !self.out.iter().any(shares_key), "{copy:?} is out with another message of its key");
        if !plan.has_priorities
            && sent.delay_ms.is_none()
            && sent.replayed_ms.is_none()
            && (key.is_some() || !redelivered)
        {
            let line = (queue, sent.connection, key);
            let last = self.last_in_round.insert((line, consumer), number).max(self.last.get(&line).copied());
            promise!(last.is_none_or(|last| last <= number), "{copy:?} comes after {last:?}: {sent:?} in {plan:?}");
        }
        Ok(())
    }

    pub(super) fn begin_round(&mut self) {
        for ((line, _), number) in std::mem::take(&mut self.last_in_round) {
            self.last.entry(line).and_modify(|last| *last = number.max(*last)).or_insert(number);
        }
    }

    pub(super) fn acknowledge(&mut self, copy: Copy) {
        self.out.remove(&copy);
        self.facts.stages.insert(copy, Stage::Done);
        self.finished.insert(copy);
    }

    pub(super) fn reject(&mut self, copy: Copy) {
        self.out.remove(&copy);
        self.facts.stages.insert(copy, Stage::Dead);
    }

    pub(super) fn put_back(&mut self, copy: Copy, wall_ms: u64) {
        if self.out.remove(&copy) == Some(false) {
            *self.facts.returns.entry(copy).or_default() += 1;
            self.facts.retries.extend(self.plans[copy.1].retry_ms.map(|wait_ms| (copy, wall_ms + wait_ms)));
        }
    }

    /// A replay may be durable before a sync says so, which is why the facts of the past give way too.
    pub(super) fn replay(&mut self, copy: Copy, wall_ms: u64, syncing: Option<&mut Facts>) {
        let replayed_ms = &mut self.sent[copy.0].replayed_ms;
        *replayed_ms = Some(replayed_ms.map_or(wall_ms, |ms| ms.min(wall_ms)));
        for facts in [&mut self.facts, &mut self.durable].into_iter().chain(syncing) {
            facts.stages.remove(&copy);
            facts.retries.remove(&copy);
            facts.returns.remove(&copy);
        }
    }

    pub(super) fn void(&mut self, number: usize) -> Checked {
        self.sent[number].answer = Answer::Void;
        promise!(
            !self.facts.stages.keys().any(|copy| copy.0 == number),
            "{number} has been delivered, and is now refused or cancelled"
        );
        Ok(())
    }

    pub(super) fn restart(&mut self) {
        self.facts = self.durable.clone();
        self.out.clear();
        self.last.clear();
        self.last_in_round.clear();
        self.tally.restarts += 1;
    }

    /// Once everything has been consumed.
    pub(super) fn check_end(&self) -> Checked {
        let has_arrived = |number: usize, queue: usize| {
            let same_id =
                |other: &Copy| other.1 == queue && self.sent[other.0].duplicate_id == self.sent[number].duplicate_id;
            let may_be_duplicate = self.plans[queue].deduplicates && self.sent[number].duplicate_id.is_some();
            self.finished.contains(&(number, queue)) || (may_be_duplicate && self.finished.iter().any(same_id))
        };
        // What has left a trace in the last life, or in a sync before it, was stored.
        let stored: BTreeSet<usize> =
            self.facts.stages.keys().map(|copy| copy.0).filter(|number| self.sent[*number].is_persistent).collect();
        let committed: BTreeSet<usize> = stored.iter().filter_map(|number| self.sent[*number].transaction).collect();
        for (number, sent) in self.sent.iter().enumerate() {
            let is_promised = sent.answer == Answer::Confirmed && !sent.is_optional;
            let is_half_done = stored.contains(&number)
                || sent.transaction.is_some_and(|transaction| committed.contains(&transaction));
            if sent.is_persistent && (is_promised || is_half_done) {
                let missing = sent.targets.iter().find(|queue| !has_arrived(number, **queue));
                promise!(
                    missing.is_none(),
                    "{number} is lost in {:?}: {sent:?}",
                    missing.map(|queue| &self.plans[*queue])
                );
            }
        }
        Ok(())
    }
}
