//! The facts about a queue's last ten seconds that a diagnosis rests on.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use weirmq_core::{Broker, Counts, DeadLetterRoute, Hub, Queue, QueueId, Timestamp, Uptime};

use super::holders::{Holders, StuckConsumer, is_stuck};
use super::readers::Readers;
use super::{Diagnosis, Monitor, Reading, WINDOW, Watched, rounded};
use crate::forms::dead_letter_routes;
use crate::forms::holds::{self, LargestKey, RetryAfter};

/// Added consumers get this long to show an effect.
const SETTLING_TIME: Duration = Duration::from_secs(4);
/// After this long, a rate from before they came says nothing about the present.
const SCALING_IS_STALE: Duration = Duration::from_secs(600);
/// What has happened in so many of the window's seconds is a habit, and no single event.
const FREQUENT_ROUNDS: usize = 3;

/// The fields that are serialized are the API's `evidence`.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Evidence {
    pub(super) messages_ready: u64,
    pub(super) messages_unacknowledged: u64,
    pub(super) messages_retrying: u64,
    pub(super) messages_kept: u64,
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
    /// Whether nobody has ever consumed it, and its messages expire into a route.
    pub(super) wait_queue: bool,
    pub(super) usual_hold_ms: Option<u64>,
    pub(super) stuck_consumer_count: usize,
    pub(super) stuck_consumers: Vec<StuckConsumer>,
    pub(super) dead_letter_route: Option<Value>,
    pub(super) paused_until: Option<u64>,
    pub(super) retry_after: Option<Asked>,
    /// How many keys a Retry-After holds.
    pub(super) held_key_count: usize,
    pub(super) key_count: Option<usize>,
    pub(super) largest_key: Option<LargestKey>,
    pub(super) all_keys_held_back: bool,
    pub(super) stream: Option<Readers>,
    #[serde(skip)]
    pub(super) facts: Facts,
}

/// A Retry-After that holds the queue, or one of its keys.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Asked {
    #[serde(flatten)]
    pub(super) by: RetryAfter,
    pub(super) key: Option<Value>,
}

