//! The whole broker, as the server drives it: connections on one side, the store on the other.

mod dispatch;
mod storage;
mod work;

use std::collections::BTreeSet;

use weirmq_wire::MethodId;

pub use self::storage::Recovering;
use crate::context::SLICE_STEPS;
use crate::error::refusal;
use crate::hub::Hub;
use crate::ids::{ConnectionId, Map, sorted};
use crate::queue::Queue;
use crate::session::{Channel, Connection, Consumer, Intake, Login, Output, Peer, Step};
use crate::time::Now;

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
/// collects what has come of them: [woken connections](Self::take_woken), [reads](Self::take_reads) and a
/// [batch for the journal](Self::take_batch).
pub struct Broker {
    hub: Hub,
    connections: Map<ConnectionId, Box<Connection>>,
    next_connection: u64,
    /// The connections whose next command waits for the disk.
    parked: BTreeSet<ConnectionId>,
    /// Those whose replies wait for a sync.
    replying: BTreeSet<ConnectionId>,
    stopped: bool,
}

impl Broker {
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
        sorted(self.connections.keys())
    }

    /// The connection with this id, unless it has ended.
    pub fn connection(&self, id: ConnectionId) -> Option<&Connection> {
        self.connections.get(&id).map(Box::as_ref)
    }

    /// The consumers of a queue, each with its connection, its channel, and whether the queue delivers to it.
    pub fn consumers_of<'a>(
        &'a self,
        queue: &'a Queue,
    ) -> impl Iterator<Item = (&'a Connection, &'a Channel, &'a Consumer, bool)> {
        queue.consumers.seats().filter_map(move |seat| {
            let connection = self.connection(seat.connection)?;
            let channel = connection.channel(seat.channel)?;
            Some((connection, channel, channel.deliveries.consumer(seat.index), queue.is_active(seat)))
        })
    }

    /// A socket has been accepted. Its bytes go to the [`Intake`].
    pub fn connect(&mut self, peer: Peer) -> (ConnectionId, Intake) {
        self.next_connection += 1;
        let id = ConnectionId(self.next_connection);
        let (connection, intake) = Connection::new(id, peer, &self.hub);
        self.connections.insert(id, Box::new(connection));
        (id, intake)
    }

    /// Carries out a connection's commands, for one slice.
    pub fn receive(&mut self, id: ConnectionId, intake: &mut Intake) -> Progress {
        let end = self.hub.context.steps + SLICE_STEPS;
        let progress = loop {
            // A method sees the effects of what came before it, as if that had been finished.
            if intake.has_method_next() {
                self.work()
            } else {
                self.attend()
            }
            let Some(connection) = self.connections.get_mut(&id) else { return Progress::Done };
            if !intake.has_commands() {
                break Progress::Done;
            } else if self.stopped && !connection.is_closing() {
                break Progress::Parked;
            }
            match connection.run(intake, &mut self.hub) {
                Step::Paused if self.hub.context.steps >= end && intake.has_commands() => break Progress::More,
                Step::Paused => {}
                Step::Stalled if connection.is_blocked() => break Progress::Parked,
                Step::Stalled => {
                    self.parked.insert(id);
                    break Progress::Parked;
                }
                Step::Login(login) => break Progress::Login(login),
            }
        };
        self.with_connection(id, Connection::resume);
        progress
    }

    /// Tells the broker whether the password of a [`Login`] was right.
    pub fn log_in(&mut self, id: ConnectionId, verified: bool) {
        self.with_connection(id, |connection, hub| connection.log_in(verified, hub));
    }

    /// What a connection has to send, and whether to call [`receive`](Self::receive) again once that is sent.
    pub fn take_output(&mut self, id: ConnectionId) -> (Output, bool) {
        self.connections.get_mut(&id).map(|connection| connection.link.take_output()).unwrap_or_default()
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
        self.with_connection(id, |connection, hub| connection.fail(0, &error, MethodId::default(), hub));
        self.hub.context.woken.push(id);
    }

    /// A socket has been closed.
    pub fn disconnect(&mut self, id: ConnectionId) {
        if let Some(mut connection) = self.connections.remove(&id).filter(|_| !self.stopped) {
            connection.abandon(&mut self.hub);
        }
        self.parked.remove(&id);
        self.replying.remove(&id);
    }

    /// Raises an alarm, which holds every connection that publishes, or ends it.
    pub fn set_alarm(&mut self, reason: Option<String>) {
        if std::mem::replace(&mut self.hub.alarm, reason).is_none() || self.hub.alarm.is_some() {
            return;
        }
        for id in self.connection_ids() {
            self.with_connection(id, |connection, hub| {
                if connection.is_blocked() {
                    connection.link.set_blocked(None);
                    hub.context.woken.push(id);
                }
            });
        }
    }

    /// Takes no more commands and delivers nothing more. Sync the journal, then [say goodbye](Self::say_goodbye).
    pub fn stop(&mut self) {
        self.stopped = true;
        self.hub.stop();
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
        connection.flush(&self.hub);
        connection.link.signal(&mut self.hub.context);
        if connection.is_replying() {
            self.replying.insert(id);
        }
    }

    /// Something has happened that a parked command or a postponed task may have waited for.
    fn wake_waiters(&mut self) {
        self.hub.context.woken.extend(std::mem::take(&mut self.parked));
        self.hub.context.agenda.resume();
    }
}
