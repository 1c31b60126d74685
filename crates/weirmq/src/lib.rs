//! An AMQP 0-9-1 message broker for delays, retries and long backlogs.
//!
//! This crate is the `weirmq` command. Its library exists for that binary and its tests.

pub mod cli;
pub mod config;
pub mod logging;
