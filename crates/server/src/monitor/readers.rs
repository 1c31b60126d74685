//! How far the readers of a stream are behind, which is all the backlog that a stream has.

use serde::Serialize;
use weirmq_core::{Broker, ConsumerId, Queue};

use super::holders::SAMPLED_CONSUMERS;

/// The messages that a reader has yet to be sent, once it has found its start.
pub(crate) fn lag_of(stream: &Queue, reader: ConsumerId) -> Option<u64> {
    Some(stream.offsets().end.saturating_sub(stream.reader_offset(reader)?))
}

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Readers {
    pub(super) largest_lag: u64,
    /// How many lack more than has arrived in a second.
    pub(super) readers_behind: usize,
    /// The consumer tag of the one with the largest lag.
    pub(super) slowest_reader: Option<Box<str>>,
    /// The messages that each of those behind is sent in a second.
    #[serde(skip)]
    pub(super) rate_behind: f64,
}

impl Readers {
    pub(super) fn of(broker: &Broker, stream: &Queue, publish_rate: f64, deliver_rate: f64) -> Self {
        let sample = stream.consumer_ids_after(None).take(SAMPLED_CONSUMERS);
        let lags: Vec<_> = sample.filter_map(|id| Some((lag_of(stream, id)?, id))).collect();
        let slowest = lags.iter().filter(|(lag, _)| *lag > 0).max_by_key(|(lag, _)| *lag);
        let readers_behind = lags.iter().filter(|(lag, _)| *lag as f64 > publish_rate).count();
        // Each of the others is sent what arrives, and the rest of the deliveries is theirs.
        let theirs = deliver_rate - (lags.len() - readers_behind) as f64 * publish_rate;
        Self {
            largest_lag: slowest.map_or(0, |(lag, _)| *lag),
            readers_behind,
            slowest_reader: slowest
                .and_then(|(_, id)| broker.consumer(*id))
                .map(|(_, _, reader, _)| reader.tag.clone()),
            rate_behind: theirs.max(0.0) / readers_behind.max(1) as f64,
        }
    }

    /// When the slowest has caught up, if it gains on the publishers.
    pub(super) fn catch_up_ms(&self, publish_rate: f64) -> Option<u64> {
        let gain = self.rate_behind - publish_rate;
        match self.readers_behind {
            0 => Some(0),
            _ => (gain > 0.0).then(|| (self.largest_lag as f64 / gain * 1000.0) as u64),
        }
    }
}
