//! The facts in the journal and in a checkpoint's state, encoded with postcard.
//!
//! This is a stored format. A variant is known by its place and a field by its order, so variants may be added
//! at the end and nothing else may change, here or in the types named here.

use std::borrow::Cow;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::access::{Patterns, User, VhostSpec};
use crate::ids::{ExchangeId, QueueId, StreamId, VhostId};
use crate::queue::{Controls, LaneState, QueueSpec, Reason};
use crate::routing::{Binding, ExchangeSpec};
use crate::schedule::ScheduleState;
use crate::settings::{PolicyKind, PolicySpec};
use crate::time::Timestamp;

/// `bytes` is always what the fact takes off its queue's sum of bodies.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record<'a> {
    /// The message is next in each of these lanes. No lanes means those of the batch's previous such record.
    Enqueued {
        at: Timestamp,
        streams: Cow<'a, [StreamId]>,
        #[serde(with = "serde_bytes")]
        message: &'a [u8],
    },
    /// Transient messages took the lane's sequence numbers up to `next`.
    Skipped {
        stream: StreamId,
        next: u64,
    },
    Removed {
        stream: StreamId,
        first: u64,
        count: u64,
        bytes: u64,
    },
    Purged {
        stream: StreamId,
        sequences: RoaringTreemap,
        bytes: u64,
    },
    /// The message has left its queue, and is yet to be dead-lettered.
    Doomed {
        stream: StreamId,
        sequence: u64,
        reason: Reason,
        bytes: u64,
    },
    /// A delivery came back.
    Returned {
        stream: StreamId,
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
    /// The broker stopped cleanly. In each lane, nothing from that sequence number on has been delivered.
    Stopped {
        undelivered_from: Vec<(StreamId, u64)>,
    },
    /// Checkpoints only.
    Lane {
        stream: StreamId,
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
}

impl Record<'_> {
    #[inline]
    pub(crate) fn append_to(&self, out: &mut Vec<u8>) {
        postcard::to_io(self, out).expect("a record always fits a vector");
    }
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
