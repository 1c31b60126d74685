//! The key index: ids that must be looked up, too many to keep in memory.

mod fjall;
mod sweep;

pub use self::fjall::FjallKeys;
pub(crate) use self::sweep::{Census, Sweep};
use crate::{KeyValue, KeyWrite, Result};

/// A durable, sorted map from keys to a value and an expiry time.
pub trait KeyIndex: Send + Sync {
    /// A key's value and expiry time.
    fn get(&self, key: &[u8]) -> Result<Option<KeyValue>>;
    /// Applies writes, whose keys strictly ascend, and makes them durable.
    fn apply(&self, writes: &[KeyWrite]) -> Result<()>;
    /// The first `limit` keys above `after`, in order.
    fn scan(&self, after: &[u8], limit: usize) -> Result<Vec<KeyWrite>>;
    /// Deletes every key, without needing any disk space.
    fn clear(&self) -> Result<()>;
    /// Recovers from a fault in the background. It is called now and then, and is quick otherwise.
    fn tend(&self) -> Result<()> {
        Ok(())
    }
    /// Reports damage if the index, which should hold keys, is gone. It does not open the index.
    fn check_present(&self) -> Result<()> {
        Ok(())
    }
    /// How much disk the index takes, if that is known without opening it.
    fn disk_bytes(&self) -> u64;
}

/// Sorts writes by key, and keeps the last of each.
pub(crate) fn latest_by_key(mut writes: Vec<KeyWrite>) -> Vec<KeyWrite> {
    writes.reverse();
    writes.sort_by(|a, b| a.key.cmp(&b.key));
    writes.dedup_by(|a, b| a.key == b.key);
    writes
}
