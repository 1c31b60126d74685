//! The names and shapes of the first release, for programs that were written against it.

#![allow(deprecated, reason = "these are the deprecated items")]

use std::cmp::Reverse;
use std::ops::Range;

use crate::hub::ScheduledName;
use crate::ids::RequestId;
use crate::jobs::{DryRun, JobAction, MoveOutcome, relocate};
use crate::queue::{Browsed, Page};
use crate::schedule::SchedulePage;
use crate::storage::{Coverage, ReadRequest, SeriesCut, series_names};
use crate::{
    Actor, Answer, Broker, Channel, CommandError, Connection, ConnectionId, Consumer, Error, ExchangeId, Extent,
    Fetched, Hub, Item, Key, KeyEntry, Message, Outcome, Output, Position, Queue, QueueId, RequeueCause, Right,
    Schedule, Seen, Timer, TimerKey, Timestamp, Vhost,
};

/// An alias of a type would not bring its constructor along.
pub use crate::ids::SeriesId as StreamId;

/// How a delivery came back.
#[deprecated(note = "use RequeueCause")]
pub type Comeback = RequeueCause;
/// What is to become of a message.
#[deprecated(note = "use JobAction")]
pub type Order<'a> = JobAction<'a>;
/// What has become of it.
#[deprecated(note = "use MoveOutcome")]
pub type Fate = MoveOutcome;
/// What a dry run would have put into each queue so far.
#[deprecated(note = "use DryRun")]
pub type Rehearsed = DryRun;

/// An answer from the disk, or room on it, is needed first. Nothing has changed.
#[deprecated(note = "use Wait")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall;

/// How a command that may need the disk falls short.
#[deprecated(note = "use CommandError")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It will not work.
    Refused(Error),
    /// It cannot work yet.
    Stalled,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<Stall> for Failure {
    fn from(_: Stall) -> Self {
        Self::Stalled
    }
}

/// A request to the store. Hand it back with its [`Answer`].
#[deprecated(note = "use ReadRequest")]
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "see ReadRequest")]
pub enum Read {
    Items { stream: StreamId, ranges: Vec<Range<u64>>, max_bytes: usize },
    Timers { stream: StreamId, from: TimerKey, max_bytes: usize, epoch: u64 },
    Keys { keys: Vec<Vec<u8>>, epoch: u64 },
}

impl From<ReadRequest> for Read {
    fn from(read: ReadRequest) -> Self {
        match read {
            ReadRequest::Items { series, ranges, max_bytes } => Self::Items { stream: series, ranges, max_bytes },
            ReadRequest::Timers { series, from, max_bytes, epoch } => {
                Self::Timers { stream: series, from, max_bytes, epoch }
            }
            ReadRequest::Keys { keys, lookup } => {
                Self::Keys { keys: keys.iter().map(|key| key.as_stored().to_vec()).collect(), epoch: lookup }
            }
        }
    }
}

impl From<Read> for ReadRequest {
    fn from(read: Read) -> Self {
        match read {
            Read::Items { stream, ranges, max_bytes } => Self::Items { series: stream, ranges, max_bytes },
            Read::Timers { stream, from, max_bytes, epoch } => Self::Timers { series: stream, from, max_bytes, epoch },
            Read::Keys { keys, epoch } => {
                Self::Keys { keys: keys.iter().map(|key| Key::from_stored(key)).collect(), lookup: epoch }
            }
        }
    }
}

/// The whole broker at one point of the journal.
#[deprecated(note = "use Checkpoint")]
pub struct Cut {
    /// When it was taken.
    pub at: Timestamp,
    /// Records for [`Recovering::replay`](crate::Recovering::replay).
    pub state: Vec<u8>,
    /// Every series that holds something, by ascending id.
    pub streams: Vec<StreamCut>,
    /// The keys written since the last checkpoint.
    pub keys: Box<dyn Iterator<Item = (Vec<u8>, KeyEntry)> + Send>,
    /// The queues and exchanges whose keys are still wanted.
    pub key_scopes: Vec<u64>,
}

/// One series' share of a [`Cut`].
#[deprecated(note = "use SeriesCut")]
pub type StreamCut = SeriesCut;

/// Says whose messages a series holds, given a checkpoint's state.
#[deprecated(note = "use series_names")]
pub fn stream_names(state: &[u8]) -> impl Fn(StreamId) -> Option<String> + use<> {
    series_names(state)
}

