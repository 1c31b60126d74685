//! The round that reads the broker every second, and which queues it reads.

use foldhash::HashSet;
use weirmq_core::{Broker, ConnectionId, Counts, ExchangeId, QueueId, Uptime};

use super::{Counter, EVERY, Monitor, Reading};
use crate::engine::Engine;

/// With more queues than this, the quiet ones take turns, so that a round costs no more however many there are.
const QUIET_QUEUES_PER_ROUND: usize = 10_000;
/// So many readings are held at once.
const BATCH: usize = 256;

/// Chooses the queues of each round: those that are new or have changed lately, and a share of the others.
#[derive(Default)]
pub(super) struct Rota {
    round: usize,
    newest: Option<QueueId>,
    /// Those that the last round found to have changed lately.
    pub(super) busy: Vec<QueueId>,
}

impl Rota {
    pub(super) fn choose(&mut self, all: &[QueueId]) -> Vec<QueueId> {
        // A power of two, so that a queue keeps its turn while others come and go.
        let period = all.len().div_ceil(QUIET_QUEUES_PER_ROUND).next_power_of_two();
        let is_due = |id: &&QueueId| Some(**id) > self.newest || (id.0 as usize ^ self.round) & (period - 1) == 0;
        let mut chosen = std::mem::take(&mut self.busy);
        chosen.extend(all.iter().filter(is_due));
        chosen.sort_unstable();
        chosen.dedup();
        self.newest = self.newest.max(chosen.last().copied());
        self.round = self.round.wrapping_add(1);
        chosen
    }
}

impl Monitor {
    /// Reads the counters for ever.
    pub(crate) async fn run(&self, engine: &Engine) {
        let (mut rounds, mut rota) = (tokio::time::interval(EVERY), Rota::default());
        rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        loop {
            rounds.tick().await;
            let (now, vhosts, connections) = {
                let broker = engine.lock();
                let vhosts: Vec<_> = broker.hub().vhosts().map(|vhost| vhost.id()).collect();
                (broker.hub().now().uptime, vhosts, broker.connection_ids())
            };
            let contents = engine.gather(&vhosts, |broker, id| {
                broker.hub().vhost(id).map(|vhost| (vhost.unordered_queue_ids(), vhost.exchange_ids()))
            });
            let (queues, exchanges): (Vec<_>, Vec<_>) = contents.await.into_iter().unzip();
            let (queues, exchanges) = (queues.concat(), exchanges.concat());
            self.0.lock().objects = vhosts.len() + queues.len() + exchanges.len() + connections.len();
            self.read_queues(engine, now, &queues, &mut rota).await;
            self.read_counters(engine, now, &exchanges, exchange_counts).await;
            self.read_counters(engine, now, &connections, channel_counts).await;
            self.0.lock().end_round(now);
        }
    }

    async fn read_queues(&self, engine: &Engine, now: Uptime, all: &[QueueId], rota: &mut Rota) {
        for ids in rota.choose(all).chunks(BATCH) {
            let readings = engine.gather(ids, |broker, id| Some((id, Reading::of(broker.hub().queue(id)?)))).await;
            for (id, reading) in &readings {
                if self.0.lock().record_queue(now, *id, reading) {
                    rota.busy.push(*id);
                }
            }
            tokio::task::yield_now().await;
        }
        self.forget_deleted(all).await;
    }

    /// No id is used twice, so the records of deleted queues can wait until they are worth a search.
    async fn forget_deleted(&self, all: &[QueueId]) {
        if self.0.lock().queues.len() <= all.len() + all.len() / 8 {
            return;
        }
        let mut gone: Vec<_> = self.0.lock().queues.keys().copied().collect();
        let alive: HashSet<_> = all.iter().collect();
        gone.retain(|id| !alive.contains(id));
        for ids in gone.chunks(BATCH) {
            for id in ids {
                self.0.lock().queues.remove(id);
            }
            tokio::task::yield_now().await;
        }
        self.0.lock().queues.shrink_to(all.len() * 2);
    }

    async fn read_counters<K: Copy, I: IntoIterator<Item = (Counter, Counts)>>(
        &self,
        engine: &Engine,
        now: Uptime,
        keys: &[K],
        read: fn(&mut Broker, K) -> I,
    ) {
        for keys in keys.chunks(BATCH) {
            for (counter, counts) in engine.gather(keys, read).await {
                self.0.lock().record_counter(now, counter, counts);
            }
            tokio::task::yield_now().await;
        }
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
