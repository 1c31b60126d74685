//! What the shovel asks of a place that it takes messages from.

use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;

use super::message::Message;

/// A batch ends once it holds this much.
pub(super) const BATCH_BYTES: usize = 16 << 20;
/// How long a batch waits for its first message.
pub(super) const IDLE_WAIT: Duration = Duration::from_millis(200);
/// Once a batch has begun, it is sent after this much silence.
pub(super) const BATCH_GAP: Duration = Duration::from_millis(1);
/// How many messages that the target will not take are passed over, before the shovel takes no more.
pub(super) const MAX_STUCK: usize = 10_000;

/// A message that is still at its source.
pub(crate) struct Item<Claim> {
    /// What the source needs to remove it.
    pub(super) claim: Claim,
    pub(super) message: Message,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Demand {
    /// The target takes everything, so the source may send ahead.
    Flow,
    /// So many, beyond those that are on their way already.
    AtMost(u16),
}

/// What a source has, apart from stuck messages.
pub(crate) struct Backlog {
    pub(crate) ready: u64,
    /// Waiting for a retry, or to be dead-lettered.
    pub(crate) delayed: u64,
    pub(crate) is_paused: bool,
    pub(crate) consumers: u32,
}

/// After an error it connects again, and all that was not removed is offered again.
pub(crate) trait Source: Display {
    type Claim;
    /// For how long it may have ready messages and give none.
    const STALL_TIMEOUT: Duration;

    async fn connect(&mut self) -> Result<()>;
    /// Up to a batch of messages, passing over the stuck ones. It waits only briefly for the first.
    async fn take(&mut self, demand: Demand) -> Result<Vec<Item<Self::Claim>>>;
    /// Whether messages may have left the source that have not been offered yet.
    fn has_more_on_its_way(&self) -> bool;
    /// Removes `moved` from the source, and keeps `stuck` there. Together they are the last batch.
    async fn settle(&mut self, moved: Vec<Item<Self::Claim>>, stuck: Vec<Item<Self::Claim>>) -> Result<()>;
    fn stuck(&self) -> usize;
    fn holds_too_much(&self) -> bool;
    /// Whether giving a message back could lose it.
    fn may_drop_returns(&self) -> bool;
    fn offer_stuck_again(&mut self);
    /// It does not count what is on its way.
    async fn backlog(&mut self) -> Result<Backlog>;
    /// Lets go of the stuck messages.
    async fn give_back(&mut self) -> Result<()>;
    async fn close(&mut self) -> Result<()>;
    /// Whether a new connection could do better.
    fn is_worth_reconnecting(error: &anyhow::Error) -> bool;
}
