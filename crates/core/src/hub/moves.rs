//! The messages that the broker moves by itself: dead letters, and scheduled messages that are due.
//!
//! Leaving one place and entering the next are records of the same batch, which makes each move atomic.

use std::time::Duration;

use super::Hub;
use crate::agenda::Task;
use crate::error::Stall;
use crate::ids::{ExchangeId, QueueId};
use crate::message::Message;
use crate::queue::Room;
use crate::routing::Origin;
use crate::time::Uptime;

const WARN_EVERY: Duration = Duration::from_secs(60);

/// Whether it is time to log a dropped message again.
fn may_warn(last: &mut Option<Uptime>, now: Uptime) -> bool {
    let due = last.is_none_or(|last| now.since(last) >= WARN_EVERY);
    if due {
        *last = Some(now);
    }
    due
}

impl Hub {
    /// Whether a task that moves messages may move one more. If not, it is listed for when it may.
    fn may_move(&mut self, task: Task) -> bool {
        if self.context.is_swamped() {
            self.context.agenda.postpone(task);
        } else if self.context.slice_is_over() || !self.notices.is_empty() {
            self.context.agenda.soon(task);
        } else {
            return true;
        }
        false
    }

    /// Dead-letters the doomed messages of a queue. Returns whether any has gone.
    pub(crate) fn dead_letter(&mut self, id: QueueId) -> bool {
        let mut moved = false;
        while self.may_move(Task::Serve(id))
            && let Some(queue) = self.queues.get_mut(&id)
            && let Ok(Some((position, letter))) = queue.next_dead_letter(&mut self.context)
        {
            let Ok(arrived) = self.send_letter(id, &letter) else {
                self.context.agenda.postpone(Task::Serve(id));
                break;
            };
            let (queue, now) = (self.queues.get_mut(&id).expect("sending deletes nothing"), self.context.now.uptime);
            let Some(arrived) = arrived else {
                queue.procession.keep(&letter, now);
                continue;
            };
            *if arrived { &mut queue.counts.dead_lettered } else { &mut queue.counts.dead_letters_dropped } += 1;
            if !arrived && may_warn(&mut queue.warned, now) {
                let (exchange, total) = (String::from_utf8_lossy(letter.exchange()), queue.counts.dead_letters_dropped);
                tracing::warn!(queue = ?queue.spec.name, ?exchange, total, "dropped a dead letter that no queue takes");
            }
            queue.bury(position, letter.body().len() as u64, &mut self.context);
            moved = true;
        }
        moved
    }

    /// Returns whether the letter has arrived somewhere, or `None` if its queue has to keep it.
    fn send_letter(&mut self, from: QueueId, letter: &Message) -> Result<Option<bool>, Stall> {
        let queue = &self.queues[&from];
        let keeps = queue.settings.dead_lettering.as_ref().is_some_and(|settings| settings.at_least_once);
        let exchange = self.vhosts[&queue.spec.vhost].exchanges.get(letter.exchange());
        let Some(&exchange) = exchange.filter(|_| !(keeps && queue.procession.is_blocked(letter))) else {
            return Ok((!keeps).then_some(false));
        };
        self.find_route(exchange, letter, Origin::DeadLetter).map_err(|_| Stall)?;
        let route = &self.router.route;
        // A cycle never opens up, so keeping the letter would not help.
        let is_lost = !route.leads_somewhere() && !route.extras.as_ref().is_some_and(|extras| extras.is_cycle);
        let full = route
            .queues
            .iter()
            .filter(|id| self.queues[id].room_for(1, letter.body().len() as u64) != Room::Yes)
            .count();
        if keeps && (is_lost || full > 0) {
            return Ok(None);
        }
        let all_are_full = full > 0 && full == route.queues.len();
        Ok(Some(self.take_route(letter).routed && !all_are_full))
    }

    /// Routes the scheduled messages of an exchange that are due.
    pub(crate) fn release(&mut self, id: ExchangeId) {
        while self.may_move(Task::Release(id))
            && let Some(exchange) = self.exchanges.get_mut(&id)
        {
            let (timer, message) = match exchange.schedule.due(&mut self.context) {
                Ok(Some(due)) => due,
                Err(Stall) if self.context.slice_is_over() => continue,
                Ok(None) | Err(Stall) => return,
            };
            if self.find_route(id, &message, Origin::Release).is_err() {
                return self.context.agenda.postpone(Task::Release(id));
            }
            let outcome = self.take_route(&message);
            let (exchange, context) =
                (self.exchanges.get_mut(&id).expect("routing deletes nothing"), &mut self.context);
            exchange.schedule.remove(timer, context);
            context.lateness.record(timer.due, context.now.wall);
            exchange.counts.routed += self.router.route.queues.len() as u64;
            exchange.counts.unroutable += u64::from(!outcome.routed);
            if (!outcome.routed || outcome.refused) && may_warn(&mut exchange.warned, context.now.uptime) {
                let cause = if outcome.refused { "its queue is full" } else { "it has no route" };
                tracing::warn!(
                    exchange = ?exchange.spec.name,
                    "dropped a scheduled message when it was due, because {cause}"
                );
            }
        }
    }
}
