//! A disk and a key index in memory, for simulators. All their chance comes from one seed.

mod contents;
mod disk;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Mutex;

pub use self::disk::{FakeDisk, Flaw};
use crate::{Error, KeyIndex, KeyValue, KeyWrite, Result, lock};

type Keys = BTreeMap<Vec<u8>, KeyValue>;

/// A key index whose writes are durable at once. Keep it across a crash, as the disk is kept.
#[derive(Default)]
pub struct MemoryKeys {
    keys: Mutex<Keys>,
    disk: Option<FakeDisk>,
}

impl MemoryKeys {
    /// An index whose writes count as operations of `disk`, and so fail when those do.
    pub fn on(disk: &FakeDisk) -> Self {
        Self { keys: Mutex::default(), disk: Some(disk.clone()) }
    }
}

impl KeyIndex for MemoryKeys {
    fn get(&self, key: &[u8]) -> Result<Option<KeyValue>> {
        Ok(lock(&self.keys).get(key).cloned())
    }

    fn apply(&self, writes: &[KeyWrite]) -> Result<()> {
        let admitted = self.disk.iter().try_for_each(FakeDisk::admit_write);
        admitted.map_err(|cause| Error::Io { action: "use the key index", path: "keys".into(), cause })?;
        let mut keys = lock(&self.keys);
        for KeyWrite { key, value, expires_ms } in writes.iter().cloned() {
            match value {
                Some(value) => keys.insert(key, (value, expires_ms)),
                None => keys.remove(&key),
            };
        }
        Ok(())
    }

    fn scan(&self, after: &[u8], limit: usize) -> Result<Vec<KeyWrite>> {
        let keys = lock(&self.keys);
        let found = keys.range::<[u8], _>((Bound::Excluded(after), Bound::Unbounded)).take(limit);
        Ok(found
            .map(|(key, (value, ms))| KeyWrite { key: key.clone(), value: Some(value.clone()), expires_ms: *ms })
            .collect())
    }

    fn clear(&self) -> Result<()> {
        lock(&self.keys).clear();
        Ok(())
    }

    fn disk_bytes(&self) -> u64 {
        0
    }
}
