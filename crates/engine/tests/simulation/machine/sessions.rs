//! The task of a connection, as the server runs it. Every call into the core's sessions is in this file.

use std::cell::RefCell;
use std::mem;
use std::rc::Rc;

use weirmq_core::{ConnectionId, Intake, Peer, Progress};
use weirmq_engine::{Driver, Worker};

use super::Machine;
use super::workers::Io;

/// A task works off what it has caused itself, up to so many slices, before it leaves the rest to the timer.
const OWN_SLICES: usize = 8;

/// What a client and its task share.
pub(crate) struct Socket {
    /// Sent by the client, and not yet fed to the broker.
    pub(crate) inbound: Vec<u8>,
    /// The most that the task reads at once. It has room for a whole frame.
    pub(crate) read_bytes: usize,
    /// Output shows here as soon as the task has it, so that a test knows it at the earliest time that a client could.
    pub(crate) outbound: Vec<u8>,
    /// Whether writes finish at once. Otherwise each lasts until someone ends `is_writing`.
    pub(crate) is_fast: bool,
    pub(crate) is_writing: bool,
}

/// What the task does next.
#[derive(Default)]
enum Stage {
    #[default]
    Waiting,
    /// Take the batch that it has claimed.
    Claimed,
    Syncing(Io),
    /// Take the turn that follows its own sync.
    Synced,
    LoggingIn,
}

pub(super) struct Task {
    socket: Rc<RefCell<Socket>>,
    intake: Intake,
    stage: Stage,
    is_woken: bool,
    /// Whether its last turn has left work that needs no waiting.
    is_busy: bool,
    has_login: bool,
    /// Whether the broker may have more to send once the socket has taken the last output.
    has_more: bool,
    sent_bytes: u64,
}

impl Task {
    pub(super) fn can_step(&self) -> bool {
        let socket = self.socket.borrow();
        !matches!(self.stage, Stage::Waiting)
            || self.is_due(&socket)
            || (self.intake.wants_input() && !socket.inbound.is_empty())
    }

    fn is_due(&self, socket: &Socket) -> bool {
        self.is_busy || self.is_woken || (self.has_more && !socket.is_writing)
    }

    /// Reads while no command waits. Returns whether there is a reason for a turn.
    fn read(&mut self) -> bool {
        let mut socket = self.socket.borrow_mut();
        let mut is_due = self.is_due(&socket);
        while self.intake.wants_input() && !socket.inbound.is_empty() {
            let taken = self.intake.feed(&socket.inbound[..socket.inbound.len().min(socket.read_bytes)]);
            assert!(taken > 0, "a whole frame is not taken");
            socket.inbound.drain(..taken);
            is_due |= self.intake.has_commands();
        }
        self.is_woken = false;
        is_due
    }

    fn take_turn(&mut self, id: ConnectionId, driver: &mut Driver, may_claim: bool) {
        driver.broker_mut().note_written(id, self.sent_bytes, self.socket.borrow().is_writing);
        let progress = driver.broker_mut().receive(id, &mut self.intake);
        catch_up(driver);
        // A command that has just been parked may have been woken again by that work.
        if !matches!(progress, Progress::Parked) {
            driver.broker_mut().forget_woken(id);
        }
        self.has_more = self.socket.borrow().is_writing;
        if !self.has_more {
            self.take_output(id, driver);
        }
        self.has_login = matches!(progress, Progress::Login(_));
        self.is_busy = self.has_login || matches!(progress, Progress::More);
        self.stage = if may_claim && !matches!(progress, Progress::More) && driver.claim_batch() {
            Stage::Claimed
        } else if self.has_login {
            Stage::LoggingIn
        } else {
            Stage::Waiting
        };
    }

    /// Returns whether there was any.
    fn take_output(&mut self, id: ConnectionId, driver: &mut Driver) -> bool {
        let (outgoing, has_more) = driver.broker_mut().take_outgoing(id);
        let output = outgoing.encode();
        self.sent_bytes += output.len() as u64;
        let mut socket = self.socket.borrow_mut();
        for slice in output.slices() {
            socket.outbound.extend_from_slice(slice);
        }
        socket.is_writing = !socket.is_fast && !output.is_empty();
        self.has_more = has_more;
        !output.is_empty()
    }
}

