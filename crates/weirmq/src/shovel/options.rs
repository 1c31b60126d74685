//! The shovel's flags.

use std::time::Duration;

use clap::{ArgGroup, Args};

use crate::cli::tls::TlsOptions;

#[derive(Args)]
#[command(group(ArgGroup::new("source").required(true)), group(ArgGroup::new("target")))]
pub(crate) struct Options {
    /// The source: amqp://, amqps://, redis:// or rediss://. For an AMQP cluster, several URLs with commas between them
    #[arg(long, value_name = "URL", env = "WEIRMQ_SHOVEL_FROM", hide_env_values = true)]
    pub(super) from: String,
    /// The target: amqp:// or amqps://. For a cluster, several URLs with commas between them
    #[arg(long, value_name = "URL", env = "WEIRMQ_SHOVEL_TO", hide_env_values = true)]
    pub(super) to: String,

    /// Take messages from this queue
    #[arg(long, value_name = "QUEUE", group = "source", requires = "target", value_parser = queue_name)]
    pub(super) from_queue: Option<String>,
    /// Copy this stream into the stream --to-queue, going on after the last copy there
    #[arg(long, value_name = "STREAM", group = "source", requires = "to_queue", value_parser = queue_name)]
    pub(super) from_stream: Option<String>,
    /// Take items from the left end of this Redis list
    #[arg(long, value_name = "KEY", group = "source", requires = "target")]
    pub(super) from_list: Option<String>,
    /// Take items from the list's right end instead
    #[arg(long, conflicts_with_all = ["from_queue", "from_stream", "from_zset", "all_queues"])]
    pub(super) from_right: bool,
    /// Take members of this Redis sorted set when they are due; scores are Unix seconds
    #[arg(long, value_name = "KEY", group = "source", requires = "target")]
    pub(super) from_zset: Option<String>,
    /// The scores are Unix milliseconds instead
    #[arg(long, conflicts_with_all = ["from_queue", "from_stream", "from_list", "all_queues"])]
    pub(super) milliseconds: bool,
    /// Empty every queue of the source's vhost into the target's queue of the same name, copy its streams, then exit
    #[arg(long, group = "source", conflicts_with = "target")]
    pub(super) all_queues: bool,
    /// The source's management API, which lists the queues [default: port 15672 of its host, or 15671 with TLS]
    #[arg(long, value_name = "URL", conflicts_with = "target")]
    pub(super) from_api: Option<String>,

    /// Put messages in this queue, with their exchange, routing key and properties
    #[arg(long, value_name = "QUEUE", group = "target", value_parser = queue_name)]
    pub(super) to_queue: Option<String>,
    /// Publish messages to this exchange
    #[arg(long, value_name = "EXCHANGE", group = "target", value_parser = name)]
    pub(super) to_exchange: Option<String>,
    /// The routing key for the exchange [default: the message's own; empty for Redis]
    #[arg(long, value_name = "KEY", conflicts_with_all = ["to_queue", "all_queues"], value_parser = name)]
    pub(super) routing_key: Option<String>,

    /// Space messages evenly at this rate, such as 10/s, 600/min or 1/5s
    #[arg(long, value_parser = interval)]
    pub(super) rate: Option<Duration>,
    /// Exit when the source is empty; the status is 1 if messages could not be moved
    #[arg(long)]
    pub(super) until_empty: bool,
    /// How many messages are under way at once, and so may be sent twice after a crash
    #[arg(
        long,
        value_name = "MESSAGES",
        default_value_t = 500,
        value_parser = clap::value_parser!(u16).range(1..=10_000)
    )]
    batch: u16,
    #[command(flatten)]
    pub(super) tls: TlsOptions,
}

impl Options {
    /// With a rate, a batch is at most a second's worth, so that little is doubled by a crash.
    pub(super) fn batch_size(&self) -> u16 {
        let per_second = self.rate.map_or(f64::MAX, |interval| 1.0 / interval.as_secs_f64());
        per_second.clamp(1.0, self.batch.into()) as u16
    }
}

fn name(text: &str) -> Result<String, String> {
    if text.len() <= u8::MAX.into() { Ok(text.to_owned()) } else { Err("a name has at most 255 bytes".into()) }
}

fn queue_name(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("a queue's name cannot be empty".into()) } else { name(text) }
}

/// The time between messages at a rate such as `10/s`.
fn interval(rate: &str) -> Result<Duration, String> {
    let parse = || {
        let (count, period) = rate.split_once('/')?;
        let period = period.trim();
        let implied_one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
        let period = humantime::parse_duration(&format!("{implied_one}{period}")).ok()?;
        let interval = Duration::try_from_secs_f64(period.as_secs_f64() / count.trim().parse::<f64>().ok()?).ok()?;
        (Duration::from_nanos(1)..=Duration::from_secs(24 * 3600)).contains(&interval).then_some(interval)
    };
    parse().ok_or_else(|| "expected a rate of at least one a day, such as 10/s, 600/min or 1/5s".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_a_count_per_unit_or_per_duration() {
        for (rate, ms) in [("10/s", 100), ("600/min", 100), ("1/5s", 5000), ("0.5/s", 2000), ("60 / h", 60_000)] {
            assert_eq!(interval(rate), Ok(Duration::from_millis(ms)), "{rate}");
        }
    }

    #[test]
    fn a_rate_that_means_nothing_is_refused() {
        for rate in ["10", "0/s", "-1/s", "fast/s", "10/", "10/0s", "inf/s", "nan/s", "1/week"] {
            assert!(interval(rate).is_err(), "{rate}");
        }
    }
}
