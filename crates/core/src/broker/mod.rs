//! The whole broker, as the server drives it: connections on one side, the store on the other.

mod check;
mod replica;
mod storage;
mod work;

use weirmq_wire::MethodId;

pub use self::storage::Recovering;
use crate::context::SLICE_STEPS;
use crate::error::{Error, refusal};
use crate::hub::Hub;
use crate::ids::{ConnectionId, ConsumerId, IdSet, JobId, Map, RequestId};
use crate::jobs::{ConfirmError, Confirmation, JobReport, JobRequest, Jobs};
use crate::queue::Queue;
use crate::session::{Channel, Connection, Connections, Consumer, Intake, Leftovers, Login, Outgoing, Peer, Step};
use crate::storage::Recovery;
use crate::time::{Now, Uptime};
use crate::wait::Wait;

/// How far [`Broker::receive`] has come.
pub enum Progress {
    /// Every command has been carried out.
    Done,
    /// The slice is used up. Let others have the broker, then call again.
    More,
    /// A command has to wait. Call again when the connection is [woken](Broker::take_woken) or its output is sent.
    Parked,
    /// A password has to be checked before anything else.
    Login(Login),
}

/// The broker as a state machine.
///
/// Whoever holds it [gives it the time](Self::advance), gives it commands, lets it [`work`](Self::work), and then
/// collects what has come of them: [woken connections](Self::take_woken), [reads](Self::take_read) and a
/// [batch for the journal](Self::take_batch).
pub struct Broker {
    hub: Hub,
    connections: Connections,
    connection_ids: IdSet,
    /// Those of the connections that have ended.
    leftovers: Map<ConnectionId, Leftovers>,
    next_connection: u64,
    jobs: Jobs,
    stopped: bool,
    /// While it follows a leader.
    recovery: Option<Box<Recovery>>,
    lease_ends: Uptime,
}

impl Broker {
    fn new(hub: Hub) -> Self {
        Self {
            hub,
            connections: Connections::default(),
            connection_ids: IdSet::default(),
            leftovers: Map::default(),
            next_connection: 0,
            jobs: Jobs::default(),
            stopped: false,
            recovery: None,
            lease_ends: Uptime::NEVER,
        }
    }

    /// Users, vhosts, exchanges and queues.
    pub fn hub(&self) -> &Hub {
        &self.hub
    }

    /// The same, for giving commands.
    pub fn hub_mut(&mut self) -> &mut Hub {
        &mut self.hub
    }

    /// Tells the broker the time.
    #[inline]
    pub fn advance(&mut self, now: Now) {
        self.hub.context.now = now;
        self.hub.context.agenda.advance(now);
    }

    /// Whether it has [stopped](Self::stop), and must be given no more commands.
    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    /// The connections, oldest first.
    pub fn connection_ids(&self) -> Vec<ConnectionId> {
        self.connection_ids_after(None).collect()
    }

    /// Those that are newer than `last`.
    #[doc(hidden)]
    pub fn connection_ids_after(&self, last: Option<ConnectionId>) -> impl Iterator<Item = ConnectionId> {
        self.connection_ids.after(last.map(|id| id.0)).map(ConnectionId)
    }

    /// The connection with this id, unless it has ended.
    pub fn connection(&self, id: ConnectionId) -> Option<&Connection> {
        self.connections.get(&id).map(Box::as_ref)
    }

    /// A consumer with its connection, its channel, and whether its queue delivers to it. `None` once it has been
    /// cancelled or its queue deleted.
    #[doc(hidden)]
    pub fn consumer(&self, id: ConsumerId) -> Option<(&Connection, &Channel, &Consumer, bool)> {
        let connection = self.connection(id.connection)?;
        let channel = connection.channel(id.channel)?;
        let consumer = channel.deliveries.consumer(id)?;
        Some((connection, channel, consumer, self.hub.queue(consumer.queue)?.is_active(id)))
    }

    /// Whether a consumer that the queue delivers to would take a message now.
    #[doc(hidden)]
    pub fn has_free_consumer(&self, queue: &Queue) -> bool {
        if !queue.has_single_active_consumer() {
            return queue.has_consumer_in_line();
        }
        queue
            .active_consumer()
            .and_then(|id| self.consumer(id))
            .is_some_and(|(_, _, consumer, _)| consumer.is_in_line())
    }

    /// A socket has been accepted. Its bytes go to the [`Intake`].
    pub fn connect(&mut self, peer: Peer) -> (ConnectionId, Intake) {
        self.next_connection += 1;
        let id = ConnectionId(self.next_connection);
        let (connection, intake) = Connection::new(id, peer, &self.hub);
        self.connections.insert(id, Box::new(connection));
        self.connection_ids.insert(id.0);
        (id, intake)
    }

