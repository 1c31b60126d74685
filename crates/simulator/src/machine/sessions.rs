//! The task of a connection, as the server runs it. Every call into the core's sessions is in this file.

use std::cell::RefCell;
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use weirmq_core::{ConnectionId, Intake, Peer, Progress, Uptime};
use weirmq_engine::{Driver, Worker};

use super::work::WorkLimit;
use super::workers::Io;
use super::{Machine, Socket};

/// A task works off what it has caused itself, up to so many slices, before it leaves the rest to the timer.
const OWN_SLICES: usize = 8;
/// How long a client gets to agree to a close.
const CLOSING_TIME: Duration = Duration::from_secs(3);
/// During a long read or write, the broker hears of progress when so much has passed and the last turn is so old.
const REPORT_BYTES: u64 = 16 << 10;
const REPORT_EVERY: Duration = Duration::from_millis(250);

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
    /// Read, and not yet taken by the intake.
    unread: Vec<u8>,
    /// Whether that may hold whole frames. The intake stops after a method on channel zero.
    has_unseen_input: bool,
    stage: Stage,
    is_woken: bool,
    /// Whether its last turn has left work that needs no waiting.
    is_busy: bool,
    has_login: bool,
    /// Whether the broker may have more to send once the socket has taken the last output.
    has_more: bool,
    read_bytes: u64,
    largest_read_bytes: usize,
    /// All that it has given to the socket.
    output_bytes: u64,
    /// When it last had a turn, and its traffic until then.
    last_turn: (Uptime, u64),
    /// When it stops waiting for the client to agree to a close.
    hangs_up_at: Option<Uptime>,
}

impl Task {
    fn new(socket: Rc<RefCell<Socket>>, intake: Intake) -> Self {
        Self {
            socket,
            intake,
            unread: Vec::new(),
            has_unseen_input: false,
            stage: Stage::Waiting,
            is_woken: false,
            is_busy: false,
            has_login: false,
            has_more: false,
            read_bytes: 0,
            largest_read_bytes: 0,
            output_bytes: 0,
            last_turn: (Uptime(0), 0),
            hangs_up_at: None,
        }
    }

    pub(super) fn can_step(&self, now: Uptime) -> bool {
        !matches!(self.stage, Stage::Waiting)
            || self.is_due(now)
            || self.is_out_of_time(now)
            || (self.intake.wants_input() && (self.has_unseen_input || self.socket.borrow().readable_bytes() > 0))
    }

    pub(super) fn largest_read_bytes(&self) -> usize {
        self.largest_read_bytes
    }

    fn is_due(&self, now: Uptime) -> bool {
        let (turn_at, traffic_bytes) = self.last_turn;
        let has_progress = self.traffic_bytes() >= traffic_bytes + REPORT_BYTES && now.since(turn_at) >= REPORT_EVERY;
        self.is_busy || self.is_woken || (self.has_more && !self.socket.borrow().is_writing()) || has_progress
    }

    fn is_out_of_time(&self, now: Uptime) -> bool {
        self.hangs_up_at.is_some_and(|at| at <= now)
    }

    fn sent_bytes(&self) -> u64 {
        self.output_bytes - self.socket.borrow().unwritten_bytes as u64
    }

    fn traffic_bytes(&self) -> u64 {
        self.read_bytes + self.sent_bytes()
    }

    /// Reads while no command waits. Returns whether there is a reason for a turn.
    fn read(&mut self, now: Uptime, is_memory_short: bool) -> bool {
        let mut has_commands = false;
        while self.intake.wants_input() && (self.feed() || self.read_socket(is_memory_short)) {
            has_commands |= self.intake.has_commands();
        }
        let is_due = has_commands || self.is_due(now);
        self.is_woken = false;
        is_due
    }

    /// Returns whether the intake has taken anything.
    fn feed(&mut self) -> bool {
        let taken = if self.unread.is_empty() { 0 } else { self.intake.feed(&self.unread) };
        self.unread.drain(..taken);
        self.has_unseen_input = taken > 0 && !self.unread.is_empty();
        taken > 0
    }

    /// Returns whether anything has come, even a part of a frame.
    fn read_socket(&mut self, is_memory_short: bool) -> bool {
        let count = self.socket.borrow_mut().read(&mut self.unread, is_memory_short && !self.intake.has_share());
        if count > 0 {
            self.read_bytes += count as u64;
            self.largest_read_bytes = self.largest_read_bytes.max(self.unread.len());
            self.feed();
        }
        count > 0
    }

