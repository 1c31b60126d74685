//! What an id is filed under in the key index.

use std::fmt;
use std::hash::{BuildHasher, Hasher};

use foldhash::SharedSeed;
use foldhash::quality::SeedableRandomState;
use smallvec::SmallVec;

use crate::ids::ExchangeId;

/// A key whose id is a UUID in text needs no allocation.
const INLINE_BYTES: usize = 48;
/// The kinds of id.
const SCHEDULE: u8 = b's';
const DEDUPLICATION: u8 = b'd';
const KIND_AT: usize = size_of::<u64>();

/// The id of the queue or exchange, a byte for the kind of id, and the id.
#[doc(hidden)]
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    /// A key is sought in several maps. The seed differs between processes, so no client can choose ids that collide.
    hash: u64,
    bytes: SmallVec<[u8; INLINE_BYTES]>,
}

impl Key {
    pub(crate) fn schedule(exchange: ExchangeId, id: &[u8]) -> Self {
        Self::new(exchange.0, SCHEDULE, id)
    }

    pub(crate) fn deduplication(scope: u64, id: &[u8]) -> Self {
        Self::new(scope, DEDUPLICATION, id)
    }

    #[inline]
    fn new(scope: u64, kind: u8, id: &[u8]) -> Self {
        let mut bytes = SmallVec::from_slice(&scope.to_be_bytes());
        bytes.push(kind);
        bytes.insert_from_slice(bytes.len(), id);
        Self { hash: hash_of(scope, id), bytes }
    }

    /// Takes back what [`as_stored`](Self::as_stored) gave.
    pub fn from_stored(stored: &[u8]) -> Self {
        let (scope, id) = (Self::scope_of(stored).unwrap_or(0), stored.get(KIND_AT + 1..).unwrap_or(&[]));
        Self { hash: hash_of(scope, id), bytes: SmallVec::from_slice(stored) }
    }

    /// The id of the queue or exchange that a stored key belongs to.
    pub(crate) fn scope_of(stored: &[u8]) -> Option<u64> {
        stored.first_chunk().copied().map(u64::from_be_bytes)
    }

    pub(crate) fn scope(&self) -> Option<u64> {
        Self::scope_of(&self.bytes)
    }

    pub(crate) fn is_schedule_id(&self) -> bool {
        self.bytes.get(KIND_AT) == Some(&SCHEDULE)
    }

    /// The bytes that the store knows it by.
    #[inline]
    pub fn as_stored(&self) -> &[u8] {
        &self.bytes
    }

    #[inline(always)]
    pub(super) fn hash(&self) -> u64 {
        self.hash
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }
}

/// Without the hash, so that a simulated history reads the same in every process.
impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes.fmt(f)
    }
}

#[inline]
fn hash_of(scope: u64, id: &[u8]) -> u64 {
    let mut hasher = SeedableRandomState::with_seed(0, SharedSeed::global_random()).build_hasher();
    hasher.write_u64(scope);
    hasher.write(id);
    hasher.finish()
}
