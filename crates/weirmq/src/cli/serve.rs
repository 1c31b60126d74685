//! `weirmq serve`: runs the broker.

use anyhow::Result;
use clap::Args;
use weirmq_server::config::Loaded;
use weirmq_server::logging;

use super::output::safe;
use super::settings::Flags;

#[derive(Args)]
#[command(
    after_help = "The first user, created in an empty data directory, is guest unless these variables say otherwise:
  WEIRMQ_DEFAULT_USER, WEIRMQ_DEFAULT_PASS (or WEIRMQ_DEFAULT_PASS_FILE), WEIRMQ_DEFAULT_VHOST

Examples:
  weirmq serve
  weirmq serve --config /etc/weirmq/weirmq.conf
  WEIRMQ_DEFAULT_USER=ops WEIRMQ_DEFAULT_PASS_FILE=pass.txt weirmq serve --amqp-listen 0.0.0.0:5672"
)]
pub(super) struct Options {
    #[command(flatten)]
    flags: Flags,
}

pub(super) fn run(options: &Options) -> Result<()> {
    let (Loaded { config, warnings, .. }, limits, extras) = options.flags.load()?;
    logging::init(config.log);
    warnings.iter().for_each(|warning| tracing::warn!("{}", safe(warning)));
    weirmq_server::serve(config, limits, extras)
}
