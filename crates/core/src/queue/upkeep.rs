//! What a queue does by itself: follow its settings, expire, deliver and trim.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::backlog::Fired;
use super::dead_letter_cursor::DeadLetterCursor;
use super::rate::Pacer;
use super::{FAIR_LANE, Fairness, Lane, Leaving, Ordering, Overflow, Queue, Reason, Recipients, Settings, State};
use crate::agenda::Task;
use crate::context::Context;
use crate::ids::SeriesId;
use crate::invariants::{Checked, invariant};
use crate::storage::Item;
use crate::time::Timestamp;
use crate::trace::Cause;
use crate::wait::{Wait, Waiter};

/// How often a queue that has outlived its `x-expires` is asked whether its dead letters have left.
const RECHECK_UNUSED: Duration = Duration::from_secs(1);

impl Queue {
    pub(super) fn set_settings(&mut self, settings: Arc<Settings>, context: &mut Context) {
        let old = std::mem::replace(&mut self.settings, settings);
        if (&old.order_by, &old.fair_by) != (&self.settings.order_by, &self.settings.fair_by) {
            self.restart_keys(context);
        }
        if let Some(fairness) = &mut self.fairness {
            fairness.set_limits(self.settings.key_limits);
        }
        self.has_traced_delivery &= self.settings.is_traced;
        if old.expires != self.settings.expires {
            self.touch(context);
        }
        if old.dead_lettering != self.settings.dead_lettering {
            self.restart_dead_letters();
        }
        self.serve_soon(context);
    }

    /// Puts it on the agenda, unless it has nothing that could need serving.
    pub(super) fn serve_soon(&self, context: &mut Context) {
        if !self.backlog.lanes().is_empty() {
            context.agenda.soon(Task::Serve(self.id));
        }
    }

    /// Recovery has ended.
    pub(super) fn start(&mut self, context: &mut Context) {
        for lane in self.backlog.lanes_mut() {
            lane.start();
        }
        self.restart_keys(context);
        if let Some(fairness) = &mut self.fairness {
            fairness.note_start(context.now.uptime);
        }
        self.restart_dead_letters();
        self.touch(context);
        self.follow_holds(context);
    }

    /// The broker stops, and delivers nothing more.
    pub(super) fn stop(&mut self, context: &mut Context) {
        // A cut that is being collected holds the marks as they were at its batch.
        self.backlog.add_to_cut(context);
        for lane in self.backlog.lanes_mut() {
            lane.stop(context);
        }
    }

    /// Forgets which ordering keys are busy, and what each fairness key has. Both are learnt again from the messages.
    pub(super) fn restart_keys(&mut self, context: &mut Context) {
        for lane in self.backlog.lanes_mut() {
            lane.recall_all();
        }
        let lane = self.backlog.lanes().iter().rfind(|lane| lane.has_unsettled());
        let Settings { order_by, fair_by, .. } = &*self.settings;
        self.ordering = order_by.clone().map(|by| Box::new(Ordering::new(by, fair_by.clone(), lane)));
        if fair_by.is_some() || self.fairness.is_some() {
            self.fairness.get_or_insert_with(|| Box::new(Fairness::new(self.id))).restart(fair_by.clone(), context);
        }
    }

    fn restart_dead_letters(&mut self) {
        self.dead_letters = (self.backlog.dead_count() > 0).then(|| Box::new(DeadLetterCursor::new(&self.backlog)));
    }

    /// Its `x-expires` starts afresh.
    pub(crate) fn touch(&mut self, context: &mut Context) {
        self.last_used = context.now.uptime;
        if let Some(expires) = self.settings.expires {
            context.agenda.by_uptime(self.last_used + expires, Task::DeleteUnused(self.id));
        }
    }

    /// Whether its `x-expires` has run out. If that is yet to come, it is put on the agenda for then.
    pub(crate) fn is_unused(&mut self, context: &mut Context) -> bool {
        let Some(expires) = self.settings.expires.filter(|_| self.consumers.len() == 0) else { return false };
        let mut end = self.last_used + expires;
        if end <= context.now.uptime && self.owes_dead_letters(context) {
            end = context.now.uptime + RECHECK_UNUSED;
        }
        if end > context.now.uptime {
            context.agenda.by_uptime(end, Task::DeleteUnused(self.id));
        }
        end <= context.now.uptime
    }

