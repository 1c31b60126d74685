//! What the operator decides, and the broker's fixed bounds.

use std::collections::BTreeSet;
use std::time::Duration;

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
    /// Messages in memory alone beyond this call for a checkpoint. Twice this is held while one is written.
    pub fresh_budget_bytes: usize,
    /// What is kept in memory of messages read back from disk.
    pub cold_budget_bytes: usize,
    /// Seeds generated names and retry jitter.
    pub seed: u64,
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
