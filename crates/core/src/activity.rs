//! What has happened in the broker as a whole since it started. Unlike a sum over what exists, these never fall.

/// The broker's own counters.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "the names say it")]
#[non_exhaustive]
pub struct Activity {
    pub connections_opened: u64,
    pub connections_closed: u64,
    pub channels_opened: u64,
    pub channels_closed: u64,
    /// Declarations that have succeeded, whether or not the queue was new.
    pub queues_declared: u64,
    pub queues_created: u64,
    pub queues_deleted: u64,
    pub logins_accepted: u64,
    pub logins_refused: u64,
    /// Publishes on channels in confirm mode.
    pub confirms_asked: u64,
    /// Those of them that the broker has acknowledged.
    pub confirms_sent: u64,
    /// How many published bodies had at most each of [`Self::SIZE_BOUNDS`] and more than the one before, then the rest.
    pub sizes: [u64; Self::SIZE_BOUNDS.len() + 1],
    pub published_bytes: u64,
}

impl Activity {
    /// RabbitMQ's buckets, which its dashboards name.
    pub const SIZE_BOUNDS: [usize; 8] = [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];

    #[inline]
    pub(crate) fn note_published(&mut self, body_bytes: usize) {
        self.sizes[Self::SIZE_BOUNDS.iter().take_while(|bound| **bound < body_bytes).count()] += 1;
        self.published_bytes += body_bytes as u64;
    }
}
