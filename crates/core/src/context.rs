//! What every part of the broker may use to have an effect: the time, the journal, the agenda and the disk.

use crate::agenda::Agenda;
use crate::storage::{Journal, Memory, Read};
use crate::time::Now;

pub(crate) struct Context {
    pub(crate) now: Now,
    pub(crate) agenda: Agenda,
    pub(crate) journal: Journal,
    pub(crate) memory: Memory,
    /// Reads that the server has yet to pick up.
    pub(crate) reads: Vec<Read>,
    pub(crate) random: fastrand::Rng,
}

impl Context {
    /// A name that nobody has chosen, such as `amq.gen-…`.
    pub(crate) fn generate_name(&mut self, prefix: &str) -> String {
        prefix.chars().chain((0..22).map(|_| self.random.alphanumeric())).collect()
    }
}
