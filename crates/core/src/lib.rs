//! The WeirMQ broker as a state machine.
//!
//! Commands and the time go in; frames, journal batches and read requests come out. This crate opens no socket or
//! file, starts no thread and reads no clock, so a test can drive it through any history. Start at [`Broker`].

mod access;
mod agenda;
mod broker;
mod context;
mod counts;
mod deduplication;
mod error;
mod hub;
mod ids;
mod message;
mod options;
mod positions;
mod queue;
mod routing;
mod schedule;
mod session;
pub mod settings;
mod storage;
mod time;

pub use access::{Actor, Named, Patterns, Permissions, Right, User, Vhost, VhostSpec};
pub use agenda::Wake;
pub use broker::{Broker, Progress, Recovering};
pub use counts::{Counts, Lateness};
pub use error::{Error, Failure, Stall};
pub use hub::{
    BadRecord, BindingRequest, CLUSTER_NAME, Conditions, Death, ExchangeDeclaration, Fate, Fetched, Hub, Order,
    Outcome, Rehearsed, Skip, stream_names,
};
pub use ids::{ConnectionId, ExchangeId, Position, QueueId, StreamId, VhostId};
pub use message::{Message, Parts};
pub use options::{
    MAX_CONSUMERS_PER_CHANNEL, MAX_DEDUPLICATION_ID_BYTES, MAX_TRANSACTION_BYTES, MAX_TRANSACTION_STEPS,
    MAX_UNFINISHED_MESSAGES, Options,
};
pub use queue::{
    Comeback, Controls, Declaration, Depth, Extent, MAX_BUSY_KEYS, Queue, QueueSpec, QueueType, Reason, Seen,
    Settlement, State, Stretch,
};
pub use routing::{Binding, Destination, Exchange, ExchangeSpec};
pub use schedule::{Listing, SCHEDULE_ID, Schedule};
pub use session::{Channel, Client, Connection, Consumer, Intake, Login, Output, Peer};
pub use storage::{Answer, BatchIndex, Cut, Item, KeyEntry, Read, StreamCut, Timer, TimerKey, Urgency};
pub use time::{MAX_DELAY_MS, Now, Timestamp, Uptime};
