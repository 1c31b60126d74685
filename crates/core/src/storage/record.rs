//! The facts in the journal and in a checkpoint's state, encoded with postcard.
//!
//! This is a stored format. A variant is known by its place and a field by its order, so variants may be added
//! at the end and nothing else may change, here or in the types named here.

use std::borrow::Cow;
use std::sync::Arc;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::access::{ConsoleSession, Patterns, User, VhostSpec};
use crate::ids::{ExchangeId, QueueId, SeriesId, VhostId};
use crate::positions::Numbers;
use crate::queue::{Controls, IndexPart, KeyControls, LaneState, Milestones, PlainLane, QueueHolds, QueueSpec, Reason};
use crate::routing::{Binding, Destination, ExchangeSpec};
use crate::schedule::{Purge, ScheduleState};
use crate::settings::{PolicyKind, PolicySpec};
use crate::time::Timestamp;
use crate::trace::TraceSpec;

/// `bytes` is always what the fact takes off its queue's sum of bodies. The journal relies on `message` coming last.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record<'a> {
    /// The message is next in each of these lanes. No lanes means those of the batch's previous such record.
    Enqueued {
        at: Timestamp,
        series: Cow<'a, [SeriesId]>,
        #[serde(with = "serde_bytes")]
        message: &'a [u8],
    },
    /// Transient messages took the lane's sequence numbers up to `next`.
    Skipped {
        series: SeriesId,
        next: u64,
    },
    Removed {
        series: SeriesId,
        first: u64,
        count: u64,
        bytes: u64,
    },
    Purged {
        series: SeriesId,
        sequences: RoaringTreemap,
        bytes: u64,
    },
    /// The message has left its queue, and is yet to be dead-lettered.
    Died {
        series: SeriesId,
        sequence: u64,
        reason: Reason,
        bytes: u64,
    },
    /// A delivery came back.
    Returned {
        series: SeriesId,
        sequence: u64,
        attempts: u32,
        lost: bool,
        retry_at: Option<Timestamp>,
    },
    Scheduled {
        exchange: ExchangeId,
        sequence: u64,
        due: Timestamp,
        #[serde(with = "serde_bytes")]
        message: &'a [u8],
    },
    /// Released, cancelled or replaced.
    Unscheduled {
        exchange: ExchangeId,
        sequence: u64,
        due: Timestamp,
    },
    SchedulePurged {
        exchange: ExchangeId,
    },
    Key {
        #[serde(with = "serde_bytes")]
        key: &'a [u8],
        #[serde(with = "serde_bytes")]
        value: &'a [u8],
        expires: Timestamp,
    },
    Changed(Cow<'a, Change>),
    /// The broker has recovered. It leaves a gap after the ids and positions that the journal knows of.
    Started,
    /// The ids below this are taken.
    NextId(u64),
    /// Format 1 only: a clean stop. In each lane, nothing from that sequence number on has been delivered.
    Stopped {
        undelivered_from: Vec<(SeriesId, u64)>,
    },
    /// Checkpoints only.
    Lane {
        series: SeriesId,
        state: Box<LaneState>,
    },
    /// Checkpoints only: the sum of a queue's bodies.
    QueueBytes {
        queue: QueueId,
        bytes: u64,
    },
    /// Checkpoints only.
    Schedule {
        exchange: ExchangeId,
        state: Box<ScheduleState>,
    },
    /// Checkpoints only: the key index may hold entries until then.
    KeysStored {
        until: Timestamp,
    },
    /// From here on the records are those of format 2, in which deliveries stay below their lanes' marks.
    Format2,
    /// Nothing in the lane from this sequence number on is delivered before a later mark says so.
    DeliveryMark {
        series: SeriesId,
        below: u64,
    },
    /// Checkpoints only: the store holds messages of this lane that a restart drops.
    Transient {
        series: SeriesId,
    },
    /// Checkpoints only: a `Lane` and its `DeliveryMark`, in a third of the room.
    PlainLane {
        series: SeriesId,
        state: Box<PlainLane<'a>>,
    },
    /// A delivery came back after a Retry-After, which spends no attempt.
    Deferred {
        series: SeriesId,
        sequence: u64,
        attempts: u32,
        deferrals: u32,
        retry_at: Timestamp,
    },
    /// Checkpoints only: how often each message of the lane has come back that way.
    Deferrals {
        series: SeriesId,
        deferrals: Numbers,
    },
    /// A part of the index that says which fairness key each message has.
    KeyIndex {
        queue: QueueId,
        part: Box<IndexPart>,
    },
    /// The last purges of a schedule.
    Purges {
        exchange: ExchangeId,
        purges: Vec<Purge>,
    },
    /// Checkpoints only.
    Milestones {
        stream: QueueId,
        milestones: Box<Milestones>,
    },
}

