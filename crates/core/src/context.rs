//! What every part of the broker may use to have an effect: the time, the journal, the agenda, the disk and waits.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use crate::activity::Activity;
use crate::agenda::{Agenda, Task};
use crate::arguments::ArgumentAccount;
use crate::budget::{Direction, Holder, MemoryBudget};
use crate::counts::Lateness;
use crate::ids::{ConnectionId, ConsumerId, QueueId, RequestId, SeriesId};
use crate::message::Message;
use crate::options::{Limits, Options};
use crate::queue::{GroupCounter, Hold, HoldScope};
use crate::storage::{Changes, Journal, Memory, ReadRequest};
use crate::time::Now;
use crate::trace::{Tracer, firehose};
use crate::wait::{Traffic, Wait, Waiter, Waiters};
use crate::waking::PendingWakeUps;

/// How many steps make a slice of about 250 µs. A step is what it takes to move one small message.
#[doc(hidden)]
pub const SLICE_STEPS: u64 = 2048;

/// Something that concerns connections, to be seen to before the next command.
pub(crate) enum Notice {
    /// The consumer's queue has been deleted.
    Cancelled(ConsumerId),
    /// A direct reply for this channel.
    Reply(ConnectionId, u16, Message),
    /// The fate of the queue's newest message depends on whether a consumer takes it at once.
    Dispatch(QueueId),
    /// Users, vhosts, permissions or policies have changed, perhaps for this connection.
    Review(ConnectionId),
    /// Answers of this connection have what they waited for.
    Replies(ConnectionId),
    /// A message has come back after a Retry-After, and what else that covers waits as long as it does.
    Hold(QueueId, Box<(HoldScope, Hold)>),
    Firehose(Box<firehose::PlannedCopy>),
}

pub(crate) struct Context {
    pub(crate) now: Now,
    pub(crate) options: Options,
    pub(crate) limits: Limits,
    pub(crate) agenda: Agenda,
    pub(crate) journal: Journal,
    pub(crate) changes: Changes,
    pub(crate) memory: Memory,
    pub(crate) budget: MemoryBudget,
    pub(crate) arguments: ArgumentAccount,
    pub(crate) dead_letter_groups: GroupCounter,
    /// How many keys all fair queues tell apart.
    pub(crate) fair_keys: usize,
    pub(crate) tracer: Tracer,
    pub(crate) waiters: Waiters,
    pub(crate) wake_ups: PendingWakeUps,
    /// Reads that the engine has yet to pick up.
    pub(crate) reads: VecDeque<ReadRequest>,
    pub(crate) is_newest_read_next: bool,
    /// The same for scheduled messages.
    pub(crate) schedule_reads: VecDeque<ReadRequest>,
    /// Each for one scheduled message that is due, while others that are not fill the memory for them.
    pub(crate) overdue_reads: VecDeque<ReadRequest>,
    pub(crate) notices: VecDeque<Notice>,
    /// Connections that have something to send, or a reason to try again.
    pub(crate) woken: Vec<ConnectionId>,
    pub(crate) woken_requests: Vec<RequestId>,
    pub(crate) random: fastrand::Rng,
    pub(crate) lateness: Lateness,
    pub(crate) activity: Activity,
    /// Why publishers are blocked, if they are.
    pub(crate) alarm: Option<String>,
    /// Whether it runs in a cluster, where a batch counts as synced once it is committed.
    pub(crate) is_replicated: bool,
    /// The core has no clock, so it measures its work in steps.
    pub(crate) steps: u64,
    slice_end: u64,
    last_request: u64,
    /// By [`Traffic`], whether anybody may be waiting for room.
    awaits_room: [bool; 3],
}

impl Context {
    pub(crate) fn new(options: Options, limits: Limits) -> Self {
        Self {
            now: Now::default(),
            activity: Activity::default(),
            agenda: Agenda::default(),
            journal: Journal::default(),
            changes: Changes::default(),
            memory: Memory::new(options.cold_budget_bytes),
            budget: MemoryBudget::new(limits.memory_budget_bytes),
            arguments: ArgumentAccount::new(limits.argument_bytes),
            dead_letter_groups: GroupCounter::default(),
            fair_keys: 0,
            tracer: Tracer::default(),
            waiters: Waiters::default(),
            wake_ups: PendingWakeUps::default(),
            reads: VecDeque::new(),
            is_newest_read_next: false,
            schedule_reads: VecDeque::new(),
            overdue_reads: VecDeque::new(),
            notices: VecDeque::new(),
            woken: Vec::new(),
            woken_requests: Vec::new(),
            random: fastrand::Rng::with_seed(options.seed),
            lateness: Lateness::default(),
            alarm: None,
            is_replicated: false,
            steps: 0,
            slice_end: 0,
            last_request: 0,
            awaits_room: [false; 3],
            options,
            limits,
        }
    }

