//! The flags of `weirmq migrate`.

use std::time::Duration;

use clap::Args;
use weirmq_core::Pattern;

use crate::cli::tls::TlsOptions;
use crate::cli::values::duration;

pub(crate) const EXAMPLES: &str = "The status is 0 only if no message is left at the source.

Examples:
  weirmq migrate --from http://admin:PASSWORD@old:15672 --to http://admin:PASSWORD@new:15672 --dry-run
  weirmq migrate --from amqp://admin:PASSWORD@old --to amqp://admin:PASSWORD@new --exclude '^audit\\.'";

#[derive(Args)]
pub(crate) struct Options {
    /// The source, with an administrator's login: its management API (http://, https://) or its AMQP port
    #[arg(long, value_name = "URL", env = "WEIRMQ_MIGRATE_FROM", hide_env_values = true)]
    pub(super) from: String,
    /// The target, in the same way
    #[arg(long, value_name = "URL", env = "WEIRMQ_MIGRATE_TO", hide_env_values = true)]
    pub(super) to: String,
    /// The source's management API, beside an AMQP URL [default: port 15672 of its host, or 15671 with TLS]
    #[arg(long, value_name = "URL")]
    pub(super) from_api: Option<String>,
    /// The same for the target
    #[arg(long, value_name = "URL")]
    pub(super) to_api: Option<String>,

    /// Change nothing; report what would move, and what the target lacks
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Move this vhost only; may be repeated
    #[arg(long = "vhost", value_name = "NAME")]
    vhosts: Vec<String>,
    /// Leave out the queues whose names match this regular expression; may be repeated
    #[arg(long, value_name = "PATTERN", value_parser = pattern)]
    exclude: Vec<Pattern>,
    /// Move the messages of the wait queues that match, although their timers then start again; may be repeated
    #[arg(long, value_name = "PATTERN", value_parser = pattern)]
    move_waiting: Vec<Pattern>,
    /// Move what can be moved now and exit, without waiting for clients or timers
    #[arg(long)]
    pub(super) once: bool,
    /// Stop after this long, such as 30m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(super) timeout: Option<Duration>,
    /// How many messages of a queue are under way at once, and so may be sent twice after a crash
    #[arg(
        long,
        value_name = "MESSAGES",
        default_value_t = 500,
        value_parser = clap::value_parser!(u16).range(1..=10_000)
    )]
    pub(super) batch: u16,
    #[command(flatten)]
    pub(super) tls: TlsOptions,
}

impl Options {
    pub(super) fn named_vhosts(&self) -> &[String] {
        &self.vhosts
    }

    pub(super) fn covers(&self, vhost: &str) -> bool {
        self.vhosts.is_empty() || self.vhosts.iter().any(|name| name == vhost)
    }

    pub(super) fn excludes(&self, queue: &str) -> bool {
        matches_any(&self.exclude, queue)
    }

    pub(super) fn moves_waiting(&self, queue: &str) -> bool {
        matches_any(&self.move_waiting, queue)
    }
}

fn pattern(text: &str) -> Result<Pattern, String> {
    Pattern::new(text).map_err(|error| error.text)
}

fn matches_any(patterns: &[Pattern], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(name))
}
