//! The first message of a queue that nobody consumes, which tells wait and parking queues from forgotten ones.

use weirmq_core::{Head, Message, Parked, Queue, QueueId, ReadRequest, Timestamp};

use super::{Monitor, Watched};

/// What a diagnosis needs to know of it.
#[derive(Clone)]
pub(super) struct HeadSample {
    /// Stands for which message it is.
    enqueued: Option<Timestamp>,
    pub(super) routing_key: Box<[u8]>,
    pub(super) is_dead_letter: bool,
}

impl HeadSample {
    fn new(queue: &Queue, message: &Message) -> Self {
        Self {
            enqueued: queue.oldest(),
            routing_key: message.routing_key().into(),
            is_dead_letter: Parked::of(message, &queue.spec().name, None).is_some(),
        }
    }
}

fn head_of_unconsumed(queue: &Queue) -> Option<Head> {
    if queue.has_had_consumer() { None } else { queue.head() }
}

impl Monitor {
    /// What to read and [note](Self::note_head) before a diagnosis, if anything.
    pub(crate) fn head_to_read(&self, queue: &Queue) -> Option<ReadRequest> {
        let Head::Stored(read) = head_of_unconsumed(queue)? else { return None };
        self.known_head(queue.id()).is_none_or(|known| known.enqueued != queue.oldest()).then_some(read)
    }

    pub(crate) fn note_head(&self, queue: &Queue, message: &Message) {
        let mut records = self.0.lock();
        let since = records.last_round();
        let watched = records.queues.entry(queue.id()).or_insert_with(|| Box::new(Watched::new(since)));
        watched.head = Some(Box::new(HeadSample::new(queue, message)));
    }

    pub(super) fn head(&self, queue: &Queue) -> Option<HeadSample> {
        match head_of_unconsumed(queue)? {
            Head::AtHand(message) => Some(HeadSample::new(queue, &message)),
            Head::Stored(_) => self.known_head(queue.id()),
        }
    }

    fn known_head(&self, id: QueueId) -> Option<HeadSample> {
        self.0.lock().queues.get(&id)?.head.as_deref().cloned()
    }
}