fn catch_up(driver: &mut Driver) {
    driver.broker_mut().work();
    for _ in 1..OWN_SLICES {
        if !driver.broker().next_wake().now || !driver.is_asleep(Worker::Timer) {
            break;
        }
        driver.broker_mut().work();
    }
}

impl Machine {
    pub(crate) fn connect(&mut self, socket: Rc<RefCell<Socket>>) -> ConnectionId {
        let address = ([127, 0, 0, 1], 5672).into();
        let peer = Peer { address, local: address, tls: Vec::new(), certified_user: None };
        let (id, intake) = self.hold(|driver| driver.broker_mut().connect(peer));
        let stage = Stage::Waiting;
        let task = Task {
            socket,
            intake,
            stage,
            is_woken: false,
            is_busy: false,
            has_login: false,
            has_more: false,
            sent_bytes: 0,
        };
        self.tasks.insert(id, task);
        id
    }

    /// The socket has closed. A task that has claimed a sync notices that only afterwards.
    pub(crate) fn disconnect(&mut self, id: ConnectionId) {
        self.finish_sync(id);
        self.tasks.remove(&id);
        self.hold(|driver| {
            driver.broker_mut().disconnect(id);
            catch_up(driver);
        });
    }

    /// Shows the client all that the broker was about to send, just before the connection or the process ends.
    pub(crate) fn reveal_output(&mut self, id: ConnectionId) {
        let task = self.tasks.get_mut(&id).expect("it is connected");
        while task.take_output(id, &mut self.driver) {}
    }

    pub(crate) fn finish_sync(&mut self, id: ConnectionId) {
        while self.is_syncing(id) {
            self.step_task(id);
        }
    }

    /// Whether the task is away with a sync that it has claimed.
    pub(crate) fn is_syncing(&self, id: ConnectionId) -> bool {
        self.tasks.get(&id).is_some_and(|task| matches!(task.stage, Stage::Claimed | Stage::Syncing(_)))
    }

    /// Whether the broker has yet to carry out something that the client has sent.
    pub(crate) fn has_commands(&self, id: ConnectionId) -> bool {
        let task = &self.tasks[&id];
        task.intake.has_commands() || !task.socket.borrow().inbound.is_empty()
    }

    /// Whether the broker may hold output that the client has not been shown.
    pub(crate) fn may_have_output(&self, id: ConnectionId) -> bool {
        self.tasks[&id].is_woken || self.tasks[&id].has_more
    }

    pub(super) fn wake_connections(&mut self) {
        for id in self.driver.broker_mut().take_woken() {
            if let Some(task) = self.tasks.get_mut(&id) {
                task.is_woken = true;
            }
        }
    }

    pub(super) fn step_task(&mut self, id: ConnectionId) {
        let task = self.tasks.get_mut(&id).expect("it is connected");
        let after_sync = if task.has_login { Stage::LoggingIn } else { Stage::Synced };
        let stage = match mem::take(&mut task.stage) {
            Stage::Waiting if task.read() => return self.take_turn(id, true),
            Stage::Waiting => Stage::Waiting,
            Stage::Synced => return self.take_turn(id, false),
            Stage::Claimed => match self.hold(Driver::take_claimed) {
                Some(job) => {
                    self.activity.claimed_syncs += 1;
                    Stage::Syncing(self.begin_io(job))
                }
                None => after_sync,
            },
            Stage::Syncing(io) => self.step_io(io).map_or(after_sync, Stage::Syncing),
            Stage::LoggingIn => {
                self.hold(|driver| driver.broker_mut().log_in(id, true));
                Stage::Waiting
            }
        };
        self.tasks.get_mut(&id).expect("it is connected").stage = stage;
    }

    fn take_turn(&mut self, id: ConnectionId, may_claim: bool) {
        self.take_lock();
        self.tasks.get_mut(&id).expect("it is connected").take_turn(id, &mut self.driver, may_claim);
        self.release_lock();
    }
}
