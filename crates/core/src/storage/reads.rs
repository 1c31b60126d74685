//! Handing the disk's answers to whoever asked.

use super::{Answer, ReadRequest};
use crate::agenda::Task;
use crate::context::Context;
use crate::hub::Hub;
use crate::ids::SeriesId;
use crate::queue::Queue;
use crate::routing::Exchange;
use crate::wait::{Wait, Waiter};

/// Why a read has not brought what it asked for.
fn reason_of(answer: Answer) -> String {
    match answer {
        Answer::Damaged(reason) => reason,
        _ => "the store has answered with something else".to_owned(),
    }
}

pub(crate) fn take_answer(hub: &mut Hub, read: ReadRequest, answer: Answer) {
    let Hub { topology, queues, keys, context, .. } = hub;
    match &read {
        ReadRequest::Keys { lookup, .. } => {
            let entries = if let Answer::Keys(entries) = answer { Ok(entries) } else { Err(reason_of(answer)) };
            if let Err(reason) = &entries {
                tracing::error!("the key index cannot be read: {reason}");
            }
            keys.answer(*lookup, entries);
            context.wake(Wait::Keys(*lookup));
        }
        ReadRequest::Items { series, .. } | ReadRequest::Timers { series, .. } => {
            // Room is made first, so that what has just been read is still there for those who wait for it.
            queues.evict(context);
            if let Some(queue) = queues.get_mut(series.queue()) {
                load_into_queue(queue, *series, &read, answer, context);
            } else if let Some(exchange) = topology.get_mut(series.exchange()) {
                load_into_schedule(exchange, &read, answer, context);
            }
        }
    }
}

fn load_into_queue(queue: &mut Queue, series: SeriesId, read: &ReadRequest, answer: Answer, context: &mut Context) {
    match (read, answer) {
        (ReadRequest::Items { ranges, .. }, Answer::Items(items)) => queue.items_loaded(series, ranges, items, context),
        (ReadRequest::Timers { epoch, .. }, Answer::Timers(timers, next)) => {
            queue.backlog_mut().lane(series.lane()).timers_loaded(*epoch, timers, next, context);
        }
        (_, answer) => queue.set_fault(reason_of(answer)),
    }
    context.wait(Waiter::Task(Task::Serve(queue.id())), Wait::Read(series));
    context.wake_readers(series);
}

fn load_into_schedule(exchange: &mut Exchange, read: &ReadRequest, answer: Answer, context: &mut Context) {
    match (read, answer) {
        (ReadRequest::Timers { epoch, .. }, Answer::Timers(timers, next)) => {
            exchange.schedule_mut().timers_loaded(*epoch, timers, next, context);
        }
        (_, answer) => {
            let (name, reason) = (&exchange.spec().name, reason_of(answer));
            tracing::error!(exchange = ?name, "a schedule has stopped at messages that cannot be read: {reason}");
            exchange.schedule_mut().set_fault(reason);
        }
    }
    context.agenda.soon(Task::Release(exchange.id()));
    context.wake(Wait::Read(exchange.id().series()));
}
