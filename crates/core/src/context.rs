//! What every part of the broker may use to have an effect: the time, the journal, the agenda and the disk.

use crate::agenda::Agenda;
use crate::counts::Lateness;
use crate::ids::ConnectionId;
use crate::options::Options;
use crate::storage::{Journal, Memory, Read};
use crate::time::Now;

/// How many steps make a slice of about 250 µs. A step is what it takes to move one small message.
pub(crate) const SLICE_STEPS: u64 = 2048;

pub(crate) struct Context {
    pub(crate) now: Now,
    pub(crate) options: Options,
    pub(crate) agenda: Agenda,
    pub(crate) journal: Journal,
    pub(crate) memory: Memory,
    /// Reads that the server has yet to pick up.
    pub(crate) reads: Vec<Read>,
    /// Connections that have something to send, or a reason to try again.
    pub(crate) woken: Vec<ConnectionId>,
    pub(crate) random: fastrand::Rng,
    pub(crate) lateness: Lateness,
    /// The core has no clock, so it measures its work in steps.
    pub(crate) steps: u64,
    slice_end: u64,
}

impl Context {
    pub(crate) fn new(options: Options) -> Self {
        let (now, agenda, journal, reads, woken, lateness) = Default::default();
        let (memory, random) = (Memory::new(options.cold_budget_bytes), fastrand::Rng::with_seed(options.seed));
        Self { now, options, agenda, journal, memory, reads, woken, random, lateness, steps: 0, slice_end: 0 }
    }

    /// A name that nobody has chosen, such as `amq.gen-…`.
    pub(crate) fn generate_name(&mut self, prefix: &str) -> String {
        prefix.chars().chain((0..22).map(|_| self.random.alphanumeric())).collect()
    }

    #[inline]
    pub(crate) fn begin_slice(&mut self) {
        self.slice_end = self.steps + SLICE_STEPS;
    }

    #[inline]
    pub(crate) fn slice_is_over(&self) -> bool {
        self.steps >= self.slice_end
    }

    /// Whether clients that publish have to wait.
    /// If it is the broker's own moves that have filled memory, light traffic goes on.
    #[inline]
    pub(crate) fn holds_publishers(&self) -> bool {
        let budget = self.options.fresh_budget_bytes;
        self.is_congested()
            && (self.journal.is_fuller_than(3)
                || self.memory.published_bytes() > budget / 16
                || self.memory.fresh_bytes() > budget / 2 * 3)
    }

    /// Whether the disk has to catch up.
    #[inline]
    pub(crate) fn is_congested(&self) -> bool {
        self.journal.is_fuller_than(1) || self.memory.fresh_bytes() > self.options.fresh_budget_bytes
    }

    /// Whether the broker's own moves have to wait too. They have more room, so that publishers make no timer late.
    #[inline]
    pub(crate) fn is_swamped(&self) -> bool {
        self.journal.is_fuller_than(2) || self.memory.fresh_bytes() > self.options.fresh_budget_bytes / 4 * 5
    }
}
