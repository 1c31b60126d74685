//! What is filed under a key, in the form that the core keeps.

use smallvec::SmallVec;

use crate::storage::KeyEntry;
use crate::time::Timestamp;

/// The value of a schedule id with a short routing key needs no allocation.
const INLINE_BYTES: usize = 32;
/// Far longer than a message that is due takes to be released.
const ERASED_FOR_MS: u64 = 24 * 60 * 60 * 1000;

/// A [`KeyEntry`] with its value in place. Allocations that one thread makes and another frees are slow for both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct IdEntry {
    pub(crate) value: SmallVec<[u8; INLINE_BYTES]>,
    pub(crate) expires: Timestamp,
}

impl IdEntry {
    #[inline]
    pub(crate) fn new(value: &[u8], expires: Timestamp) -> Self {
        Self { value: SmallVec::from_slice(value), expires }
    }

    /// Written over a schedule id that has expired, so that a step back of the clock cannot revive it.
    pub(crate) fn erased(now: Timestamp) -> Self {
        Self::new(&[], now.after(ERASED_FOR_MS))
    }

    pub(super) fn to_stored(&self) -> KeyEntry {
        KeyEntry { value: self.value.to_vec(), expires: self.expires }
    }
}
