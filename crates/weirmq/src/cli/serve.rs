//! `weirmq serve` and `weirmq config`: the flags that describe a broker.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;

use crate::config::Config;
use crate::logging;

#[derive(Args)]
pub(super) struct Options {
    /// Where messages and definitions are stored
    #[arg(long, env = "WEIRMQ_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Address for AMQP
    #[arg(long, env = "WEIRMQ_AMQP_LISTEN", value_name = "ADDR")]
    amqp_listen: Option<SocketAddr>,
    /// Address for the API, the console and metrics
    #[arg(long, env = "WEIRMQ_HTTP_LISTEN", value_name = "ADDR")]
    http_listen: Option<SocketAddr>,
}

impl Options {
    fn load(&self) -> Config {
        let mut config = Config::default();
        config.data_dir = self.data_dir.clone().unwrap_or(config.data_dir);
        config.amqp.plain = self.amqp_listen.map_or(config.amqp.plain, |address| vec![address]);
        config.http.plain = self.http_listen.map_or(config.http.plain, |address| vec![address]);
        config
    }
}

pub(super) fn run(options: &Options) -> Result<()> {
    let config = options.load();
    logging::init(config.log);
    bail!("this build has no server")
}
