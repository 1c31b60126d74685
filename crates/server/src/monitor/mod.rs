//! Reads the broker's counters every second, for rates, history and diagnoses. Messages never wait for any of it.

mod diagnosis;
mod evidence;
mod heads;
mod history;
mod holders;
mod progress;
mod readers;
mod reading;
mod rounds;
#[cfg(test)]
mod tests;
mod trail;
mod wording;

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, Range};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde_json::Value;
use weirmq_core::{Activity, ConnectionId, Counts, ExchangeId, Now, QueueId, Uptime};

pub(crate) use self::diagnosis::{Cause, Diagnosis};
use self::evidence::Scaling;
use self::heads::HeadSample;
use self::history::{Chart, History};
use self::progress::Progress;
pub(crate) use self::readers::lag_of;
pub(crate) use self::reading::Reading;
use self::trail::Trail;

const EVERY: Duration = Duration::from_secs(1);
/// What a diagnosis judges.
const WINDOW: Duration = Duration::from_secs(10);
/// What a rate is the average of, as in RabbitMQ.
const RATE_WINDOW: Duration = Duration::from_secs(5);
/// A queue that has not changed for this long need not be read in every round.
const QUIET_AFTER: Duration = Duration::from_secs(2);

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
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Counter {
    Exchange(ExchangeId),
    Channel(ConnectionId, u16),
}

struct Watched {
    /// The last round that did not see the queue.
    since: Uptime,
    /// The last round that has read it.
    read_at: Uptime,
    /// The two readings between which it last changed, at a time that is not known.
    changed: Range<Uptime>,
    recent: Trail<Reading>,
    history: History,
    scaling: Option<Box<Scaling>>,
    progress: Progress,
    /// Once it has had to be read from the disk.
    head: Option<Box<HeadSample>>,
}

impl Watched {
    fn new(since: Uptime) -> Self {
        Self {
            since,
            read_at: since,
            changed: since..since,
            recent: Trail::default(),
            history: History::default(),
            scaling: None,
            progress: Progress::new(since),
            head: None,
        }
    }

    /// The latest moment up to `wanted` for which the queue's state is known, or else its beginning.
    fn known_moment(&self, wanted: Uptime) -> Uptime {
        let moment = wanted.min(self.read_at);
        if self.changed.contains(&moment) { self.changed.start } else { moment.max(self.since) }
    }
}

