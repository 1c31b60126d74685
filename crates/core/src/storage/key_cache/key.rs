//! What an id is filed under in the key index.

use indexmap::IndexMap;
use smallvec::SmallVec;

use crate::ids::ExchangeId;

/// A key whose id is a UUID in text needs no allocation.
const INLINE_BYTES: usize = 48;
/// The kinds of id.
const SCHEDULE: u8 = b's';
const DEDUPLICATION: u8 = b'd';

/// Its entries lie side by side, so that adding, copying and freeing them seldom misses the processor's cache.
pub(super) type KeyMap<T> = IndexMap<Key, T, foldhash::fast::RandomState>;

/// The id of the queue or exchange, a byte for the kind of id, and the id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(SmallVec<[u8; INLINE_BYTES]>);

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
        Self(bytes)
    }

    pub(crate) fn from_stored(stored: &[u8]) -> Self {
        Self(SmallVec::from_slice(stored))
    }

    /// The id of the queue or exchange that a stored key belongs to.
    pub(crate) fn scope_of(stored: &[u8]) -> Option<u64> {
        stored.first_chunk().copied().map(u64::from_be_bytes)
    }

    pub(crate) fn scope(&self) -> Option<u64> {
        Self::scope_of(&self.0)
    }

    pub(crate) fn is_schedule_id(&self) -> bool {
        self.0.get(size_of::<u64>()) == Some(&SCHEDULE)
    }

    pub(super) fn as_stored(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}
