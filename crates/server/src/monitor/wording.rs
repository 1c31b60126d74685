//! A diagnosis in words.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;
use weirmq_core::{DeadLetterRoute, RouteProblem};

use super::evidence::{Asked, Evidence};
use super::readers::Readers;
use super::{Cause, rounded};

/// What is happening.
pub(super) fn summary(cause: Cause, evidence: &Evidence) -> String {
    let asked = evidence.retry_after.as_ref().map(|asked| retry_after(asked, evidence));
    let largest = evidence.largest_key.as_ref().filter(|largest| largest.messages_ready > 0).map(|largest| {
        format!("The largest backlog is that of {}, with {} waiting.", key(&largest.key), largest.messages_ready)
    });
    [Some(state(cause, evidence)), asked, largest].into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn key(key: &Value) -> String {
    match key.as_str() {
        None => "a group of keys that share a turn".to_owned(),
        Some("") => "the messages without a key".to_owned(),
        Some(key) => format!("the key {key:?}"),
    }
}

fn until(end_ms: u64, evidence: &Evidence) -> String {
    let end = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(end_ms));
    format!("until {end}, which is in {} s", end_ms.saturating_sub(evidence.facts.now.0).div_ceil(1000))
}

fn retry_after(Asked { by, key: held }: &Asked, evidence: &Evidence) -> String {
    let whose =
        if by.queue == evidence.facts.queue { String::new() } else { format!(", a consumer of {:?},", by.queue) };
    let what = match held {
        Some(held) => key(held),
        None if whose.is_empty() => "the queue".to_owned(),
        None => "their rate group".to_owned(),
    };
    let others = match evidence.held_key_count.saturating_sub(1) {
        others @ 1.. if held.is_some() => format!(" {others} more keys are held too."),
        _ => String::new(),
    };
    let (user, peer, until) = (&by.hold.user, &by.hold.peer, until(by.hold.until.0, evidence));
    format!("The user {user:?} at {peer}{whose} has asked to hold {what} {until}.{others}")
}

fn keeping_up(Readers { largest_lag, .. }: &Readers, evidence: &Evidence) -> String {
    let length = evidence.messages_ready;
    match (evidence.consumers, largest_lag) {
        (0, _) => format!("The stream keeps {length} messages, and has no reader now."),
        (_, 0) => format!("The stream keeps {length} messages, and its readers are at its end."),
        _ => format!("The stream keeps {length} messages, and no reader is more than {largest_lag} behind."),
    }
}

fn behind(evidence: &Evidence) -> String {
    let Readers { largest_lag, readers_behind, slowest_reader, rate_behind } =
        evidence.stream.clone().unwrap_or_default();
    let others = match readers_behind.saturating_sub(1) {
        0 => String::new(),
        others => format!(" {others} more are behind too."),
    };
    format!(
        "The reader {:?} is {largest_lag} messages behind, and reads about {} a second while {} arrive.{others}",
        slowest_reader.unwrap_or_default(),
        rounded(rate_behind),
        evidence.publish_rate
    )
}

fn state(cause: Cause, evidence: &Evidence) -> String {
    let Evidence { messages_ready: ready, messages_retrying: retrying, publish_rate, facts, .. } = evidence;
    match cause {
        Cause::Healthy if let Some(readers) = &evidence.stream => keeping_up(readers, evidence),
        Cause::Healthy if *ready == 0 && *retrying > 0 => format!("{retrying} messages wait to be retried."),
        Cause::Healthy if *ready == 0 => "No message is waiting.".to_owned(),
        Cause::Healthy if evidence.wait_queue => {
            format!("{ready} messages wait to expire into a working dead-letter exchange.")
        }
        Cause::Healthy if evidence.is_starting() => {
            format!("Consumers are at work on their first messages, and {ready} more wait.")
        }
        Cause::Healthy => format!("Consumers are keeping up with the {ready} waiting messages."),
        Cause::Paused => {
            let end = evidence.paused_until.map(|end_ms| format!(" {}", until(end_ms, evidence))).unwrap_or_default();
            match &evidence.stream {
                Some(readers) => {
                    format!("The stream is paused{end}, with readers up to {} behind.", readers.largest_lag)
                }
                None => format!("The queue is paused{end}, with {ready} messages waiting."),
            }
        }
        Cause::RetryAfter => format!("A Retry-After is in force, with {} messages waiting.", ready + retrying),
        Cause::KeysLimited => {
            let share = if evidence.all_keys_held_back { "all" } else { "most of the" };
            format!("The limits or pauses of their keys hold back {share} {ready} waiting messages.")
        }
        Cause::ReadersBehind => behind(evidence),
        Cause::NoConsumers => format!("{} messages wait, and nobody consumes.", ready + retrying),
        Cause::DeadLettersParked => format!("{} dead letters are parked here.", ready + retrying),
        Cause::DeadLettersKept => {
            let obstacle = facts.route.as_ref().map(obstacle).unwrap_or_default();
            format!("{} dead letters are kept because they cannot leave: {obstacle}.", evidence.messages_kept)
        }
        Cause::ConsumersStuck => stuck(evidence),
        Cause::RedeliveryLoop => {
            let deliveries = facts.counts.handed_out();
            format!("{} of the last {deliveries} deliveries came back.", facts.counts.requeued.min(deliveries))
        }
        Cause::RateLimited => {
            let per_second = evidence.rate_limit.unwrap_or(0.0);
            let units = [(1.0, "a second"), (60.0, "a minute"), (3600.0, "an hour")];
            let unit = units.into_iter().find(|(seconds, _)| per_second * seconds >= 1.0);
            let (seconds, unit) = unit.unwrap_or((86_400.0, "a day"));
            format!("The rate limit of {} {unit} holds back {ready} messages.", rounded(per_second * seconds))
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
            let ack_rate = rounded(evidence.finish_rate());
            format!("Consumers finish {ack_rate} messages a second, while {publish_rate} arrive and {ready} wait.")
        }
    }
}