#[derive(Default)]
struct Records {
    /// When the recent rounds began.
    rounds: VecDeque<Uptime>,
    objects: usize,
    /// As the recent rounds found it.
    activity: VecDeque<(Uptime, Activity)>,
    queues: HashMap<QueueId, Box<Watched>>,
    /// Each with the last round that has seen it.
    counters: BTreeMap<Counter, (Uptime, Trail<Counts>)>,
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
        let start = watched.map_or(self.last_round(), |watched| watched.known_moment(self.round_before(now, window)));
        Before {
            value: watched.map(|watched| watched.recent.at(start.0)).unwrap_or_default(),
            seconds: now.since(start).max(EVERY).as_secs_f64(),
        }
    }

    /// In how many of the last seconds something has happened in a queue.
    fn busy_rounds(&self, id: QueueId, now: &Reading, has_happened: impl Fn(Counts) -> bool) -> usize {
        let Some(watched) = self.queues.get(&id) else { return 0 };
        let earlier = self.rounds.iter().map(|round| watched.recent.at(round.0).counts);
        let counts: Vec<_> = earlier.chain([now.counts]).collect();
        counts.windows(2).filter(|pair| has_happened(pair[1] - pair[0])).count()
    }

    /// Takes a reading of the round that began at `now`. Returns whether the queue has changed lately.
    fn record_queue(&mut self, now: Uptime, id: QueueId, reading: &Reading) -> bool {
        let (before, horizon) = (self.last_round(), self.round_before(now, WINDOW));
        let rate_start = self.round_before(before, RATE_WINDOW);
        let watched = self.queues.entry(id).or_insert_with(|| Box::new(Watched::new(before)));
        watched.note_scaling(rate_start.max(watched.since), before, now, reading);
        watched.progress = watched.progress.after(now, &watched.recent.at(u64::MAX), reading);
        if watched.recent.set(now.0, *reading, horizon.0) {
            watched.history.record(before, now, reading);
            // A gap between readings is remembered for as long as a rate can begin in it.
            if watched.read_at < before || watched.changed.end < horizon {
                watched.changed = watched.read_at..now;
            }
        }
        watched.read_at = now;
        watched.recent.at(earlier(now, QUIET_AFTER).0) != *reading
    }

    fn record_counter(&mut self, now: Uptime, counter: Counter, counts: Counts) {
        let horizon = self.round_before(now, WINDOW);
        let (seen, trail) = self.counters.entry(counter).or_default();
        *seen = now;
        trail.set(now.0, counts, horizon.0);
    }

    fn record_activity(&mut self, now: Uptime, activity: Activity) {
        let horizon = self.round_before(now, RATE_WINDOW);
        self.activity.retain(|(round, _)| *round >= horizon);
        self.activity.push_back((now, activity));
    }

    /// Looks at so many counters after `last`, and drops those not seen at `now`. Returns where to go on from.
    fn forget_counters(&mut self, now: Uptime, last: Option<Counter>, count: usize) -> Option<Counter> {
        let next = self.counters.range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let next: Vec<_> = next.take(count).map(|(counter, (seen, _))| (*counter, *seen)).collect();
        for (counter, _) in next.iter().filter(|(_, seen)| *seen != now) {
            self.counters.remove(counter);
        }
        next.last().map(|(counter, _)| *counter)
    }

    fn end_round(&mut self, now: Uptime) {
        let horizon = self.round_before(now, WINDOW);
        self.rounds.retain(|round| *round >= horizon);
        self.rounds.push_back(now);
    }
}

impl Monitor {
    /// How many vhosts, queues, exchanges and connections the last round found.
    pub(crate) fn objects(&self) -> usize {
        self.0.lock().objects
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
            value: records.counters.get(&counter).map(|(_, trail)| trail.at(start.0)).unwrap_or_default(),
            seconds: now.since(start).max(EVERY).as_secs_f64(),
        }
    }

    /// The same for the broker as a whole.
    pub(crate) fn activity_before(&self, now: Uptime) -> Before<Activity> {
        let (start, value) = self.0.lock().activity.front().copied().unwrap_or_default();
        Before { value, seconds: now.since(start).max(EVERY).as_secs_f64() }
    }

    /// The share of the time in which a consumer would have taken a message, sampled now and in the last rounds.
    pub(crate) fn consumer_capacity(&self, id: QueueId, now: &Reading) -> f64 {
        if now.consumers == 0 {
            return 0.0;
        }
        let records = self.0.lock();
        let earlier = records.queues.get(&id).into_iter().flat_map(|watched| {
            records.rounds.iter().filter(|round| **round <= watched.read_at).map(|round| watched.recent.at(round.0))
        });
        let (mut samples, mut free) = (0, 0);
        for reading in earlier.chain([*now]).filter(|reading| reading.consumers > 0) {
            samples += 1;
            free += u32::from(reading.has_free_consumer);
        }
        rounded(f64::from(free) / f64::from(samples))
    }

    /// The history of some queues together. Each comes with whether its messages count as a backlog.
    pub(crate) fn history(&self, queues: &[(QueueId, bool)], range: Duration, now: Now) -> Value {
        let mut chart = Chart::new(range, self.0.lock().last_round());
        for (id, is_backlog) in queues {
            if let Some(watched) = self.0.lock().queues.get(id) {
                chart.add(&watched.history, *is_backlog);
            }
        }
        chart.render(now)
    }
}
