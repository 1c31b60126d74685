//! The facts about a queue's last ten seconds that a diagnosis rests on.

use std::time::Duration;

use serde::Serialize;
use weirmq_core::{Broker, Counts, QueueId, Uptime};

use super::{Diagnosis, Monitor, Reading, WINDOW, Watched, rounded};

/// Added consumers get this long to show an effect.
const SETTLING_TIME: Duration = Duration::from_secs(4);
/// After this long, a rate from before they came says nothing about the present.
const SCALING_IS_STALE: Duration = Duration::from_secs(600);
/// The means over a queue's consumers are taken from so many, since that holds the broker's lock.
const SAMPLED_CONSUMERS: usize = 1000;

/// The fields that are serialized are the API's `evidence`.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Evidence {
    pub(crate) messages_ready: u64,
    pub(super) messages_unacknowledged: u64,
    /// Those that the queue delivers to.
    pub(super) consumers: usize,
    /// The mean over the consumers, unless one has no limit.
    pub(super) prefetch: Option<u64>,
    pub(super) publish_rate: f64,
    pub(super) deliver_rate: f64,
    pub(super) ack_rate: f64,
    pub(super) redeliver_rate: f64,
    pub(super) round_trip_ms: Option<f64>,
    pub(super) rate_limit: Option<f64>,
    pub(super) max_in_flight: Option<u64>,
    pub(super) hot_key: Option<String>,
    pub(super) scaling_helped: Option<bool>,
    #[serde(skip)]
    pub(super) facts: Facts,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Facts {
    /// What has happened within the window.
    pub(super) counts: Counts,
    /// By how many messages a second the backlog has lately shrunk.
    pub(super) shrink_rate: f64,
    pub(super) oldest_age: Duration,
    /// For how long consumers have held messages without a break.
    pub(super) held_for: Duration,
    pub(super) behind_hot_key: u64,
    pub(super) is_paused: bool,
    pub(super) is_paced: bool,
    pub(super) is_wait_queue: bool,
    pub(super) has_single_active_consumer: bool,
}

/// Consumers were added to a queue that had a backlog.
#[derive(Clone, Copy)]
pub(super) struct Scaling {
    consumers_before: usize,
    rate_before: f64,
    /// When the last of them was first seen.
    at: Uptime,
}

impl Watched {
    /// Compares a new reading with the one from `before`, and that with the one from `start`.
    pub(super) fn note_scaling(&mut self, start: Uptime, before: Uptime, now: Uptime, reading: &Reading) {
        let last = self.recent.at(before.0);
        self.scaling.take_if(|scaling| reading.consumers < last.consumers || now.since(scaling.at) > SCALING_IS_STALE);
        if reading.consumers <= last.consumers {
            return;
        } else if let Some(scaling) = self.scaling.as_mut().filter(|scaling| now.since(scaling.at) < SETTLING_TIME) {
            scaling.at = now;
            return;
        }
        // The old rate counts only from when all the old consumers were at work on a backlog.
        let rounds = (0..)
            .map(|seconds| start + Duration::from_secs(seconds))
            .take_while(|round| before.since(*round) >= Duration::from_millis(1500));
        let mut steady = rounds
            .map(|round| (round, self.recent.at(round.0)))
            .filter(|(_, then)| then.consumers == last.consumers && then.ready > 0);
        self.scaling = steady.next().filter(|_| last.consumers > 0).map(|(round, then)| {
            Box::new(Scaling {
                consumers_before: last.consumers,
                rate_before: (last.counts - then.counts).finished() as f64 / before.since(round).as_secs_f64(),
                at: now,
            })
        });
    }

    /// Whether the rate rose by at least a quarter of what the added consumers promised.
    fn scaling_helped(&self, window_start: Uptime, now: Uptime, reading: &Reading) -> Option<bool> {
        let scaling = self
            .scaling
            .as_ref()
            .filter(|scaling| now.since(scaling.at) >= SETTLING_TIME && scaling.rate_before > 0.0)?;
        let start = scaling.at.max(window_start);
        let rate = (reading.counts - self.recent.at(start.0).counts).finished() as f64 / now.since(start).as_secs_f64();
        let promised = reading.consumers as f64 / scaling.consumers_before as f64 - 1.0;
        (promised >= 0.25).then_some(rate / scaling.rate_before - 1.0 >= promised / 4.0)
    }
}