    /// Whether it may hold a message that time alone makes a dead letter, and has promised not to lose those.
    fn owes_dead_letters(&mut self, context: &mut Context) -> bool {
        let ttl_ms = self.settings.ttl_ms;
        // A message that expires behind a head that never does has a timer.
        let may_expire = |lane: &mut Lane| match lane.head(context) {
            Ok(head) => head.is_some_and(|head| head.deadline(ttl_ms) < Timestamp::NEVER || lane.has_timers()),
            Err(_) => true,
        };
        self.settings.dead_lettering.as_ref().is_some_and(|settings| settings.at_least_once)
            && (self.has_dead_letters()
                || self.backlog.out_count() > 0
                || self.backlog.lanes_mut().iter_mut().any(may_expire))
    }

    /// Removes every waiting message, and returns how many there were.
    pub(crate) fn purge(&mut self, context: &mut Context) -> u64 {
        let count = self.backlog.waiting_count();
        self.trace_emptying(Cause::Purged, context);
        self.backlog.purge(context);
        self.restart_keys(context);
        if self.rare.as_mut().is_some_and(|rare| rare.fault.take().is_some()) {
            for lane in self.backlog.lanes_mut() {
                lane.give_up_reads();
            }
        }
        context.agenda.soon(Task::Serve(self.id));
        count
    }

    /// Expires, delivers and trims, for one slice.
    #[inline]
    pub(super) fn serve(&mut self, pacer: Option<&mut Pacer>, recipients: &mut impl Recipients, context: &mut Context) {
        self.is_on_agenda = false;
        if self.is_stream() {
            return self.serve_stream(recipients, context);
        }
        let has_consumers = self.consumers.len() > 0;
        let was_spared = self.expire(has_consumers, context);
        let waiting_before = self.backlog.waiting_count();
        let dispatched = if has_consumers { self.dispatch(pacer, recipients, context) } else { Ok(()) };
        self.after_dispatch(dispatched, context);
        // The head may be another message now, with another deadline.
        if was_spared || self.backlog.waiting_count() != waiting_before {
            self.expire(self.awaited_sync.is_some() || dispatched == Err(Wait::Slice), context);
        }
        self.trim(context);
        if self.fairness.is_some() {
            self.tend_keys(context);
        } else {
            for lane in self.backlog.lanes_mut() {
                lane.read_ahead(context);
            }
        }
        if context.slice_is_over() {
            context.agenda.soon(Task::Serve(self.id));
        }
    }

    #[inline(never)]
    fn tend_keys(&mut self, context: &mut Context) {
        let body_bytes = self.backlog.waiting_bytes() + self.backlog.out_bytes();
        let lane = self.backlog.lanes_mut().first_mut().filter(|lane| lane.priority() == FAIR_LANE);
        if let Some((fairness, lane)) = self.fairness.as_mut().zip(lane) {
            fairness.maintain(lane, body_bytes, context);
        }
        self.fairness.take_if(|fairness| fairness.is_finished());
    }

    /// Gives a consumer the chance to take the newest message, before that expires or pushes another out.
    pub(super) fn dispatch_now(
        &mut self,
        pacer: Option<&mut Pacer>,
        recipients: &mut impl Recipients,
        context: &mut Context,
    ) {
        self.needs_immediate_dispatch = false;
        let dispatched = self.dispatch(pacer, recipients, context);
        self.after_dispatch(dispatched, context);
        self.expire(self.awaited_sync.is_some(), context);
        self.trim(context);
        context.agenda.soon(Task::Serve(self.id));
    }

    #[inline]
    fn after_dispatch(&mut self, dispatched: Result<(), Wait>, context: &mut Context) {
        let awaited_sync = match dispatched {
            Err(Wait::Slice) => return,
            Err(wait @ Wait::Sync(batch)) => {
                context.wait(Waiter::Task(Task::Serve(self.id)), wait);
                Some(batch)
            }
            // An answer to a read, and a share of memory, put the queue on the agenda by themselves.
            Err(_) => None,
            Ok(()) => {
                self.release_output_share(context);
                None
            }
        };
        for lane in self.backlog.lanes_mut() {
            lane.open_gate(context);
        }
        if self.awaited_sync.is_some() && self.awaited_sync != awaited_sync {
            context.wake(Wait::Dispatch(self.id));
        }
        self.awaited_sync = awaited_sync;
    }

