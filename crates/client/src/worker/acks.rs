//! Settling the deliveries of one channel with as few frames as is safe.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, TryFutureExt};
use lapin::Channel;
use lapin::options::{BasicAckOptions, BasicRejectOptions};

use super::retry_after::Request;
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
    /// One may end with a tag that it has settled, and that counts as unfinished until then.
    writes: FuturesUnordered<BoxFuture<'static, lapin::Result<Option<u64>>>>,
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
        self.write(async move { channel.basic_reject(tag, BasicRejectOptions { requeue }).await });
    }

    /// lapin lets other frames overtake a publish. So the return waits until the request has been written, and until
    /// then no multiple-ack may cover the tag.
    pub(super) fn return_for_later(&mut self, tag: u64, request: Request) {
        let channel = self.channel.clone();
        self.writes.push(in_call_order(async move {
            request.publish(&channel, tag).await?;
            channel.basic_reject(tag, BasicRejectOptions { requeue: true }).await?;
            Ok(Some(tag))
        }));
    }

    /// Makes the request and keeps the delivery.
    pub(super) fn hold_others(&mut self, tag: u64, request: Request) {
        let channel = self.channel.clone();
        self.write(async move { request.publish(&channel, tag).await });
    }

    fn write(&mut self, command: impl Future<Output = lapin::Result<()>> + Send + 'static) {
        self.writes.push(in_call_order(command.map_ok(|()| None)));
    }

    pub(super) fn flush(&mut self) {
        for (tag, multiple) in self.ledger.take_acks() {
            let channel = self.channel.clone();
            self.write(async move { channel.basic_ack(tag, BasicAckOptions { multiple }).await });
        }
    }

    /// Clears away finished writes, and returns only if one fails.
    pub(super) async fn failure(&mut self) -> lapin::Error {
        match self.finish_writes().await {
            Ok(()) => std::future::pending().await,
            Err(error) => error,
        }
    }

    async fn finish_writes(&mut self) -> lapin::Result<()> {
        while let Some(written) = self.writes.next().await {
            if let Some(tag) = written? {
                self.ledger.unfinished.remove(&tag);
            }
        }
        Ok(())
    }

    pub(super) async fn close(mut self) {
        let closing = async {
            // A Retry-After that is still queued would be overtaken by the close.
            let written = self.finish_writes().await;
            self.channel.close(200, "OK".into()).await.and(written)
        };
        let closed = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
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
