//! Reads the broker's counters every second, for rates, history and diagnoses. Messages never wait for any of it.

mod diagnosis;
mod evidence;
mod history;
mod trail;
mod wording;

use std::collections::VecDeque;
use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::Value;
use weirmq_core::{Broker, ConnectionId, Counts, ExchangeId, Now, Queue, QueueId, Timestamp, Uptime};

pub(crate) use self::diagnosis::{Cause, Diagnosis};
use self::evidence::Scaling;
use self::history::{Chart, History};
use self::trail::Trail;
use crate::engine::Engine;

const EVERY: Duration = Duration::from_secs(1);
/// What a diagnosis judges.
const WINDOW: Duration = Duration::from_secs(10);
/// What a rate is the average of, as in RabbitMQ.
const RATE_WINDOW: Duration = Duration::from_secs(5);

/// A queue at one moment.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Reading {
    pub(crate) counts: Counts,
    pub(crate) ready: u64,
    pub(crate) unacknowledged: u64,
    pub(crate) consumers: usize,
    pub(crate) oldest: Option<Timestamp>,
}

impl Reading {
    pub(crate) fn of(queue: &Queue) -> Self {
        let depth = queue.depth();
        Self {
            counts: *queue.counts(),
            ready: depth.ready,
            unacknowledged: depth.unacknowledged,
            consumers: queue.consumer_count(),
            oldest: queue.oldest(),
        }
    }
}

/// Something as it was a few seconds ago.
#[derive(Clone, Copy, Default)]
pub(crate) struct Before<T> {
    pub(crate) value: T,
    pub(crate) seconds: f64,
}

impl<T> Before<T> {
    /// The change per second since then.
    pub(crate) fn rate(&self, now: u64, then: impl Fn(&T) -> u64) -> f64 {
        rounded((now as f64 - then(&self.value) as f64) / self.seconds.max(0.001))
    }
}

/// What has counters and is not a queue.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Counter {
    Exchange(ExchangeId),
    Channel(ConnectionId, u16),
}

struct Watched {
    /// The last round that did not see the queue.
    since: Uptime,
    recent: Trail<Reading>,
    history: History,
    scaling: Option<Scaling>,
}

#[derive(Default)]
struct Records {
    /// When the recent rounds began.
    rounds: VecDeque<Uptime>,
    queues: HashMap<QueueId, Box<Watched>>,
    counters: HashMap<Counter, Trail<Counts>>,
}

/// It may be locked while the broker is, but never the other way round.
#[derive(Default)]
pub(crate) struct Monitor(Mutex<Records>);

fn earlier(moment: Uptime, by: Duration) -> Uptime {
    Uptime(moment.0.saturating_sub(by.as_nanos() as u64))
}

fn rounded(number: f64) -> f64 {
    // Adding zero turns a negative zero into the plain one.
    (number * 100.0).round() / 100.0 + 0.0
}

/// Keeps the entries that `keys` names, and makes those that are missing.
fn renew<K: Copy + Eq + Hash, V>(map: &mut HashMap<K, V>, keys: impl Iterator<Item = K>, new: impl Fn() -> V) {
    let mut old = std::mem::take(map);
    map.extend(keys.map(|key| (key, old.remove(&key).unwrap_or_else(&new))));
}

impl Records {
    /// The latest round that is at least `window` ago.
    fn round_before(&self, now: Uptime, window: Duration) -> Uptime {
        self.rounds.iter().rev().copied().find(|round| now.since(*round) >= window).unwrap_or_default()
    }

    fn last_round(&self) -> Uptime {
        self.rounds.back().copied().unwrap_or_default()
    }

    fn queue_before(&self, id: QueueId, now: Uptime, window: Duration) -> Before<Reading> {
        let watched = self.queues.get(&id);
        let start = watched.map_or(self.last_round(), |watched| watched.since.max(self.round_before(now, window)));
        Before {
            value: watched.map(|watched| watched.recent.at(start)).unwrap_or_default(),
            seconds: now.since(start).max(EVERY).as_secs_f64(),
        }
    }

    fn take_in(&mut self, now: Uptime, queues: Vec<(QueueId, Reading)>, counters: Vec<(Counter, Counts)>) {
        let (before, horizon) = (self.last_round(), self.round_before(now, WINDOW));
        let watched = || {
            Box::new(Watched { since: before, recent: Trail::default(), history: History::default(), scaling: None })
        };
        renew(&mut self.queues, queues.iter().map(|(id, _)| *id), watched);
        for (id, reading) in queues {
            let rate_start = self.round_before(before, RATE_WINDOW);
            let Some(watched) = self.queues.get_mut(&id) else { continue };
            watched.note_scaling(rate_start.max(watched.since), before, now, &reading);
            watched.recent.push(now, reading, horizon);
            watched.history.record(before, now, &reading);
        }
        renew(&mut self.counters, counters.iter().map(|(counter, _)| *counter), Trail::default);
        for (counter, counts) in counters {
            self.counters.entry(counter).or_default().push(now, counts, horizon);
        }
        self.rounds.retain(|round| *round >= horizon);
        self.rounds.push_back(now);
    }
}

impl Monitor {
    /// Reads the counters for ever.
    pub(crate) async fn run(&self, engine: &Engine) {
        let mut rounds = tokio::time::interval(EVERY);
        rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        loop {
            rounds.tick().await;
            let (now, queues, exchanges, connections) = {
                let broker = engine.lock();
                let vhosts = || broker.hub().vhosts();
                let queues: Vec<_> = vhosts().flat_map(|vhost| vhost.unordered_queue_ids()).collect();
                let exchanges: Vec<_> = vhosts().flat_map(|vhost| vhost.exchange_ids()).collect();
                (broker.hub().now().uptime, queues, exchanges, broker.connection_ids())
            };
            let queues = engine.gather(&queues, |broker, id| Some((id, Reading::of(broker.hub().queue(id)?)))).await;
            let mut counters = engine
                .gather(&exchanges, |broker, id| Some((Counter::Exchange(id), *broker.hub().exchange(id)?.counts())))
                .await;
            let channels = |broker: &mut Broker, id| -> Vec<_> {
                let channels = broker.connection(id).into_iter().flat_map(|connection| connection.channels());
                channels.map(|channel| (Counter::Channel(id, channel.number()), *channel.counts())).collect()
            };
            counters.extend(engine.gather(&connections, channels).await);
            counters.retain(|(_, counts)| *counts != Counts::default());
            self.0.lock().take_in(now, queues, counters);
        }
    }

    /// What a queue's rates are measured against.
    pub(crate) fn queue_before(&self, id: QueueId, now: Uptime) -> Before<Reading> {
        self.0.lock().queue_before(id, now, RATE_WINDOW)
    }

    /// The same for an exchange or a channel.
    pub(crate) fn counts_before(&self, counter: Counter, now: Uptime) -> Before<Counts> {
        let records = self.0.lock();
        let start = records.round_before(now, RATE_WINDOW);
        Before {
            value: records.counters.get(&counter).map(|trail| trail.at(start)).unwrap_or_default(),
            seconds: now.since(start).max(EVERY).as_secs_f64(),
        }
    }

    /// The history of some queues together.
    pub(crate) fn history(&self, queues: &[QueueId], range: Duration, now: Now) -> Value {
        let mut chart = Chart::new(range, self.0.lock().last_round());
        queues
            .iter()
            .for_each(|id| self.0.lock().queues.get(id).into_iter().for_each(|watched| chart.add(&watched.history)));
        chart.render(now)
    }
}
