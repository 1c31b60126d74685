//! Handing the disk's answers to whoever asked.

use super::Hub;
use crate::agenda::Task;
use crate::ids::StreamId;
use crate::storage::{Answer, Read};

impl Hub {
    pub(crate) fn take_reads(&mut self) -> impl Iterator<Item = Read> {
        self.context.reads.drain(..).chain(self.keys.take_reads())
    }

    pub(crate) fn answer(&mut self, read: Read, answer: Answer) {
        // Room is made first, so that what has just been read is still there for the one who waits for it.
        while let Some(stream) = self.context.memory.next_to_evict() {
            if let Some(queue) = self.queues.get_mut(&stream.queue()) {
                queue.backlog.lane(stream.lane()).evict(&mut self.context);
            }
        }
        match (read, answer) {
            (Read::Keys { keys, epoch }, Answer::Keys(entries)) => self.keys.loaded(epoch, keys, entries),
            (Read::Keys { keys, .. }, Answer::Damaged(reason)) => {
                tracing::error!("the key index cannot be read: {reason}");
                self.keys.failed(keys, reason);
            }
            (read @ (Read::Items { stream, .. } | Read::Timers { stream, .. }), answer) => {
                self.load(stream, read, answer)
            }
            (read, answer) => unreachable!("{answer:?} does not answer {read:?}"),
        }
        self.context.agenda.resume();
    }

    fn load(&mut self, stream: StreamId, read: Read, answer: Answer) {
        let (now, context) = (self.context.now.wall, &mut self.context);
        if let Some(queue) = self.queues.get_mut(&stream.queue()) {
            match (read, answer) {
                (Read::Items { ranges, .. }, Answer::Items(items)) => {
                    queue.items_loaded(stream, &ranges, items, context)
                }
                (Read::Timers { epoch, .. }, Answer::Timers(timers, next)) => {
                    queue.backlog.lane(stream.lane()).timers_loaded(epoch, timers, next, now);
                }
                (_, Answer::Damaged(reason)) => {
                    tracing::error!(
                        queue = ?queue.spec.name,
                        "a queue has stopped at messages that cannot be read: {reason}"
                    );
                    queue.fault = Some(reason);
                }
                (read, answer) => unreachable!("{answer:?} does not answer {read:?}"),
            }
            context.agenda.soon(Task::Serve(queue.id));
        } else if let Some(exchange) = self.exchanges.get_mut(&stream.exchange()) {
            match (read, answer) {
                (Read::Timers { epoch, .. }, Answer::Timers(timers, next)) => {
                    exchange.schedule.timeline.loaded(epoch, timers, next, now)
                }
                (_, Answer::Damaged(reason)) => {
                    tracing::error!(
                        exchange = ?exchange.spec.name,
                        "a schedule has stopped at messages that cannot be read: {reason}"
                    );
                    exchange.schedule.fault = Some(reason);
                }
                (read, answer) => unreachable!("{answer:?} does not answer {read:?}"),
            }
            context.agenda.soon(Task::Release(exchange.id));
        }
    }
}