fn obstacle(DeadLetterRoute { exchange, routing_key, problem, .. }: &DeadLetterRoute) -> String {
    let key = routing_key.as_ref().map_or("their routing key".to_owned(), |key| format!("{key:?}"));
    match problem {
        Some(RouteProblem::MissingExchange) => format!("the exchange {exchange:?} does not exist"),
        Some(RouteProblem::MissingQueue) => format!("no queue has the name {key}"),
        Some(RouteProblem::Unbound) => format!("the exchange {exchange:?} is bound to no queue"),
        Some(RouteProblem::TargetFull) => "a queue that they go to is full".to_owned(),
        Some(RouteProblem::NoMatch | RouteProblem::Cycle) | None => {
            format!("no binding of the exchange {exchange:?} matches {key}")
        }
    }
}

fn stuck(evidence: &Evidence) -> String {
    let Some(first) = evidence.stuck_consumers.first() else {
        let (held, seconds) =
            (evidence.messages_unacknowledged, evidence.facts.abandoned_for.unwrap_or_default().as_secs());
        return format!(
            "Clients that do not consume hold {held} messages, and have acknowledged none for {seconds} s."
        );
    };
    let client = first.client_name.as_ref().map(|name| format!("{name:?} at ")).unwrap_or_default();
    let others = match evidence.stuck_consumer_count - 1 {
        0 => String::new(),
        others => format!(" {others} more are stuck too."),
    };
    format!(
        "The consumer {:?} of {client}{} holds {} messages, and has acknowledged none for {} s.{others}",
        first.consumer_tag,
        first.connection_name,
        first.messages_unacknowledged,
        first.held_ms / 1000
    )
}

/// What to do, where the evidence supports any advice. `suggested` is the prefetch, or how many more consumers.
pub(super) fn advice(cause: Cause, evidence: &Evidence, suggested: Option<u64>) -> Option<String> {
    let Evidence { messages_unacknowledged: held, publish_rate, ack_rate, facts, .. } = evidence;
    let is_growing = facts.shrink_rate < 0.0;
    Some(match cause {
        Cause::Paused if evidence.paused_until.is_some() => "It resumes by itself, or sooner if you do.".to_owned(),
        Cause::RetryAfter if evidence.retry_after.as_ref()?.key.is_some() => {
            "It ends by itself. Resetting the key ends it sooner.".to_owned()
        }
        Cause::RetryAfter => "It ends by itself. Resuming the queue that has asked ends it sooner.".to_owned(),
        Cause::KeysLimited => {
            "More consumers will not help. Raise or end the limit of a key, if its receiver allows it.".to_owned()
        }
        Cause::ReadersBehind => "Give it a larger prefetch, or find out why it is slow. \
            It misses what retention drops before it gets there."
            .to_owned(),
        Cause::ConsumersStuck if evidence.stream.is_some() => {
            "A reader is sent no more than its prefetch until it acknowledges. Find out why it has stopped.".to_owned()
        }
        Cause::Paused => "Resume it when its consumers are ready.".to_owned(),
        Cause::NoConsumers => "Start a consumer, or find out why it has disconnected.".to_owned(),
        Cause::DeadLettersParked => {
            "Find out why they died, then replay or discard them. If a consumer is meant to take them, start it."
                .to_owned()
        }
        Cause::DeadLettersKept => "Repair the route or make room at its end, and they leave by themselves.".to_owned(),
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
