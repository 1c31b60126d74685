//! The WeirMQ broker as a state machine.
//!
//! Commands and the time go in; frames, journal batches and read requests come out. This crate opens no socket or
//! file, starts no thread and reads no clock, so a test can drive it through any history. Start at [`Broker`].

// No input may reach a panic.
#![cfg_attr(not(test), deny(clippy::expect_used, clippy::unwrap_used, clippy::panic, clippy::unreachable))]

mod access;
mod activity;
mod agenda;
mod arguments;
mod broker;
mod budget;
mod compat;
mod context;
mod counts;
mod deduplication;
mod definitions;
mod error;
mod hub;
mod ids;
mod invariants;
mod jobs;
mod message;
mod options;
mod pace;
mod positions;
mod queue;
mod routing;
mod schedule;
mod session;
pub mod settings;
mod storage;
mod time;
mod trace;
mod wait;
mod waking;

pub use access::{
    Actor, ConsoleSession, DefaultLimits, DefaultPolicy, DefaultUser, Named, Pattern, Patterns, Permissions, Right,
    User, Vhost, VhostDefaults, VhostSpec,
};
pub use activity::Activity;
pub use agenda::Wake;
pub use broker::{Broker, Progress, Recovering};
pub use budget::Direction;
pub use compat::*;
pub use context::SLICE_STEPS;
pub use counts::{Counts, Lateness};
pub use error::{CommandError, Error};
pub use hub::{
    Barrier, BindingRequest, CLUSTER_NAME, Conditions, DeadLetterRoute, ExchangeDeclaration, Fetched, Held, Hub,
    RouteProblem, ScheduledName, SendReport, stored_name,
};
pub use ids::{ConnectionId, ConsumerId, ExchangeId, JobId, Position, QueueId, RequestId, SeriesId, VhostId};
pub use jobs::{
    ConfirmError, Confirmation, Death, DryRun, JobAction, JobFilter, JobReport, JobRequest, JobState, MoveOutcome,
    Parked, Selection, Skip,
};
pub use message::{Message, Parts};
pub use options::{
    Limits, MAX_CONSUMERS_PER_CHANNEL, MAX_DEDUPLICATION_ID_BYTES, MAX_TRANSACTION_BYTES, MAX_TRANSACTION_STEPS,
    MAX_UNFINISHED_MESSAGES, Options, Totals,
};
pub use queue::{
    Browsed, Controls, Declaration, Depth, Extent, Head, Hold, KeyControls, KeySource, KeyStatus, MAX_BUSY_KEYS,
    MAX_CONTROLLED_KEYS, MAX_DELIVERY_MARGIN, MAX_KEY_BYTES, Page, Queue, QueueHolds, QueueSpec, QueueType,
    RateInForce, Reason, RequeueCause, Seen, Settlement, State, TimeSearch,
};
pub use routing::{Binding, Destination, Exchange, ExchangeSpec, Outcome};
pub use schedule::{Rule, SCHEDULE_ID, Schedule, ScheduleOutcome, SchedulePage};
pub use session::{
    Channel, Client, Connection, Consumer, Intake, KEEP_SHARE_FOR, Login, Outgoing, Output, Peer, RABBITMQ_VERSION,
};
pub use storage::{
    Answer, BadRecord, BatchIndex, Checkpoint, Coverage, Item, Key, KeyEntry, Outline, ReadRequest, SeriesCut, Splices,
    Timer, TimerKey, Urgency, series_names,
};
pub use time::{MAX_DELAY_MS, Now, Timestamp, Uptime};
pub use trace::{
    Cause, EventKind, MessageLocation, Trace, TraceCursor, TraceEvent, TraceQuery, TraceResult, TraceSearch,
    TraceSettings,
};
pub use wait::{Traffic, Wait};