/// The next few messages of a queue.
#[deprecated(note = "use Page")]
pub struct Stretch {
    page: Page,
    /// What has to be read for [`complete`](Self::complete).
    pub read: Option<Read>,
}

impl Stretch {
    /// The messages, given the answer to the read, and the position to go on from.
    pub fn complete(self, read: Vec<Item>) -> (Vec<Seen>, Position) {
        let (found, next) = self.page.complete(read);
        (found.into_iter().filter(|found| found.kept.is_none()).map(|found| found.seen).collect(), next)
    }
}

impl Queue {
    /// The messages within `extent` from a position on.
    #[deprecated(note = "use page")]
    pub fn stretch(&self, from: Position, extent: &Extent) -> Option<Stretch> {
        self.page(from, extent).map(|mut page| Stretch { read: page.read.take().map(Read::from), page })
    }
}

/// The next few timers of a schedule.
#[deprecated(note = "use SchedulePage")]
pub struct Listing {
    page: SchedulePage,
    /// What has to be read for [`Schedule::complete`].
    pub read: Read,
}

impl Schedule {
    /// How many fall due in each stretch of time, by its start.
    #[deprecated(note = "use due_stretches")]
    pub fn due_counts(&self) -> impl Iterator<Item = (Timestamp, u64)> {
        self.due_stretches().map(|(stretch, count)| (stretch.start, count))
    }

    /// Begins to list the messages from a key on.
    #[deprecated(note = "use page")]
    pub fn list(&self, from: TimerKey, max_bytes: usize) -> Listing {
        let page = self.page(from, max_bytes);
        Listing { read: page.read.clone().into(), page }
    }

    /// The messages that are still pending, and the key to go on from.
    #[deprecated(note = "use complete_page")]
    pub fn complete(
        &self,
        listing: Listing,
        read: Vec<Timer>,
        unread: Option<TimerKey>,
    ) -> (Vec<(TimerKey, Message)>, Option<TimerKey>) {
        self.complete_page(listing.page, read, unread)
    }
}

impl Position {
    /// Sorts positions as their queue delivers them.
    #[deprecated(note = "use lane and sequence")]
    pub fn queue_order(self) -> (Reverse<u8>, u64) {
        (Reverse(self.lane()), self.sequence())
    }
}

impl Vhost {
    /// Its queues, in no order.
    #[deprecated(note = "use queue_ids")]
    pub fn unordered_queue_ids(&self) -> Vec<QueueId> {
        self.queue_ids()
    }
}

impl Hub {
    /// Whether the dead letters of a queue have somewhere to go, as far as that can be told without one of them.
    #[deprecated(note = "use dead_letter_route")]
    pub fn has_working_dead_letter_exchange(&mut self, id: QueueId) -> bool {
        self.dead_letter_route(id, None).is_some_and(|route| route.problem.is_none())
    }

    /// Tries a command under one request that all such callers share. They try again unasked.
    fn try_unnamed<T>(
        &mut self,
        command: impl FnOnce(&mut Self, RequestId) -> Result<T, CommandError>,
    ) -> Result<T, Failure> {
        let request = RequestId(0);
        self.begin_try(request);
        let result = command(self, request);
        if !matches!(result, Err(CommandError::Wait(_))) {
            self.close_request(request);
        }
        result.map_err(|error| match error {
            CommandError::Refused(error) => Failure::Refused(error),
            CommandError::Wait(_) => Failure::Stalled,
        })
    }

    /// Publishes a message to the exchange that it names.
    #[deprecated(note = "use try_publish")]
    pub fn publish(&mut self, actor: Actor<'_>, message: &Message) -> Result<Outcome, Failure> {
        self.try_unnamed(|hub, request| hub.try_publish(request, actor, message))
    }

    /// Takes the next message, as `basic.get` does.
    #[deprecated(note = "use try_fetch")]
    pub fn fetch(&mut self, id: QueueId, no_ack: bool) -> Result<Option<Fetched>, Failure> {
        self.try_unnamed(|hub, _| hub.try_fetch(id, no_ack))
    }

    /// Appends messages to a queue, all or none.
    #[deprecated(note = "use try_import")]
    pub fn import(&mut self, actor: Actor<'_>, name: &str, messages: &[Message]) -> Result<(), Failure> {
        self.try_unnamed(|hub, _| hub.try_import(actor, name, messages))
    }

