//! Settling the deliveries of one channel with as few frames as is safe.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use lapin::Channel;
use lapin::options::{BasicAckOptions, BasicRejectOptions};

use crate::broker::in_call_order;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Which tags are unfinished, and which are finished and not yet acknowledged.
#[derive(Default)]
struct Ledger {
    unfinished: BTreeSet<u64>,
    finished: Vec<u64>,
}

impl Ledger {
    /// One multiple-ack for all before the oldest unfinished tag. Those after it are acknowledged
    /// singly, or a slow message would use up the prefetch.
    fn take_acks(&mut self) -> Vec<(u64, bool)> {
        self.finished.sort_unstable();
        let oldest = self.unfinished.first().copied().unwrap_or(u64::MAX);
        let (prefix, rest) = self.finished.split_at(self.finished.partition_point(|&tag| tag < oldest));
        let merged = prefix.last().map(|&tag| (tag, prefix.len() > 1));
        let acks = merged.into_iter().chain(rest.iter().map(|&tag| (tag, false))).collect();
        self.finished.clear();
        acks
    }
}

pub(super) struct Settler {
    channel: Channel,
    ledger: Ledger,
    writes: FuturesUnordered<BoxFuture<'static, lapin::Result<()>>>,
}

impl Settler {
    pub(super) fn new(channel: Channel) -> Self {
        Self { channel, ledger: Ledger::default(), writes: FuturesUnordered::new() }
    }

    /// Tags must be opened in order and without gaps.
    pub(super) fn open(&mut self, tag: u64) {
        self.ledger.unfinished.insert(tag);
    }

    /// Takes effect at the next flush.
    pub(super) fn ack(&mut self, tag: u64) {
        self.ledger.unfinished.remove(&tag);
        self.ledger.finished.push(tag);
    }

    /// Sent at once, so that it precedes any multiple-ack over its tag.
    pub(super) fn reject(&mut self, tag: u64, requeue: bool) {
        self.ledger.unfinished.remove(&tag);
        let channel = self.channel.clone();
        self.writes.push(in_call_order(async move { channel.basic_reject(tag, BasicRejectOptions { requeue }).await }));
    }

    pub(super) fn flush(&mut self) {
        for (tag, multiple) in self.ledger.take_acks() {
            let channel = self.channel.clone();
            self.writes.push(in_call_order(async move { channel.basic_ack(tag, BasicAckOptions { multiple }).await }));
        }
    }

    /// Clears away finished writes, and returns only if one fails.
    pub(super) async fn failure(&mut self) -> lapin::Error {
        while let Some(written) = self.writes.next().await {
            if let Err(error) = written {
                return error;
            }
        }
        std::future::pending().await
    }

    pub(super) async fn close(self) {
        let closed = tokio::time::timeout(CLOSE_TIMEOUT, self.channel.close(200, "OK".into())).await;
        tracing::debug!(?closed, "closed the channel");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger(unfinished: &[u64], finished: &[u64]) -> Ledger {
        Ledger { unfinished: unfinished.iter().copied().collect(), finished: finished.to_vec() }
    }

    #[test]
    fn a_finished_prefix_becomes_one_multiple_ack() {
        let mut ledger = ledger(&[4], &[3, 1, 2]);
        assert_eq!(ledger.take_acks(), [(3, true)]);
        assert_eq!(ledger.take_acks(), []);
    }

    #[test]
    fn no_multiple_ack_covers_an_unfinished_message() {
        assert_eq!(ledger(&[3], &[5, 1, 4, 2]).take_acks(), [(2, true), (4, false), (5, false)]);
        assert_eq!(ledger(&[1], &[2, 3]).take_acks(), [(2, false), (3, false)]);
    }
}