    /// Ends the retry waits and the lives that are over, and sees to it that the next one is noticed.
    /// Returns whether it has stopped at a message that it spares, because that has had no chance to be delivered.
    #[inline]
    pub(super) fn expire(&mut self, spares_arriving: bool, context: &mut Context) -> bool {
        while self.has_room_for_dead_letters() && !context.slice_is_over() {
            match self.backlog.fire(self.settings.ttl_ms, spares_arriving, context) {
                Ok(Fired::Timer) => {}
                Ok(Fired::Ready(position)) => self.note_in_key(position, State::Retrying, Some(State::Ready), context),
                Ok(Fired::Expired(leaving)) => self.kill(leaving, Reason::Expired, context),
                Ok(Fired::Spared) => return true,
                Ok(Fired::Nothing) => {
                    let wakes = self.backlog.lanes().iter().map(|lane| lane.wake_at(self.settings.ttl_ms));
                    if let Some(deadline) = wakes.min().filter(|deadline| *deadline < Timestamp::NEVER) {
                        context.agenda.by(deadline, Task::Serve(self.id));
                    }
                    break;
                }
                // The answer to the read puts the queue on the agenda.
                Err(_) => break,
            }
            context.steps += 2;
        }
        false
    }

    /// Drops from the head while the queue is over a limit, unless a consumer only waits for a sync to take from it.
    #[inline]
    fn trim(&mut self, context: &mut Context) {
        while self.settings.overflow == Overflow::DropHead
            && self.settings.is_limited()
            && self.awaited_sync.is_none()
            && self.is_overrun_by(0, 0)
            && !context.slice_is_over()
            && let Ok(Some(dropped)) = self.backlog.next_to_drop(context)
        {
            context.steps += 2;
            self.kill(dropped, Reason::MaxLength, context);
        }
    }

    /// Has those who wait for space in it woken once it has shrunk.
    pub(crate) fn watch_size(&mut self) {
        let size = self.limited_size();
        self.rare.get_or_insert_default().watched_size.get_or_insert(size);
    }

    #[inline]
    pub(crate) fn wake_if_shrunk(&mut self, context: &mut Context) {
        let Some((count, bytes)) = self.rare.as_ref().and_then(|rare| rare.watched_size) else { return };
        let size = self.limited_size();
        let has_shrunk = size.0 < count || size.1 < bytes;
        self.rare.get_or_insert_default().watched_size = (!has_shrunk).then_some(size);
        if has_shrunk {
            context.wake(Wait::Space(self.id));
        }
    }

    /// Takes in the answer to a read of `ranges`.
    pub(crate) fn items_loaded(
        &mut self,
        series: SeriesId,
        ranges: &[Range<u64>],
        items: Vec<Item>,
        context: &mut Context,
    ) {
        context.steps += items.len() as u64 / 2;
        let missing = self.backlog.lane(series.lane()).items_loaded(ranges, items, context);
        if missing.is_empty() {
            return;
        }
        tracing::warn!(
            queue = ?self.spec.name,
            count = missing.len(),
            "messages are not in the store, as after a salvage"
        );
        for sequence in missing {
            let (lane, position) = (self.backlog.lane(series.lane()), series.position(sequence));
            if lane.dead().contains(sequence) {
                self.backlog.remove_dead(position, 0, context);
            } else if lane.is_waiting(sequence) {
                // Its size is unknown, so it takes an even share.
                let bytes = self.backlog.waiting_bytes() / self.backlog.waiting_count().max(1);
                self.remove(Leaving { position, bytes: bytes.try_into().unwrap_or(u32::MAX), is_out: false }, context);
            } else {
                self.free_key(position, context);
            }
        }
        self.restart_dead_letters();
    }

    /// Some of its messages cannot be read.
    pub(crate) fn set_fault(&mut self, reason: String) {
        tracing::error!(queue = ?self.spec.name, "a queue has stopped at messages that cannot be read: {reason}");
        self.rare.get_or_insert_default().fault = Some(reason);
    }

    /// A follower's queue has not [started](Self::start), and so has listed no dead letters.
    pub(super) fn check(&self, has_started: bool) -> Checked {
        self.backlog.check()?;
        self.consumers.check()?;
        if let Some((fairness, lane)) = self.fairness.as_ref().zip(self.backlog.find_lane(FAIR_LANE)) {
            fairness.check(lane)?;
        }
        let (id, listed) = (self.id, self.dead_letters.as_ref().map_or(0, |cursor| cursor.len()));
        let is_listed = !has_started || listed == self.backlog.dead_count();
        invariant!(is_listed, "{id:?} has listed {listed} of its dead letters, not all");
        invariant!(self.returning <= self.backlog.out_count(), "{id:?} expects more back than is out");
        Ok(())
    }
}
