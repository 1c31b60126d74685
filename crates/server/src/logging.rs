//! Log lines on standard error, as text or JSON.

use std::io::{self, IsTerminal};

use crate::config::{Log, LogFormat};

/// Starts logging. Call it once.
pub fn init(log: Log) {
    let builder = tracing_subscriber::fmt().with_max_level(log.level).with_target(false).with_writer(io::stderr);
    match log.format {
        LogFormat::Text => builder.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => builder.json().flatten_event(true).init(),
    }
}
