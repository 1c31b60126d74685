//! The round that reads the broker every second, and which queues it reads.

use weirmq_core::{Broker, ConnectionId, Counts, ExchangeId, QueueId, Uptime, VhostId};

use super::{Counter, EVERY, Monitor, Reading};
use crate::engine::Engine;
use crate::walk::{self, Walk};

/// With more queues than this, the quiet ones take turns, so that a round costs no more however many there are.
const QUIET_QUEUES_PER_ROUND: usize = 10_000;
/// So many records are looked through at once.
const BATCH: usize = 256;

/// Chooses the queues of each round: those that are new or have changed lately, and a share of the others.
#[derive(Default)]
pub(super) struct RoundPlanner {
    round: usize,
    newest: Option<QueueId>,
    /// How many queues the last round found.
    count: usize,
    /// What this round has found so far.
    found: usize,
    newest_found: Option<QueueId>,
    /// Those that the last round found to have changed lately, in order.
    was_busy: Vec<QueueId>,
    /// The same for this round, in no order.
    pub(super) busy: Vec<QueueId>,
}

impl RoundPlanner {
    /// Keeps those of the next few queues that this round reads.
    pub(super) fn choose(&mut self, ids: &mut Vec<QueueId>) {
        self.found += ids.len();
        self.newest_found = self.newest_found.max(ids.iter().max().copied());
        // A power of two, so that a queue keeps its turn while others come and go.
        let period = self.count.div_ceil(QUIET_QUEUES_PER_ROUND).next_power_of_two();
        ids.retain(|id| {
            Some(*id) > self.newest
                || (id.0 as usize ^ self.round) & (period - 1) == 0
                || self.was_busy.binary_search(id).is_ok()
        });
    }

    /// Returns how many queues there are.
    pub(super) fn end_round(&mut self) -> usize {
        self.was_busy = std::mem::take(&mut self.busy);
        self.was_busy.sort_unstable();
        self.newest = self.newest_found;
        self.count = std::mem::take(&mut self.found);
        self.round = self.round.wrapping_add(1);
        self.count
    }
}

impl Monitor {
    /// Reads the counters for ever.
    pub(crate) async fn run(&self, engine: &Engine) {
        let (mut rounds, mut planner) = (tokio::time::interval(EVERY), RoundPlanner::default());
        rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        loop {
            rounds.tick().await;
            let (now, activity) = {
                let broker = engine.lock();
                (broker.hub().now().uptime, *broker.hub().activity())
            };
            let vhosts = walk::vhost_ids(engine).await;
            let mut objects = vhosts.len() + self.read_queues(engine, now, vhosts.clone(), &mut planner).await;
            objects += self.read_counters(engine, now, walk::exchanges(vhosts), exchange_counts).await;
            objects += self.read_counters(engine, now, walk::connections(), channel_counts).await;
            self.0.lock().objects = objects;
            self.0.lock().record_activity(now, activity);
            self.0.lock().end_round(now);
            self.forget_closed(now).await;
        }
    }

    /// Returns how many there are.
    async fn read_queues(
        &self,
        engine: &Engine,
        now: Uptime,
        vhosts: Vec<VhostId>,
        planner: &mut RoundPlanner,
    ) -> usize {
        let mut walk = walk::queues(vhosts);
        while let Some(mut ids) = walk.next_page(engine).await {
            planner.choose(&mut ids);
            let readings =
                engine.gather(&ids, |broker, id| Some((id, Reading::of(broker, broker.hub().queue(id)?)))).await;
            for (id, reading) in &readings {
                if self.0.lock().record_queue(now, *id, reading) {
                    planner.busy.push(*id);
                }
            }
        }
        let count = planner.end_round();
        self.forget_deleted(engine, count).await;
        count
    }

    /// No id is used twice, so the records of deleted queues can wait until they are worth a search.
    async fn forget_deleted(&self, engine: &Engine, count: usize) {
        if self.0.lock().queues.len() <= count + count / 8 {
            return;
        }
        let watched: Vec<_> = self.0.lock().queues.keys().copied().collect();
        for ids in watched.chunks(BATCH) {
            for id in engine.gather(ids, |broker, id| broker.hub().queue(id).is_none().then_some(id)).await {
                self.0.lock().queues.remove(&id);
            }
            tokio::task::yield_now().await;
        }
        self.0.lock().queues.shrink_to(count * 2);
    }

    /// Drops the counters that the round which began at `now` has not seen.
    async fn forget_closed(&self, now: Uptime) {
        let mut last = None;
        loop {
            last = self.0.lock().forget_counters(now, last, BATCH);
            if last.is_none() {
                return;
            }
            tokio::task::yield_now().await;
        }
    }

    /// Returns how many keys the walk has found.
    async fn read_counters<P, K: Copy, I: IntoIterator<Item = (Counter, Counts)>>(
        &self,
        engine: &Engine,
        now: Uptime,
        mut walk: Walk<P, K>,
        read: fn(&mut Broker, K) -> I,
    ) -> usize {
        let mut count = 0;
        while let Some(keys) = walk.next_page(engine).await {
            count += keys.len();
            for (counter, counts) in engine.gather(&keys, read).await {
                self.0.lock().record_counter(now, counter, counts);
            }
        }
        count
    }
}

fn exchange_counts(broker: &mut Broker, id: ExchangeId) -> Option<(Counter, Counts)> {
    let counts = *broker.hub().exchange(id)?.counts();
    (counts != Counts::default()).then_some((Counter::Exchange(id), counts))
}

fn channel_counts(broker: &mut Broker, id: ConnectionId) -> Vec<(Counter, Counts)> {
    let channels = broker.connection(id).into_iter().flat_map(|connection| connection.channels());
    let used = channels.filter(|channel| *channel.counts() != Counts::default());
    used.map(|channel| (Counter::Channel(id, channel.number()), *channel.counts())).collect()
}
