//! What a queue does without a consumer: follow its settings, expire, trim, and give up its dead.

use std::ops::Range;

use super::{Lane, Leaving, Ordering, Overflow, Pacers, Queue, Reason, Settings};
use crate::access::Vhost;
use crate::agenda::Task;
use crate::context::Context;
use crate::error::Stall;
use crate::ids::{Position, StreamId};
use crate::message::Message;
use crate::storage::Item;
use crate::time::Timestamp;

impl Queue {
    /// Follows its arguments, its controls and the policies of its vhost.
    pub(crate) fn configure(&mut self, vhost: &Vhost, pacers: &mut Pacers, context: &mut Context) {
        let settings =
            Settings::new(&vhost.queue_settings(&self.spec, &self.controls), self.spec.kind, &context.options);
        let old = std::mem::replace(&mut self.settings, settings);
        if old.order_by != self.settings.order_by {
            self.restart_ordering();
        }
        if old.expires != self.settings.expires {
            self.touch(context);
        }
        self.pacer = pacers.assign((vhost.id, self.id), self.pacer, self.settings.rate.as_ref(), context);
        context.agenda.soon(Task::Serve(self.id));
    }

    /// Forgets which keys are busy. They are learnt again from the messages that are under way.
    pub(crate) fn restart_ordering(&mut self) {
        self.backlog.lanes_mut().iter_mut().for_each(Lane::recall_all);
        let lane = self.backlog.lanes().first();
        self.ordering = self.settings.order_by.clone().map(|by| Box::new(Ordering::new(by, lane)));
    }

    /// Its `x-expires` starts afresh.
    pub(crate) fn touch(&mut self, context: &mut Context) {
        self.last_used = context.now.uptime;
        if let Some(expires) = self.settings.expires {
            context.agenda.by_uptime(self.last_used + expires, Task::DeleteUnused(self.id));
        }
    }

    /// Removes every waiting message, and returns how many there were.
    pub(crate) fn purge(&mut self, context: &mut Context) -> u64 {
        let count = self.backlog.sum(Lane::waiting);
        self.backlog.purge(context);
        self.restart_ordering();
        if self.fault.take().is_some() {
            self.backlog.lanes_mut().iter_mut().for_each(Lane::give_up_reads);
        }
        context.agenda.soon(Task::Serve(self.id));
        count
    }

    /// Ends the retry waits and the lives that are over, and sees to it that the next one is noticed.
    #[inline]
    pub(crate) fn expire(&mut self, context: &mut Context) -> Result<(), Stall> {
        while self.procession.has_room() && !context.slice_is_over() {
            let Some(fired) = self.backlog.fire(self.settings.ttl_ms, context)? else {
                let wakes = self.backlog.lanes().iter().map(|lane| lane.wake_at(self.settings.ttl_ms));
                if let Some(deadline) = wakes.min().filter(|deadline| *deadline < Timestamp::NEVER) {
                    context.agenda.by(deadline, Task::Serve(self.id));
                }
                return Ok(());
            };
            context.steps += 2;
            if let Some(expired) = fired {
                self.kill(expired, Reason::Expired, context);
            }
        }
        Err(Stall)
    }

    /// Drops from the head while the queue is over a limit.
    #[inline]
    pub(crate) fn trim(&mut self, context: &mut Context) {
        while self.settings.overflow == Overflow::DropHead
            && self.settings.is_exceeded_by(self.backlog.sum(Lane::waiting), self.backlog.waiting.bytes)
            && !context.slice_is_over()
            && let Ok(Some(least)) = self.backlog.least(context)
        {
            context.steps += 2;
            self.kill(least, Reason::MaxLength, context);
        }
    }

    #[inline]
    pub(crate) fn read_ahead(&mut self, context: &mut Context) {
        self.backlog.lanes_mut().iter_mut().for_each(|lane| lane.read_ahead(context));
    }

    #[inline]
    pub(crate) fn has_doomed(&self) -> bool {
        self.procession.retry_at.is_some() || self.backlog.sum(|lane| lane.doomed().len()) > 0
    }

    /// The next doomed message as a dead letter. It stays doomed until it is [buried](Self::bury) or kept.
    pub(crate) fn next_dead_letter(&mut self, context: &mut Context) -> Result<Option<(Position, Message)>, Stall> {
        while let Some(position) = self.procession.next(&self.backlog, context.now.uptime) {
            if context.slice_is_over() {
                return Err(Stall);
            }
            context.steps += 12;
            let Some(dead_lettering) = &self.settings.dead_lettering else {
                self.bury(position, 0, context);
                continue;
            };
            let lane = self.backlog.lane(position.lane());
            let reason = lane.reason(position.sequence());
            let message = lane.need(position.sequence(), context)?.message;
            context.steps += message.body().len() as u64 / 1024;
            return Ok(Some((position, dead_lettering.letter(message, &self.spec.name, reason, context.now.wall))));
        }
        if let Some(moment) = self.procession.retry_at {
            context.agenda.by_uptime(moment, Task::Serve(self.id));
        }
        Ok(None)
    }

    pub(crate) fn bury(&mut self, position: Position, bytes: u64, context: &mut Context) {
        self.backlog.bury(position, bytes, context);
        self.procession.moved();
    }

    /// Takes in the answer to a read of `ranges`.
    pub(crate) fn items_loaded(
        &mut self,
        stream: StreamId,
        ranges: &[Range<u64>],
        items: Vec<Item>,
        context: &mut Context,
    ) {
        let missing = self.backlog.lane(stream.lane()).items_loaded(ranges, items, context);
        if missing.is_empty() {
            return;
        }
        tracing::warn!(
            queue = ?self.spec.name,
            count = missing.len(),
            "messages are not in the store, as after a salvage"
        );
        for sequence in missing {
            let (lane, position) = (self.backlog.lane(stream.lane()), stream.position(sequence));
            if lane.doomed().contains(sequence) {
                self.bury(position, 0, context);
            } else if lane.is_waiting(sequence) {
                // Its size is unknown, so it takes an even share.
                let bytes = self.backlog.waiting.bytes / self.backlog.sum(Lane::waiting);
                self.remove(Leaving { position, bytes: bytes.try_into().unwrap_or(u32::MAX), is_out: false }, context);
            } else {
                self.free_key(position);
            }
        }
    }
}