    /// A name that nobody has chosen, such as `amq.gen-…`.
    pub(crate) fn generate_name(&mut self, prefix: &str) -> String {
        prefix.chars().chain((0..22).map(|_| self.random.alphanumeric())).collect()
    }

    pub(crate) fn next_request(&mut self) -> RequestId {
        self.last_request += 1;
        RequestId(self.last_request)
    }

    /// The next message of a schedule is due. If its read waits for memory, that message alone is read without.
    pub(crate) fn hurry_schedule_read(&mut self, own: SeriesId) {
        let is_own = |read: &ReadRequest| matches!(read, ReadRequest::Timers { series, .. } if *series == own);
        if self.memory.may_read_scheduled() {
            return;
        }
        self.steps += self.schedule_reads.len() as u64 / 64;
        let waiting = self.schedule_reads.iter().position(is_own).and_then(|place| self.schedule_reads.remove(place));
        if let Some(ReadRequest::Timers { series, from, epoch, .. }) = waiting {
            self.overdue_reads.push_back(ReadRequest::Timers { series, from, max_bytes: 1, epoch });
        }
    }

    /// Allows so many steps from now on.
    #[inline]
    pub(crate) fn begin_slice(&mut self, steps: u64) {
        self.slice_end = self.steps + steps;
    }

    #[inline]
    pub(crate) fn slice_is_over(&self) -> bool {
        self.steps >= self.slice_end
    }

    #[inline]
    pub(crate) fn require_slice(&self) -> Result<(), Wait> {
        if self.slice_is_over() { Err(Wait::Slice) } else { Ok(()) }
    }

    /// Fails also while a notice waits, since that has to be seen to before the next message moves.
    #[inline]
    pub(crate) fn require_quiet_slice(&self) -> Result<(), Wait> {
        if self.notices.is_empty() { self.require_slice() } else { Err(Wait::Slice) }
    }

    /// Whether the disk is close enough behind for more of this traffic.
    #[inline]
    pub(crate) fn has_room(&self, traffic: Traffic) -> bool {
        let (budget_bytes, fresh_bytes) = (self.options.fresh_budget_bytes, self.memory.fresh_bytes());
        // The rest of the budget only bridges the time until a cut, so a slow disk costs no more memory.
        let limit_bytes = if self.memory.has_frozen() { self.options.checkpoint_bytes() } else { budget_bytes };
        let is_congested = self.journal.is_fuller_than(1) || fresh_bytes > limit_bytes;
        match traffic {
            _ if !is_congested => true,
            Traffic::Bulk => false,
            // If it is the broker's own moves that have filled memory, light traffic goes on.
            Traffic::Publish => {
                !self.journal.is_fuller_than(3)
                    && self.memory.published_bytes() <= budget_bytes / 16
                    && fresh_bytes <= budget_bytes / 2 * 3
            }
            Traffic::Move => !self.journal.is_fuller_than(2) && fresh_bytes <= budget_bytes / 4 * 5,
        }
    }

    /// Fails while the disk is behind, and for anything but the broker's own moves during an alarm.
    #[inline]
    pub(crate) fn require_room(&self, traffic: Traffic) -> Result<(), Wait> {
        if self.alarm.is_some() && traffic != Traffic::Move {
            Err(Wait::Alarm)
        } else if self.has_room(traffic) {
            Ok(())
        } else {
            Err(Wait::Room(traffic))
        }
    }

    /// The same for one publish. Small messages have a reserve, so that large ones do not keep them waiting.
    #[inline]
    pub(crate) fn require_room_to_publish(&mut self, bytes: usize) -> Result<(), Wait> {
        let reserve_bytes = self.options.fresh_budget_bytes / 32;
        match self.require_room(Traffic::Publish) {
            Err(Wait::Room(_)) if self.is_small(bytes) && self.memory.draw_on_reserve(bytes, reserve_bytes) => Ok(()),
            room => room,
        }
    }

    /// Counts a message that a client has published.
    #[inline(always)]
    pub(crate) fn note_published(&mut self, message: &Message) {
        self.activity.note_published(message.body().len());
        self.memory.add_published(message.footprint());
    }

    /// Whether a message of this size can be sent whatever the budget says.
    #[inline]
    pub(crate) fn is_small(&self, bytes: usize) -> bool {
        bytes <= self.limits.unshared_bytes / 2
    }

    /// Makes the holder's share of the budget at least this large.
    pub(crate) fn reserve(&mut self, holder: Holder, bytes: usize) -> Result<(), Wait> {
        self.follow_unstored();
        let is_granted = self.budget.reserve(holder, bytes, self.now.uptime);
        self.wake_granted();
        if is_granted {
            return Ok(());
        }
        self.agenda.by_uptime(self.now.uptime + self.limits.memory_stall_timeout / 4, Task::CheckMemory);
        Err(Wait::Memory)
    }

