//! An AMQP 0-9-1 message broker for delays, retries and long backlogs.
//!
//! This crate is the `weirmq` command. Its library exists for that binary and its tests, and is no stable API.

pub mod cli;
#[deprecated(note = "these are the broker's internals; run `weirmq serve`, and use `weirmq-client` or the HTTP API")]
mod compat;
mod migrate;
mod perf;
mod shovel;

#[allow(deprecated, reason = "the warning is for other crates")]
pub use self::compat::{config, console, engine, http, logging, passwords, tls};
