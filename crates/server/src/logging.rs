//! Log lines on standard error, as text or JSON.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::config::{Log, LogFormat};

/// Starts logging. Call it once.
pub fn init(log: Log) {
    let builder = tracing_subscriber::fmt().with_max_level(log.level).with_target(false).with_writer(io::stderr);
    // openraft logs each failed call as an error. The cluster says what an operator needs to know, once.
    let of_raft = if log.level >= LevelFilter::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
    let targets = Targets::new().with_default(log.level).with_target("openraft", of_raft);
    match log.format {
        LogFormat::Text => builder.with_ansi(io::stderr().is_terminal()).finish().with(targets).init(),
        LogFormat::Json => builder.json().flatten_event(true).finish().with(targets).init(),
    }
}
