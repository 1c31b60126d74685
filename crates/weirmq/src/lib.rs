//! An AMQP 0-9-1 message broker for delays, retries and long backlogs.
//!
//! This crate is the `weirmq` command. Its library exists for that binary and its tests.

pub mod cli;
pub mod config;
pub mod engine;
mod http;
pub mod logging;
pub mod passwords;
mod server;
pub mod tls;