    fn take_turn(&mut self, id: ConnectionId, driver: &mut Driver, limit: WorkLimit, may_claim: bool) {
        let (now, is_writing) = (driver.broker().hub().now().uptime, self.socket.borrow().is_writing());
        driver.broker_mut().note_written(id, self.sent_bytes(), is_writing);
        let progress = limit.call(driver, |driver| driver.broker_mut().receive(id, &mut self.intake));
        catch_up(driver, limit);
        // A command that has just been parked may have been woken again by that work.
        if !matches!(progress, Progress::Parked) {
            driver.broker_mut().forget_woken(id);
        }
        if driver.broker().connection(id).is_none_or(|connection| connection.is_closing() || connection.is_closed()) {
            self.hangs_up_at.get_or_insert(now + CLOSING_TIME);
        }
        self.last_turn = (now, self.traffic_bytes());
        self.has_more = is_writing;
        if !is_writing {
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
        self.output_bytes += output.len() as u64;
        let mut socket = self.socket.borrow_mut();
        for slice in output.slices() {
            socket.outbound.extend_from_slice(slice);
        }
        socket.unwritten_bytes = if socket.is_fast { 0 } else { output.len() };
        self.has_more = has_more;
        !output.is_empty()
    }
}

fn catch_up(driver: &mut Driver, limit: WorkLimit) {
    limit.call(driver, |driver| driver.broker_mut().work());
    for _ in 1..OWN_SLICES {
        if !driver.broker().next_wake().now || !driver.is_asleep(Worker::Timer) {
            break;
        }
        limit.call(driver, |driver| driver.broker_mut().work());
    }
}

impl Machine {
    pub(crate) fn connect(&mut self, socket: Rc<RefCell<Socket>>) -> ConnectionId {
        let address = ([127, 0, 0, 1], 5672).into();
        let peer = Peer { address, local: address, tls: Vec::new(), certified_user: None };
        let (id, intake) = self.hold(|driver| driver.broker_mut().connect(peer));
        self.tasks.insert(id, Task::new(socket, intake));
        id
    }

    /// The socket has closed. A task that has claimed a sync notices that only afterwards.
    pub fn disconnect(&mut self, id: ConnectionId) {
        self.finish_sync(id);
        self.take_lock();
        self.work_limit.call(&mut self.driver, |driver| driver.broker_mut().disconnect(id));
        catch_up(&mut self.driver, self.work_limit);
        self.tasks.remove(&id);
        self.release_lock();
    }

    /// Whether the connection still has its task.
    pub fn is_connected(&self, id: ConnectionId) -> bool {
        self.tasks.contains_key(&id)
    }

    /// Shows the client all that the broker was about to send, just before the connection or the process ends.
    pub(crate) fn reveal_output(&mut self, id: ConnectionId) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        // A member may have lost its lease since it made that output.
        let lease_ends = self.driver.broker().lease_ends();
        self.driver.broker_mut().set_lease(Uptime::NEVER);
        while task.take_output(id, &mut self.driver) {}
        self.driver.broker_mut().set_lease(lease_ends);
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
    pub fn has_commands(&self, id: ConnectionId) -> bool {
        let Some(task) = self.tasks.get(&id) else { return false };
        task.intake.has_commands() || !task.unread.is_empty() || !task.socket.borrow().inbound.is_empty()
    }

    /// Whether the broker may hold output that the client has not been shown.
    pub(crate) fn may_have_output(&self, id: ConnectionId) -> bool {
        self.tasks.get(&id).is_some_and(|task| task.is_woken || task.has_more || self.is_withholding())
    }

    pub(super) fn wake_connections(&mut self) {
        for id in self.driver.broker_mut().take_woken() {
            if let Some(task) = self.tasks.get_mut(&id) {
                task.is_woken = true;
            }
        }
    }

    pub(super) fn step_task(&mut self, id: ConnectionId) {
        let (now, is_memory_short) = (self.now().uptime, self.broker().is_short_of_memory());
        let task = self.tasks.get_mut(&id).expect("it is connected");
        let after_sync = if task.has_login { Stage::LoggingIn } else { Stage::Synced };
        let stage = match mem::take(&mut task.stage) {
            Stage::Waiting if task.is_out_of_time(now) => return self.disconnect(id),
            Stage::Waiting if task.read(now, is_memory_short) => return self.take_turn(id, true),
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
        self.tasks.get_mut(&id).expect("it is connected").take_turn(id, &mut self.driver, self.work_limit, may_claim);
        self.release_lock();
    }
}
