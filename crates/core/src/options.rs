//! What the operator decides, and the broker's fixed bounds.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::access::VhostDefaults;
use crate::queue::QueueType;

/// The most publishes and acknowledgements in one open transaction.
pub const MAX_TRANSACTION_STEPS: usize = 1_000_000;
/// What the open transactions of one connection may hold, unless `max_message_size` is larger.
pub const MAX_TRANSACTION_BYTES: usize = 256 << 20;
/// How many messages of the largest size one connection may have begun and not finished.
pub const MAX_UNFINISHED_MESSAGES: u64 = 4;
/// The most consumers on one channel.
pub const MAX_CONSUMERS_PER_CHANNEL: usize = 100_000;
/// The longest deduplication id.
pub const MAX_DEDUPLICATION_ID_BYTES: usize = 4096;

/// The settings of a [`Broker`](crate::Broker).
#[derive(Clone, Debug)]
pub struct Options {
    /// The largest message body.
    pub max_message_bytes: u64,
    /// The largest frame offered to clients.
    pub frame_max: u32,
    /// The most channels on one connection.
    pub channel_max: u16,
    /// The heartbeat timeout offered to clients.
    pub heartbeat_s: u16,
    /// How long a delivery may stay unacknowledged.
    pub consumer_timeout: Option<Duration>,
    /// The type of a queue when neither its arguments nor its vhost name one.
    pub default_queue_type: QueueType,
    /// The SASL mechanisms offered.
    pub mechanisms: Vec<&'static str>,
    /// Users who may log in from loopback only.
    pub loopback_users: BTreeSet<String>,
    /// The most that publishers may put in memory alone. Three quarters of it call for a checkpoint, and as much again
    /// may gather while that is written.
    pub fresh_budget_bytes: usize,
    /// What is kept in memory of messages read back from disk.
    pub cold_budget_bytes: usize,
    /// Seeds generated names and retry jitter.
    pub seed: u64,
}

impl Options {
    /// So much in memory alone calls for a checkpoint.
    #[inline]
    pub(crate) fn checkpoint_bytes(&self) -> usize {
        self.fresh_budget_bytes / 4 * 3
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_message_bytes: 16 << 20,
            frame_max: 131_072,
            channel_max: 2047,
            heartbeat_s: 60,
            consumer_timeout: Some(Duration::from_secs(30 * 60)),
            default_queue_type: QueueType::Classic,
            mechanisms: vec!["PLAIN", "AMQPLAIN"],
            loopback_users: BTreeSet::from(["guest".to_owned()]),
            fresh_budget_bytes: 20 << 20,
            cold_budget_bytes: 16 << 20,
            seed: 0,
        }
    }
}

/// What keeps one client from taking the broker for itself.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Limits {
    /// The memory for bodies on their way in and out, in transactions, and in HTTP answers.
    pub memory_budget_bytes: usize,
    /// The most that one message, or the transactions of one connection, may take of that.
    pub max_share_bytes: usize,
    /// What a connection may hold in each direction without a share. Messages of up to half of it are small.
    pub unshared_bytes: usize,
    /// How long a connection may hold a share without progress, while others wait for one.
    pub memory_stall_timeout: Duration,
    /// The most that one commit may do. A copy in a queue and an acknowledgement cost 1, and an id 4.
    pub transaction_cost: u64,
    /// The most that routing one client's message may do. Each queue that it reaches and each step of matching cost 1.
    pub routing_cost: u64,
    /// What the long arguments of all queues, exchanges, bindings and consumers may take.
    pub argument_bytes: usize,
    /// The messages on their way to the disk count against the memory budget with what they take beyond this.
    pub unstored_bytes: usize,
    /// The most consumers on one channel.
    pub consumers_per_channel: usize,
    /// The most keys that one fair queue tells apart.
    pub fair_keys: usize,
    /// Whether a quorum queue may be declared again as a classic one.
    pub relaxes_quorum_redeclarations: bool,
    /// The most of each thing in the whole broker.
    pub max_totals: Totals,
    /// What a new vhost begins with.
    pub vhost_defaults: Arc<VhostDefaults>,
}

/// A number for each kind of thing that the operator can limit across all vhosts.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Totals {
    pub vhosts: u64,
    pub queues: u64,
    /// With the built-in ones of each vhost.
    pub exchanges: u64,
    pub channels: u64,
}

impl Totals {
    pub const UNLIMITED: Self = Self { vhosts: u64::MAX, queues: u64::MAX, exchanges: u64::MAX, channels: u64::MAX };
}

/// What an id or a scheduled message costs a transaction.
pub(crate) const ID_COST: u64 = 4;

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_budget_bytes: 64 << 20,
            max_share_bytes: usize::MAX,
            unshared_bytes: 32 << 10,
            memory_stall_timeout: Duration::from_secs(20),
            transaction_cost: 500_000,
            routing_cost: 500_000,
            argument_bytes: 32 << 20,
            unstored_bytes: usize::MAX,
            consumers_per_channel: MAX_CONSUMERS_PER_CHANNEL,
            fair_keys: 200_000,
            relaxes_quorum_redeclarations: false,
            max_totals: Totals::UNLIMITED,
            vhost_defaults: Arc::default(),
        }
    }
}

impl Limits {
    /// Shrinks the budget so that a broker stays below this much memory, with its caches and its journal's buffers.
    pub fn within_watermark(mut self, watermark_bytes: u64) -> Self {
        let fifth = usize::try_from(watermark_bytes / 5).unwrap_or(usize::MAX);
        // A very low watermark is meant to block publishers, not to refuse them or to slow their consumers.
        self.memory_budget_bytes = self.memory_budget_bytes.min(fifth.max(16 << 20));
        self.max_share_bytes = fifth.max(32 << 20);
        self.unstored_bytes = (fifth / 2).max(24 << 20);
        self
    }
}
