//! An AMQP 0-9-1 message broker for delays, retries and long backlogs.
//!
//! This crate is the `weirmq` command. Its library exists for that binary and its tests, and is no stable API.

pub mod cli;
pub mod config;
pub mod console;
pub mod engine;
pub mod http;
pub mod logging;
mod monitor;
pub mod passwords;
mod perf;
mod server;
mod shovel;
pub mod tls;
