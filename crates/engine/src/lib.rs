//! Joins the broker's state machine and its store. This crate is internal to WeirMQ, and is no stable API.
//!
//! The [`Driver`] decides what to write, sync, checkpoint and read next, and does no I/O. [`Storage`] carries out its
//! jobs. The [`Engine`] gives each [`Worker`] a thread; the simulator runs the same workers one step at a time.

#![doc(hidden)]

pub mod bridge;
mod driver;
#[cfg(any(test, feature = "fake"))]
pub mod fake;
mod job;
mod storage;
mod threads;

pub use driver::{Driver, LogHealth, Next, Options, PADDED_BATCH_BYTES, Resources, Status, Worker, Workers};
pub use job::{Batch, Job, Measurement, Outcome, Written};
pub use storage::{Host, Storage};
#[doc(hidden)]
pub use threads::{BrokerGuard, Clock, Engine, Environment, MemoryShare, StartError};
