//! `weirmq perf`: a load generator for any AMQP 0-9-1 broker.
//!
//! It speaks the protocol itself, in batches of frames, so that the broker is what gets measured.

mod confirms;
mod connection;
mod consumer;
mod publisher;
mod report;
mod tally;
mod topology;
mod trial;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};

use crate::cli::values::duration;

/// A body starts with the time at which it was sent.
const STAMP_BYTES: usize = size_of::<u64>();

#[derive(Args)]
#[command(after_help = "It uses only queues and exchanges named weirmq.perf.*, and deletes them afterwards.

Examples:
  weirmq perf
  weirmq perf --persistent --confirm 200 --queue-type quorum --publishers 4 --consumers 4
  weirmq perf --rate 1000 --delay 5s --time 1m --json
  weirmq perf --keep backlog --consumers 0 --count 2000000")]
pub(crate) struct Options {
    /// The broker, as amqp[s]://USER:PASSWORD@HOST:PORT/VHOST
    #[arg(long, env = "WEIRMQ_AMQP_URL", hide_env_values = true, default_value = "amqp://127.0.0.1:5672")]
    url: String,
    /// A PEM file of the authorities to trust for amqps, in place of the system's
    #[arg(long, env = "WEIRMQ_CACERT", value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Publishing connections
    #[arg(long, default_value_t = 1, value_name = "N")]
    publishers: u16,
    /// Consuming connections
    #[arg(long, default_value_t = 1, value_name = "N")]
    consumers: u16,
    /// The size of a body
    #[arg(long, default_value_t = 256, value_name = "BYTES", value_parser = value_parser!(u32).range(8..=512 << 20))]
    size: u32,
    /// Messages per second, over all publishers [default: as fast as they go]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Use confirms, with at most this many unconfirmed for each publisher
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    confirm: Option<u32>,
    /// Publish persistent messages
    #[arg(long)]
    persistent: bool,
    /// Unacknowledged messages for each consumer; 0 is no limit
    #[arg(long, default_value_t = 1000, value_name = "N")]
    prefetch: u16,
    /// Consume without acknowledging
    #[arg(long, conflicts_with = "prefetch")]
    auto_ack: bool,
    /// Delay each message in an x-delayed-message exchange, and measure how late it comes
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    delay: Option<Duration>,
    /// The queue's type
    #[arg(long, default_value = "classic", value_name = "TYPE", value_parser = ["classic", "quorum"])]
    queue_type: String,
    /// Use the queue weirmq.perf.NAME and keep it, to fill it in one run and drain it in another
    #[arg(long, value_name = "NAME")]
    keep: Option<String>,
    /// Publish for this long [default: 10s, or no limit with --count]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    time: Option<Duration>,
    /// Publish this many messages in all
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(options: Options) -> Result<()> {
    ensure!(
        options.publishers > 0 || (options.consumers > 0 && options.keep.is_some() && options.count.is_none()),
        "with no publishers, give consumers and the --keep NAME of a queue to drain, and no --count"
    );
    ensure!(options.keep.as_ref().is_none_or(|name| name.len() <= 200), "--keep takes a name of at most 200 bytes");
    tokio::runtime::Runtime::new()?.block_on(trial::run(options))
}