    /// Makes sure of memory for so much output. A share that it takes lasts until [released](Self::release_share).
    #[inline]
    pub(crate) fn reserve_output(&mut self, waiter: Waiter, bytes: usize) -> Result<(), Wait> {
        if self.is_small(bytes) || self.budget.fits(bytes) {
            return Ok(());
        }
        self.reserve(Holder::Step(waiter, Direction::Out), bytes)
    }

    pub(crate) fn set_share(&mut self, holder: Holder, bytes: usize) {
        self.follow_unstored();
        self.budget.set(holder, bytes, self.now.uptime);
        self.wake_granted();
    }

    #[inline]
    pub(crate) fn release_share(&mut self, holder: Holder) {
        if self.budget.used_bytes() > 0 || self.budget.is_contended() {
            self.follow_unstored();
            self.budget.release(holder, self.now.uptime);
            self.wake_granted();
        }
    }

    /// Tells the budget how far the messages on their way to the disk are over what they may take beside it.
    /// Only a checkpoint moves them, so those that do not yet call for one never count.
    fn follow_unstored(&mut self) {
        let allowed_bytes = self.limits.unstored_bytes.max(self.options.fresh_budget_bytes);
        let bytes = self.memory.unstored_bytes() + self.journal.unsynced_bytes();
        self.budget.set_unstored(bytes.saturating_sub(allowed_bytes), self.now.uptime);
    }

    fn wake_granted(&mut self) {
        while let Some(holder) = self.budget.pop_granted() {
            self.wake_waiter(holder.waiter());
        }
    }

    /// Sees to it that the waiter is woken when what it waits for has happened.
    pub(crate) fn wait(&mut self, waiter: Waiter, wait: Wait) {
        match wait {
            Wait::Slice => self.wake_waiter(waiter),
            // The budget keeps its own line, and a connection's task sees for itself when its output has gone.
            Wait::Memory | Wait::Output => {}
            Wait::Room(traffic) => {
                self.awaits_room[traffic as usize] = true;
                self.waiters.add(waiter, wait);
            }
            _ => self.waiters.add(waiter, wait),
        }
    }

    /// This has happened.
    #[inline]
    pub(crate) fn wake(&mut self, reason: Wait) {
        self.wake_all(reason..=reason);
    }

    #[inline]
    pub(crate) fn wake_all(&mut self, reasons: RangeInclusive<Wait>) {
        let end = self.steps + SLICE_STEPS / 2;
        while let Some(waiter) = self.waiters.pop(&reasons) {
            self.steps += 1;
            self.wake_waiter(waiter);
            // Of those who wait for one reason, the clients come first.
            if self.steps >= end && matches!(waiter, Waiter::Task(_)) {
                self.wake_ups.defer(reasons);
                return self.agenda.soon(Task::WakeMore);
            }
        }
    }

    /// Goes on with the wake-ups that were too many for their slices.
    pub(crate) fn wake_more(&mut self) {
        // As many as a whole slice takes, however short its turn, since it waits behind all that it has woken.
        for _ in 0..SLICE_STEPS / 2 {
            let Some(waiter) = self.wake_ups.pop(&mut self.waiters) else { return };
            self.steps += 2;
            self.wake_waiter(waiter);
        }
        self.agenda.soon(Task::WakeMore);
    }

    /// Messages of a queue have been read. They stay in memory until all who waited for them have had their turn.
    pub(crate) fn wake_readers(&mut self, series: SeriesId) {
        while let Some(waiter) = self.waiters.pop(&(Wait::Read(series)..=Wait::Read(series))) {
            self.memory.pin(waiter, series.queue());
            self.wake_waiter(waiter);
        }
    }

    /// Wakes those for whom there is room again.
    #[inline]
    pub(crate) fn wake_for_room(&mut self) {
        if self.budget.has_unstored() {
            self.follow_unstored();
            self.wake_granted();
        }
        for traffic in [Traffic::Move, Traffic::Publish, Traffic::Bulk] {
            if self.awaits_room[traffic as usize] && self.has_room(traffic) {
                self.awaits_room[traffic as usize] = false;
                self.wake(Wait::Room(traffic));
            }
        }
    }

    fn wake_waiter(&mut self, waiter: Waiter) {
        match waiter {
            Waiter::Command(connection) => self.woken.push(connection),
            Waiter::Replies(connection) => self.notices.push_back(Notice::Replies(connection)),
            Waiter::Request(request) => self.woken_requests.push(request),
            Waiter::Task(task) => self.agenda.soon(task),
        }
    }

    /// The waiter has gone, and with it its waits and what was set aside for it.
    pub(crate) fn forget(&mut self, waiter: Waiter) {
        self.waiters.forget(waiter);
        self.memory.unpin(waiter);
        self.release_share(Holder::Step(waiter, Direction::In));
        self.release_share(Holder::Step(waiter, Direction::Out));
        if let Waiter::Task(task) = waiter {
            self.agenda.forget(task);
        }
    }
}
