//! A diagnosis in words.

use super::evidence::Evidence;
use super::{Cause, rounded};

/// What is happening.
pub(super) fn summary(cause: Cause, evidence: &Evidence) -> String {
    let Evidence { messages_ready: ready, messages_unacknowledged: held, publish_rate, ack_rate, facts, .. } = evidence;
    match cause {
        Cause::Healthy if *ready == 0 => "No message is waiting.".to_owned(),
        Cause::Healthy if evidence.consumers == 0 && facts.is_wait_queue => {
            format!("{ready} messages wait to expire into a working dead-letter exchange.")
        }
        Cause::Healthy => format!("Consumers are keeping up with the {ready} waiting messages."),
        Cause::Paused => format!("The queue is paused, with {ready} messages waiting."),
        Cause::NoConsumers => format!("{ready} messages wait, and nobody consumes."),
        Cause::ConsumersStuck => {
            format!("Consumers hold {held} messages, and have acknowledged none for {} s.", facts.held_for.as_secs())
        }
        Cause::RedeliveryLoop => {
            let deliveries = facts.counts.handed_out();
            format!("{} of the last {deliveries} deliveries came back.", facts.counts.requeued.min(deliveries))
        }
        Cause::RateLimited => {
            let limit = rounded(evidence.rate_limit.unwrap_or(0.0));
            format!("The rate limit of {limit} a second holds back {ready} messages.")
        }
        Cause::InFlightLimited => {
            let cap = evidence.max_in_flight.unwrap_or(0);
            format!("The cap of {cap} unacknowledged messages holds back {ready} more.")
        }
        Cause::HotKey => {
            format!("{} of the {ready} waiting messages are behind one ordering key.", facts.behind_hot_key)
        }
        Cause::PrefetchTooLow => {
            let (prefetch, round_trip_ms) = (evidence.prefetch.unwrap_or(0), evidence.round_trip_ms.unwrap_or(0.0));
            format!("With a prefetch of {prefetch}, consumers idle during a round trip of {round_trip_ms} ms.")
        }
        Cause::ConsumersSlow => {
            format!("Consumers finish {ack_rate} messages a second, while {publish_rate} arrive and {ready} wait.")
        }
    }
}

/// What to do, where the evidence supports any advice. `suggested` is the prefetch, or how many more consumers.
pub(super) fn advice(cause: Cause, evidence: &Evidence, suggested: Option<u64>) -> Option<String> {
    let Evidence { messages_unacknowledged: held, publish_rate, ack_rate, facts, .. } = evidence;
    let is_growing = facts.shrink_rate < 0.0;
    Some(match cause {
        Cause::Paused => "Resume it when its consumers are ready.".to_owned(),
        Cause::NoConsumers => "Start a consumer, or find out why it has disconnected.".to_owned(),
        Cause::ConsumersStuck => "Look at the unacknowledged messages and at the consumers. \
            Closing their connections puts the messages back."
            .to_owned(),
        Cause::RedeliveryLoop => "Find out why they fail. \
            delayed-retry-min slows the loop, and delivery-limit with a dead-letter exchange ends it."
            .to_owned(),
        Cause::RateLimited if is_growing => {
            format!("Keeping up takes a limit above {publish_rate} a second, if the receiver allows it.")
        }
        Cause::InFlightLimited if is_growing && publish_rate > ack_rate && *ack_rate > 0.0 => {
            let cap = (*held as f64 * publish_rate / ack_rate).ceil();
            format!("Keeping up takes a max-in-flight of about {cap}, if the receiver allows it.")
        }
        Cause::HotKey => {
            "More consumers will not help. Look at that key's first message, or choose a finer key.".to_owned()
        }
        Cause::PrefetchTooLow => format!("Try a prefetch of {}.", suggested?),
        Cause::ConsumersSlow if evidence.scaling_helped == Some(false) => {
            "Added consumers did not raise the rate, which points at a back end that they share.".to_owned()
        }
        Cause::ConsumersSlow => format!("{} more consumers like these would keep up.", suggested?),
        Cause::Healthy | Cause::RateLimited | Cause::InFlightLimited => return None,
    })
}