    /// The exchange and the timer of the pending message with this id.
    #[deprecated(note = "use try_find_scheduled")]
    pub fn find_scheduled(
        &mut self,
        actor: Actor<'_>,
        right: Right,
        name: &str,
        id: &str,
    ) -> Result<(ExchangeId, TimerKey), Failure> {
        self.try_unnamed(|hub, request| {
            hub.try_find_scheduled(request, actor, right, ScheduledName { exchange: name, id })
        })
    }

    /// Cancels the pending message with this id.
    #[deprecated(note = "use try_cancel_scheduled")]
    pub fn cancel_scheduled(&mut self, actor: Actor<'_>, name: &str, id: &str) -> Result<(), Failure> {
        self.try_unnamed(|hub, request| hub.try_cancel_scheduled(request, actor, ScheduledName { exchange: name, id }))
    }

    /// Gives a message that has been read another due time.
    #[deprecated(note = "use try_reschedule")]
    pub fn reschedule(
        &mut self,
        actor: Actor<'_>,
        name: &str,
        id: &str,
        read: (TimerKey, &Message),
        due: Timestamp,
    ) -> Result<bool, Failure> {
        self.try_unnamed(|hub, request| {
            hub.try_reschedule(request, actor, ScheduledName { exchange: name, id }, read, due)
        })
    }

    /// The queue of this name, if the actor may do this to its messages.
    #[deprecated(note = "use authorize_job")]
    pub fn authorize_order(&self, actor: Actor<'_>, name: &str, order: Order<'_>) -> Result<QueueId, Error> {
        self.authorize_job(actor, name, order)
    }

    /// Moves one message, atomically.
    #[deprecated(note = "use Broker::start_job")]
    pub fn obey(
        &mut self,
        id: QueueId,
        seen: &Seen,
        order: Order<'_>,
        dry_run: Option<&mut Rehearsed>,
    ) -> Result<Fate, Failure> {
        let found = Browsed { seen: seen.clone(), kept: None };
        self.try_unnamed(|hub, _| relocate(&mut hub.sender(), id, &found, (order, ""), dry_run))
    }
}

impl Broker {
    /// The consumers of a queue, each with its connection, its channel, and whether the queue delivers to it.
    #[deprecated(note = "use consumer")]
    pub fn consumers_of<'a>(
        &'a self,
        queue: &'a Queue,
    ) -> impl Iterator<Item = (&'a Connection, &'a Channel, &'a Consumer, bool)> {
        queue.consumer_ids().filter_map(|id| self.consumer(id))
    }

    /// What a connection has to send, and whether to call [`receive`](Self::receive) again once that is sent.
    #[deprecated(note = "use take_outgoing")]
    pub fn take_output(&mut self, id: ConnectionId) -> (Output, bool) {
        let (outgoing, has_more) = self.take_outgoing(id);
        let (output, sent_before) =
            (outgoing.encode(), self.connection(id).map_or(0, |connection| connection.traffic().1));
        self.note_written(id, sent_before + output.len() as u64, false);
        (output, has_more)
    }

    /// What the broker needs from the store.
    #[deprecated(note = "use take_read")]
    pub fn take_reads(&mut self) -> impl Iterator<Item = Read> {
        let context = &mut self.hub_mut().context;
        context.schedule_reads.drain(..).chain(context.reads.drain(..)).map(Read::from)
    }

    /// The store has answered.
    #[deprecated(note = "use finish_read")]
    pub fn answer(&mut self, read: Read, answer: Answer) {
        self.finish_read(read.into(), answer);
    }

    /// Cuts a checkpoint of the whole broker.
    #[deprecated(note = "use begin_checkpoint")]
    pub fn cut(&mut self) -> Cut {
        crate::storage::checkpoint::list_everything(self.hub_mut());
        let checkpoint = self.begin_checkpoint();
        let streams = checkpoint.series.filter(|series| !series.live.is_empty()).collect();
        let (Coverage::Everything { live_scopes: key_scopes } | Coverage::Changes { dropped_scopes: key_scopes }) =
            checkpoint.coverage;
        let state = checkpoint.state.filter_map(|(_, value)| value).flatten().collect();
        Cut { at: checkpoint.at, state, streams, keys: checkpoint.keys, key_scopes }
    }
}