impl Monitor {
    /// Why the queue is backing up, if it is.
    pub(crate) fn diagnose(&self, broker: &mut Broker, id: QueueId) -> Option<Diagnosis> {
        let is_wait_queue =
            broker.hub().queue(id)?.is_expiring() && broker.hub_mut().has_working_dead_letter_exchange(id);
        let (hub, queue) = (broker.hub(), broker.hub().queue(id)?);
        let (now, reading, records) = (hub.now(), Reading::of(broker, queue), self.0.lock());
        let (before, watched) = (records.queue_before(id, now.uptime, WINDOW), records.queues.get(&id));
        let counts = reading.counts - before.value.counts;
        let per_second = |count: u64| rounded(count as f64 / before.seconds);
        let lately = records.queue_before(id, now.uptime, super::RATE_WINDOW);

        let (mut consumers, mut prefetch, mut round_trip) = (0, Some(0), Duration::ZERO);
        let (active, first) = match queue.has_single_active_consumer() {
            true => (1, queue.active_consumer()),
            false => (queue.consumer_count(), None),
        };
        let sample = first.into_iter().chain(queue.consumer_ids_after(None)).take(active.min(SAMPLED_CONSUMERS));
        for (connection, channel, consumer, _) in sample.filter_map(|id| broker.consumer(id)) {
            let limit = [consumer.prefetch, channel.prefetch().1]
                .into_iter()
                .filter(|limit| *limit > 0 && !consumer.no_ack)
                .min();
            consumers += 1;
            prefetch = prefetch.zip(limit).map(|(sum, limit)| sum + u64::from(limit));
            round_trip += connection.client().round_trip.unwrap_or_default();
        }
        let holding = records
            .rounds
            .iter()
            .rev()
            .take_while(|round| watched.is_some_and(|watched| watched.recent.at(round.0).unacknowledged > 0));
        let (allowance, hottest) = (hub.allowance(queue), queue.hottest_key());
        Some(Diagnosis::new(Evidence {
            messages_ready: reading.ready,
            messages_unacknowledged: reading.unacknowledged,
            consumers: if consumers == SAMPLED_CONSUMERS { active } else { consumers },
            prefetch: prefetch.and_then(|sum| sum.checked_div(consumers as u64)),
            publish_rate: per_second(counts.published),
            deliver_rate: per_second(counts.handed_out()),
            ack_rate: per_second(counts.finished()),
            redeliver_rate: per_second(counts.redelivered),
            round_trip_ms: round_trip.checked_div(consumers as u32).map(|mean| rounded(mean.as_secs_f64() * 1000.0)),
            rate_limit: allowance.map(|(limit, _)| limit),
            max_in_flight: queue.max_in_flight(),
            hot_key: hottest.map(|(key, _)| String::from_utf8_lossy(key).into_owned()),
            scaling_helped: watched.and_then(|watched| {
                watched.scaling_helped(records.round_before(now.uptime, WINDOW), now.uptime, &reading)
            }),
            facts: Facts {
                counts,
                shrink_rate: -lately.rate(reading.ready, |then| then.ready),
                oldest_age: Duration::from_millis(
                    reading.oldest.map_or(0, |oldest| now.wall.0.saturating_sub(oldest.0)),
                ),
                held_for: holding.last().map_or(Duration::ZERO, |round| now.uptime.since(*round)),
                behind_hot_key: hottest.map_or(0, |(_, behind)| behind),
                is_paused: queue.controls().paused,
                is_paced: allowance.is_some_and(|(_, is_waiting)| is_waiting),
                is_wait_queue: is_wait_queue && counts.dead_letters_dropped == 0,
                has_single_active_consumer: queue.has_single_active_consumer(),
            },
        }))
    }
}
