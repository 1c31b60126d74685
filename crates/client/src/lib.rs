//! A publisher and a worker for WeirMQ and RabbitMQ, on [`lapin`] and tokio.
//!
//! Both reconnect by themselves, to any node of a cluster, and give at-least-once delivery. A call that only WeirMQ
//! supports returns [`Error::Unsupported`] on any other broker.
//!
//! A message is built and inspected without a broker:
//!
//! ```
//! use weirmq_client::Message;
//!
//! #[derive(serde::Serialize)]
//! struct Order {
//!     number: u32,
//! }
//!
//! let message = Message::json(&Order { number: 7 })?.id("order-7").header("shop", "north");
//! assert_eq!(message.body(), br#"{"number":7}"#);
//! # Ok::<(), weirmq_client::Error>(())
//! ```
//!
//! This program sends that order to a worker, a moment later:
//!
//! ```no_run
#![doc = include_str!("../examples/first_worker.rs")]
//! ```

mod broker;
mod delivery;
mod duplicates;
mod error;
mod field;
mod message;
mod publisher;
mod queue;
mod reconnect;
mod repeat;
mod transport;
mod worker;

pub use broker::Broker;
pub use delivery::Delivery;
#[cfg(feature = "redis")]
pub use duplicates::RedisStore;
pub use duplicates::{IdStore, MemoryStore, StoreError};
pub use error::{Error, Result};
pub use field::Field;
pub use lapin;
pub use message::{Message, Route};
pub use publisher::{CancelOutcome, Cancellation, Outcome, Publisher, PublisherOptions, Receipt, Status};
pub use queue::{FairnessKey, Queue};
pub use repeat::Repeat;
pub use worker::{Prefetch, RetryScope, Running, Verdict, Worker};
