//! A queue's consumers: what they may hold, how long they usually take, and which of them have stopped.

use std::cmp::Reverse;
use std::time::Duration;

use serde::Serialize;
use weirmq_core::{Broker, Queue};

use super::lag_of;
use crate::http::connections;

/// No more are looked at, since that holds the broker's lock.
pub(super) const SAMPLED_CONSUMERS: usize = 10_000;
const MAX_NAMED: usize = 10;
/// A holder is stuck after this many times its usual time, and never sooner than the next.
const STUCK_FACTOR: u32 = 3;
const STUCK_AFTER: Duration = Duration::from_secs(10);
/// The same while nobody has settled a message, so that nothing says how long that takes.
const FIRST_STUCK_AFTER: Duration = Duration::from_secs(15);

pub(super) fn is_stuck(held_for: Duration, usual: Option<Duration>) -> bool {
    held_for >= usual.map_or(FIRST_STUCK_AFTER, |usual| STUCK_AFTER.max(usual * STUCK_FACTOR))
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct StuckConsumer {
    pub(super) consumer_tag: Box<str>,
    pub(super) connection_name: String,
    pub(super) client_name: Option<String>,
    user: String,
    pub(super) messages_unacknowledged: u64,
    pub(super) held_ms: u64,
}

#[derive(Default)]
pub(super) struct Holders {
    /// Those that the queue delivers to.
    pub(super) active: usize,
    /// Their means. There is no prefetch if one has no limit.
    pub(super) prefetch: Option<u64>,
    pub(super) round_trip: Option<Duration>,
    pub(super) usual_hold: Option<Duration>,
    /// How many hold any message.
    pub(super) busy: usize,
    pub(super) stuck_count: usize,
    /// Those that hold the most.
    pub(super) stuck: Vec<StuckConsumer>,
}

impl Holders {
    pub(super) fn of(broker: &Broker, queue: &Queue) -> Self {
        let (now, is_single) = (broker.hub().now().uptime, queue.has_single_active_consumer());
        let first = queue.active_consumer();
        let others = queue.consumer_ids_after(None).filter(|id| Some(*id) != first);
        let ids: Vec<_> = first.into_iter().chain(others).take(SAMPLED_CONSUMERS).collect();
        let sample: Vec<_> = ids.iter().filter_map(|id| broker.consumer(*id)).collect();
        let active = || sample.iter().filter(|(.., is_active)| *is_active);
        let limits = active().map(|(_, channel, consumer, _)| {
            let limits = [consumer.prefetch, channel.prefetch().1];
            limits.into_iter().filter(|limit| *limit > 0 && !consumer.no_ack).min().map(u64::from)
        });
        let usual_hold = mean(sample.iter().filter_map(|(_, _, consumer, _)| consumer.usual_hold()));
        // A reader that has been sent all of a stream keeps nothing waiting, however long it holds its last messages.
        let holding = ids
            .iter()
            .filter(|id| lag_of(queue, **id) != Some(0))
            .filter_map(|id| broker.consumer(*id))
            .filter_map(|(connection, _, consumer, _)| Some((connection, consumer, consumer.held_for(now)?)));
        let mut stuck: Vec<_> = holding
            .clone()
            .filter(|(_, consumer, held)| is_stuck(*held, consumer.usual_hold().max(usual_hold)))
            .collect();
        stuck.sort_by_key(|(_, consumer, _)| Reverse(consumer.unacked));
        let named = stuck.iter().take(MAX_NAMED).map(|(connection, consumer, held)| StuckConsumer {
            consumer_tag: consumer.tag.clone(),
            connection_name: connections::name(connection),
            client_name: connections::client_name(connection).map(str::to_owned),
            user: connection.client().user.clone(),
            messages_unacknowledged: consumer.unacked,
            held_ms: held.as_millis() as u64,
        });
        Self {
            active: if is_single { active().count() } else { queue.consumer_count() },
            prefetch: limits.sum::<Option<u64>>().and_then(|sum| sum.checked_div(active().count() as u64)),
            round_trip: mean(active().map(|(connection, ..)| connection.client().round_trip.unwrap_or_default())),
            usual_hold,
            busy: holding.count(),
            stuck_count: stuck.len(),
            stuck: named.collect(),
        }
    }
}

fn mean(durations: impl Iterator<Item = Duration>) -> Option<Duration> {
    let (sum, count) = durations.fold((Duration::ZERO, 0), |(sum, count), duration| (sum + duration, count + 1));
    sum.checked_div(count)
}