impl Asked {
    /// That of the whole queue, or else of its largest key, or else the one that ends last.
    fn of(hub: &Hub, queue: &Queue) -> Option<Self> {
        if let Some(by) = RetryAfter::of(hub, queue) {
            return Some(Self { by, key: None });
        }
        let (largest, (_, last_key, last_hold)) =
            (queue.largest_key().and_then(|status| status.key), queue.held_keys()?);
        let of_largest = largest.as_deref().and_then(|key| Some((key, queue.key_controls(key)?.hold.as_ref()?)));
        let (key, hold) = of_largest.unwrap_or((last_key, last_hold));
        let by = RetryAfter { hold: hold.clone(), queue: queue.spec().name.clone() };
        Some(Self { by, key: Some(holds::show_key(Some(key))) })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Facts {
    pub(super) now: Timestamp,
    pub(super) queue: String,
    /// What has happened within the window.
    pub(super) counts: Counts,
    /// By how many messages a second the backlog has lately shrunk.
    pub(super) shrink_rate: f64,
    pub(super) oldest_age: Duration,
    /// For how long messages have been held with none of them settled, if those who hold them are no consumers
    /// and that is too long.
    pub(super) abandoned_for: Option<Duration>,
    /// Messages finished in a second, between two settlements that are at least a window apart.
    pub(super) steady_rate: Option<f64>,
    /// How many consumers hold a message.
    pub(super) busy_consumers: usize,
    /// Whether somebody keeps taking messages with `basic.get`.
    pub(super) is_polled: bool,
    /// Whether messages keep coming back.
    pub(super) is_redelivering: bool,
    /// Whether nobody has ever consumed it, and its first message is a dead letter.
    pub(super) is_parking: bool,
    pub(super) route: Option<DeadLetterRoute>,
    pub(super) behind_hot_key: u64,
    pub(super) is_paused: bool,
    pub(super) is_paced: bool,
    pub(super) has_single_active_consumer: bool,
}

impl Evidence {
    /// The messages that wait, whatever for.
    pub(crate) fn backlog(&self) -> u64 {
        match &self.stream {
            Some(readers) => readers.largest_lag,
            None => self.messages_ready + self.messages_retrying + self.messages_kept,
        }
    }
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
        let head = self.head(broker.hub().queue(id)?);
        let route =
            match broker.hub().queue(id).map(|queue| (queue.kept_count(), queue.consumer_count(), queue.oldest()))? {
                (1.., ..) => broker.hub_mut().kept_letters_route(id),
                (0, 0, Some(_)) => broker.hub_mut().dead_letter_route(id, head.as_ref().map(|head| &*head.routing_key)),
                _ => None,
            };
        let (hub, queue) = (broker.hub(), broker.hub().queue(id)?);
        let (now, reading, holders) = (hub.now(), Reading::of(broker, queue), Holders::of(broker, queue));
        let records = self.0.lock();
        let (before, watched) = (records.queue_before(id, now.uptime, WINDOW), records.queues.get(&id));
        let counts = reading.counts - before.value.counts;
        let per_second = |count: u64| rounded(count as f64 / before.seconds);
        let lately = records.queue_before(id, now.uptime, super::RATE_WINDOW);

        let is_frequent =
            |has_happened: fn(Counts) -> bool| records.busy_rounds(id, &reading, has_happened) >= FREQUENT_ROUNDS;
        let progress =
            watched.map(|watched| watched.progress.after(now.uptime, &watched.recent.at(u64::MAX), &reading));
        let abandoned_for = progress.filter(|_| holders.busy == 0 && reading.unacknowledged > 0).and_then(|progress| {
            Some(progress.held_for(now.uptime)).filter(|held_for| is_stuck(*held_for, progress.last_hold()))
        });
        let is_unconsumed = !queue.has_had_consumer() && reading.counts.finished() == 0;
        let expires_into_route = queue.is_expiring()
            && route.as_ref().is_some_and(|route| route.problem.is_none())
            && counts.dead_letters_dropped == 0;
        let (allowance, hottest) = (hub.allowance(queue), queue.hottest_key());
        let (publish_rate, deliver_rate) = (per_second(counts.published), per_second(counts.handed_out()));
        Some(Diagnosis::new(Evidence {
            messages_ready: reading.ready,
            messages_unacknowledged: reading.unacknowledged,
            messages_retrying: queue.depth().retrying,
            messages_kept: queue.kept_count(),
            consumers: holders.active,
            prefetch: holders.prefetch,
            publish_rate,
            deliver_rate,
            ack_rate: per_second(counts.finished()),
            redeliver_rate: per_second(counts.redelivered),
            round_trip_ms: holders.round_trip.map(|mean| rounded(mean.as_secs_f64() * 1000.0)),
            rate_limit: allowance.map(|(limit, _)| limit),
            max_in_flight: queue.max_in_flight(),
            hot_key: hottest.map(|(key, _)| String::from_utf8_lossy(key).into_owned()),
            scaling_helped: watched.and_then(|watched| {
                watched.scaling_helped(records.round_before(now.uptime, WINDOW), now.uptime, &reading)
            }),
            wait_queue: is_unconsumed && expires_into_route,
            usual_hold_ms: holders.usual_hold.map(|usual| usual.as_millis() as u64),
            stuck_consumer_count: holders.stuck_count,
            stuck_consumers: holders.stuck,
            dead_letter_route: route.as_ref().map(|route| dead_letter_routes::define(hub, route)),
            paused_until: holds::paused_until(queue),
            retry_after: Asked::of(hub, queue),
            held_key_count: queue.held_keys().map_or(0, |(count, ..)| count),
            key_count: holds::key_count(queue),
            largest_key: LargestKey::of(queue),
            all_keys_held_back: queue.are_all_keys_held_back(),
            stream: queue.is_stream().then(|| Readers::of(broker, queue, publish_rate, deliver_rate)),
            facts: Facts {
                now: now.wall,
                queue: queue.spec().name.clone(),
                counts,
                shrink_rate: -lately.rate(reading.ready, |then| then.ready),
                oldest_age: Duration::from_millis(
                    reading.oldest.map_or(0, |oldest| now.wall.0.saturating_sub(oldest.0)),
                ),
                abandoned_for,
                steady_rate: progress.and_then(|progress| progress.rate()),
                busy_consumers: holders.busy,
                is_polled: is_frequent(|done| done.got_empty + done.got_no_ack + done.got.min(done.finished()) > 0),
                is_redelivering: is_frequent(|done| done.redelivered > 0),
                is_parking: head.is_some_and(|head| head.is_dead_letter),
                route,
                behind_hot_key: hottest.map_or(0, |(_, behind)| behind),
                is_paused: queue.controls().paused,
                is_paced: allowance.is_some_and(|(_, is_waiting)| is_waiting),
                has_single_active_consumer: queue.has_single_active_consumer(),
            },
        }))
    }
}
