//! Amounts of memory or disk.

/// An amount given outright, or as a multiple of the machine's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    /// A multiple of the machine's or the cgroup's memory.
    Relative(f64),
    /// Bytes.
    Absolute(u64),
}

impl Threshold {
    /// The amount on a machine with this much memory.
    pub fn bytes(self, total_memory_bytes: u64) -> u64 {
        match self {
            Self::Relative(share) => (total_memory_bytes as f64 * share) as u64,
            Self::Absolute(bytes) => bytes,
        }
    }
}