/// A change of definitions. `None` removes the thing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Change {
    Vhost(VhostId, Option<VhostSpec>),
    User(String, Option<User>),
    Permission {
        vhost: VhostId,
        user: String,
        patterns: Option<Patterns>,
    },
    TopicPermission {
        vhost: VhostId,
        user: String,
        exchange: String,
        patterns: Option<Patterns>,
    },
    Policy {
        vhost: VhostId,
        kind: PolicyKind,
        name: String,
        spec: Option<PolicySpec>,
    },
    Exchange(ExchangeId, Option<ExchangeSpec>),
    Queue(QueueId, Option<QueueSpec>),
    Controls(QueueId, Controls),
    Bound(ExchangeId, Binding),
    Unbound(ExchangeId, Binding),
    /// A broker-wide value that the core only keeps, such as the cluster's name.
    Parameter(String, Option<String>),
    /// Whether the vhost is protected from deletion.
    Protection(VhostId, bool),
    /// The queue has its first consumer.
    Consumed(QueueId),
    /// All of this user's.
    ConsoleSessions(String, Vec<ConsoleSession>),
    Holds(QueueId, QueueHolds),
    /// Of one fairness key.
    KeyControls(QueueId, Arc<[u8]>, KeyControls),
    Trace(VhostId, Option<TraceSpec>),
    Firehose(VhostId, bool),
}

/// Messages in a row that leave a lane, and the sum of their bodies.
#[derive(Clone, Copy)]
pub(super) struct Removal {
    pub(super) series: SeriesId,
    pub(super) first: u64,
    pub(super) count: u64,
    pub(super) bytes: u64,
}

impl From<Removal> for Record<'_> {
    #[inline]
    fn from(Removal { series, first, count, bytes }: Removal) -> Self {
        Self::Removed { series, first, count, bytes }
    }
}

impl Record<'_> {
    #[inline]
    pub(crate) fn append_to(&self, out: &mut Vec<u8>) {
        encode(self, out);
    }
}

/// What a checkpoint's state is filed under. The store sorts by the encoding, so each thing follows those it refers to.
#[derive(Serialize)]
pub(crate) enum StateKey<'a> {
    Counters,
    Parameter(&'a str),
    User(&'a str),
    Vhost(VhostId),
    Permission(VhostId, &'a str),
    TopicPermission(VhostId, &'a str, &'a str),
    Policy(VhostId, PolicyKind, &'a str),
    Exchange(ExchangeId),
    Queue(QueueId),
    Controls(QueueId),
    Binding(ExchangeId, &'a Binding),
    /// The lanes of a queue, or the schedule of an exchange.
    Contents(Destination),
    Protection(VhostId),
    Consumed(QueueId),
    ConsoleSessions(&'a str),
    Holds(QueueId),
    KeyControls(QueueId, &'a [u8]),
    /// A slot of a fair queue's index, and a page.
    KeyName(QueueId, u32),
    KeyPage(QueueId, u64),
    Trace(VhostId),
    Firehose(VhostId),
}

impl StateKey<'_> {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode(self, &mut bytes);
        bytes
    }
}

impl Change {
    /// The key of the thing that it changes, and whether that thing exists afterwards.
    pub(crate) fn state_key(&self) -> (StateKey<'_>, bool) {
        match self {
            Self::Vhost(id, spec) => (StateKey::Vhost(*id), spec.is_some()),
            Self::User(name, user) => (StateKey::User(name), user.is_some()),
            Self::Permission { vhost, user, patterns } => (StateKey::Permission(*vhost, user), patterns.is_some()),
            Self::TopicPermission { vhost, user, exchange, patterns } => {
                (StateKey::TopicPermission(*vhost, user, exchange), patterns.is_some())
            }
            Self::Policy { vhost, kind, name, spec } => (StateKey::Policy(*vhost, *kind, name), spec.is_some()),
            Self::Exchange(id, spec) => (StateKey::Exchange(*id), spec.is_some()),
            Self::Queue(id, spec) => (StateKey::Queue(*id), spec.is_some()),
            Self::Controls(id, controls) => (StateKey::Controls(*id), *controls != Controls::default()),
            Self::Bound(source, binding) => (StateKey::Binding(*source, binding), true),
            Self::Unbound(source, binding) => (StateKey::Binding(*source, binding), false),
            Self::Parameter(name, value) => (StateKey::Parameter(name), value.is_some()),
            Self::Protection(vhost, is_protected) => (StateKey::Protection(*vhost), *is_protected),
            Self::Consumed(id) => (StateKey::Consumed(*id), true),
            Self::ConsoleSessions(user, sessions) => (StateKey::ConsoleSessions(user), !sessions.is_empty()),
            Self::Holds(id, holds) => (StateKey::Holds(*id), *holds != QueueHolds::default()),
            Self::KeyControls(id, key, controls) => {
                (StateKey::KeyControls(*id, key), *controls != KeyControls::default())
            }
            Self::Trace(vhost, spec) => (StateKey::Trace(*vhost), spec.is_some()),
            Self::Firehose(vhost, is_on) => (StateKey::Firehose(*vhost), *is_on),
        }
    }
}

/// Appends a value in postcard.
#[inline]
#[allow(clippy::expect_used, reason = "writing to a vector cannot fail, and every sequence here knows its length")]
pub(crate) fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("plain data always encodes");
}

/// Stores a table in its AMQP encoding.
pub(crate) mod table {
    use serde::{Deserializer, Serializer, de};
    use weirmq_wire::{Table, TableBuf};

    pub(crate) fn serialize<S: Serializer>(table: &TableBuf, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(table.as_table().as_bytes())
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TableBuf, D::Error> {
        let bytes: &[u8] = serde_bytes::deserialize(deserializer)?;
        Table::parse(bytes).map(TableBuf::from).map_err(de::Error::custom)
    }
}
