//! The settings that bound memory, and how many of each thing there may be.

use std::time::Duration;

use weirmq_core::Totals;

/// They stand beside [`Config`](super::Config), since a new field there would break programs that name all of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The bytes that relative thresholds are a multiple of. `None` asks the machine and the cgroup.
    pub total_memory_override: Option<u64>,
    /// The most that one commit may do. Each copy of a message in a queue and each acknowledgement counts 1, and each
    /// id or scheduled message 4.
    pub transaction_cost_limit: u64,
    /// The most that routing one message may do. Each queue that it reaches and each step of matching counts 1.
    pub routing_cost_limit: u64,
    /// The bytes that the arguments of all queues, exchanges, bindings and consumers may take, beyond 1 KiB each.
    pub argument_memory_limit: u64,
    /// How long a client may hold memory without progress.
    pub memory_stall_timeout: Duration,
    /// The most consumers on one channel.
    pub consumer_max_per_channel: usize,
    /// The most vhosts, queues, exchanges and channels.
    pub max_totals: Totals,
}

impl Default for Limits {
    fn default() -> Self {
        let core = weirmq_core::Limits::default();
        Self {
            total_memory_override: None,
            transaction_cost_limit: core.transaction_cost,
            routing_cost_limit: core.routing_cost,
            argument_memory_limit: core.argument_bytes as u64,
            memory_stall_timeout: core.memory_stall_timeout,
            consumer_max_per_channel: core.consumers_per_channel,
            max_totals: core.max_totals,
        }
    }
}