    /// Carries out a connection's commands, for one slice.
    pub fn receive(&mut self, id: ConnectionId, intake: &mut Intake) -> Progress {
        if !self.has_lease() {
            return Progress::Parked;
        }
        let Some(connection) = self.connections.get_mut(&id) else { return Progress::Done };
        connection.begin_turn(intake, &mut self.hub);
        let (end, mut parked) = (self.hub.context.steps + SLICE_STEPS, None);
        let progress = loop {
            // A method sees the effects of what came before it, as if that had been finished.
            if intake.has_method_next() {
                self.work()
            } else {
                self.handle_notices()
            }
            let Some(connection) = self.connections.get_mut(&id) else { return Progress::Done };
            if !intake.has_commands() {
                break Progress::Done;
            } else if self.stopped && !connection.is_closing() {
                break Progress::Parked;
            }
            self.hub.context.begin_slice(SLICE_STEPS);
            match connection.run(intake, &mut self.hub) {
                Step::Paused if self.hub.context.steps >= end && intake.has_commands() => break Progress::More,
                Step::Paused => {}
                Step::Parked(wait) => {
                    parked = Some(wait);
                    break Progress::Parked;
                }
                Step::Login(login) => break Progress::Login(login),
            }
        };
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.end_turn(parked, intake, &mut self.hub);
        }
        self.hub.context.wake_for_room();
        progress
    }

    /// Tells the broker whether the password of a [`Login`] was right.
    pub fn log_in(&mut self, id: ConnectionId, verified: bool) {
        self.with_connection(id, |connection, hub| connection.log_in(verified, hub));
    }

    /// A connection's socket has taken so many bytes in all, and `is_writing` unless that is all that it was given.
    /// Say so before each turn, and every second or so while a long write goes on.
    #[doc(hidden)]
    #[inline]
    pub fn note_written(&mut self, id: ConnectionId, total_bytes: u64, is_writing: bool) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.note_written(total_bytes, is_writing, &mut self.hub.context);
        }
    }

    /// What a connection has to send after all that it was given before, and whether it needs a turn once that is sent.
    #[doc(hidden)]
    pub fn take_outgoing(&mut self, id: ConnectionId) -> (Outgoing, bool) {
        if !self.has_lease() {
            return Default::default();
        }
        self.connections.get_mut(&id).map(|connection| connection.take_outgoing(&mut self.hub)).unwrap_or_default()
    }

    /// Whether the memory budget is used up, so that sockets are best read in small pieces.
    #[doc(hidden)]
    #[inline]
    pub fn is_short_of_memory(&self) -> bool {
        self.hub.context.budget.is_full()
    }

    /// The requests that have a reason to try again.
    #[doc(hidden)]
    pub fn take_woken_requests(&mut self) -> impl Iterator<Item = RequestId> {
        self.hub.context.woken_requests.drain(..)
    }

    /// The connections that have output, or a reason to try a parked command again.
    pub fn take_woken(&mut self) -> impl Iterator<Item = ConnectionId> {
        self.hub.context.woken.drain(..)
    }

    /// Whether there are any.
    pub fn has_woken(&self) -> bool {
        !self.hub.context.woken.is_empty()
    }

    /// The connection need not be woken, because it is about to [`receive`](Self::receive) anyway.
    pub fn forget_woken(&mut self, id: ConnectionId) {
        self.hub.context.woken.retain(|woken| *woken != id);
    }

    /// Closes a connection from the broker's side.
    pub fn close_connection(&mut self, id: ConnectionId, reason: &str) {
        let error = refusal!(ConnectionForced, "{reason}");
        self.hub.context.begin_slice(SLICE_STEPS);
        self.with_connection(id, |connection, hub| connection.fail(0, &error, MethodId::default(), hub));
        self.hub.context.woken.push(id);
    }

    /// A socket has been closed.
    pub fn disconnect(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.remove(&id) else { return };
        self.connection_ids.remove(id.0);
        self.hub.context.begin_slice(SLICE_STEPS);
        let leftovers = connection.disconnect(self.stopped, &mut self.hub);
        if !leftovers.is_empty() {
            self.leftovers.insert(id, leftovers);
        }
    }

    /// Raises an alarm, which holds every connection that publishes, or ends it.
    pub fn set_alarm(&mut self, reason: Option<String>) {
        self.hub.context.alarm = reason;
        if self.hub.context.alarm.is_none() {
            self.hub.context.wake(Wait::Alarm);
        }
    }

    /// Starts a replay or a discard.
    #[doc(hidden)]
    pub fn start_job(&mut self, request: JobRequest) -> Result<JobId, Error> {
        self.jobs.start(request, &mut self.hub)
    }

    /// Starts one on exactly the messages that a dry run has counted.
    #[doc(hidden)]
    pub fn confirm_job(&mut self, confirmation: Confirmation<'_>) -> Result<JobId, ConfirmError> {
        self.jobs.confirm(confirmation, &mut self.hub)
    }

    /// The running and the recent jobs, newest first.
    #[doc(hidden)]
    pub fn jobs(&self) -> impl Iterator<Item = &JobReport> {
        self.jobs.reports()
    }

    /// Stops a job, unless it has ended.
    #[doc(hidden)]
    pub fn cancel_job(&mut self, id: JobId) {
        self.jobs.cancel(id, &mut self.hub);
    }

    /// Takes no more commands and delivers nothing more. Sync the journal, then [say goodbye](Self::say_goodbye).
    pub fn stop(&mut self) {
        if !std::mem::replace(&mut self.stopped, true) && !self.is_following() {
            self.hub.end_traces();
        }
        self.hub.queues.stop(&mut self.hub.context);
    }

    /// Closes every connection. What they hold is left as it is, so that no attempt is counted and no queue deleted.
    pub fn say_goodbye(&mut self) {
        let error = refusal!(ConnectionForced, "broker forced connection closure with reason 'shutdown'");
        for id in self.connection_ids() {
            self.with_connection(id, |connection, hub| {
                if !connection.is_closing() && !connection.is_closed() {
                    connection.say_goodbye(&error, MethodId::default());
                }
                hub.context.woken.push(id);
            });
        }
    }

    /// Does something to a connection, and sees to it that what this makes it say is sent.
    #[inline]
    fn with_connection(&mut self, id: ConnectionId, act: impl FnOnce(&mut Connection, &mut Hub)) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        act(connection, &mut self.hub);
        connection.send(&mut self.hub);
    }
}
