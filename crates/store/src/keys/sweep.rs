//! Deleting keys that have expired or lost their scope, in passes that are worth their cost.

use serde::{Deserialize, Serialize};

use crate::{KeyIndex, KeyWrite, Result};

/// What the manifest knows of the key index: which keys are garbage, and roughly how many.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Census {
    now_ms: u64,
    /// Ascending.
    scopes: Vec<u64>,
    /// How many checkpoints have dropped a scope, and how many had when the last pass began.
    drops: u64,
    drops_swept: u64,
    /// The keys that the last pass kept.
    kept: u64,
    /// The deletes since.
    deleted: u64,
    /// Those, and all written since.
    tally: Tally,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Tally {
    keys: u64,
    /// Of those that ever expire: how many, the sum of their times, the earliest and the latest.
    mortal: u64,
    sum_ms: u128,
    earliest_ms: Option<u64>,
    latest_ms: u64,
}

impl Tally {
    fn add(&mut self, write: &KeyWrite) {
        self.keys = self.keys.saturating_add(write.value.is_some().into());
        if write.value.is_some() && write.expires_ms < u64::MAX {
            self.mortal = self.mortal.saturating_add(1);
            self.sum_ms = self.sum_ms.saturating_add(write.expires_ms.into());
            self.latest_ms = self.latest_ms.max(write.expires_ms);
            self.earliest_ms = Some(self.earliest_ms.map_or(write.expires_ms, |ms| ms.min(write.expires_ms)));
        }
    }
}

impl Census {
    pub(crate) fn after(&self, writes: &[KeyWrite], mut scopes: Vec<u64>, now_ms: u64) -> Self {
        scopes.sort_unstable();
        let mut next = Self { now_ms, scopes, ..*self };
        writes.iter().for_each(|write| next.tally.add(write));
        next.deleted = next.deleted.saturating_add(writes.iter().filter(|write| write.value.is_none()).count() as u64);
        let dropped = self.scopes.iter().any(|scope| next.scopes.binary_search(scope).is_err());
        if next.tally.keys > 0
            && (dropped || writes.iter().any(|write| write.value.is_some() && !next.has_scope(write)))
        {
            next.drops = next.drops.wrapping_add(1);
        }
        next
    }

    /// Whether the index may hold keys.
    pub(crate) fn has_keys(&self) -> bool {
        self.tally.keys > 0
    }

    /// The census after deleting every key, if there are some and all are known to be garbage.
    pub(crate) fn without_all(&self) -> Option<Self> {
        let all_expired = self.tally.mortal == self.tally.keys && self.tally.latest_ms < self.now_ms;
        let emptied = || Self { now_ms: self.now_ms, scopes: self.scopes.clone(), ..Self::default() };
        (self.has_keys() && (all_expired || self.scopes.is_empty())).then(emptied)
    }

    /// A pass reads every key, so it waits until about half are gone, or their number has doubled.
    pub(crate) fn is_due(&self) -> bool {
        let Tally { keys, mortal, sum_ms, earliest_ms, .. } = self.tally;
        let half_expired = u128::from(self.now_ms) * u128::from(mortal) > sum_ms && mortal >= keys / 8;
        let any_expired = earliest_ms.is_some_and(|ms| ms < self.now_ms);
        self.drops != self.drops_swept
            || keys > 0 && self.deleted > keys / 2
            || any_expired && (half_expired || keys / 2 >= self.kept)
    }

    fn has_scope(&self, write: &KeyWrite) -> bool {
        write.key.first_chunk().is_some_and(|&scope| self.scopes.binary_search(&u64::from_be_bytes(scope)).is_ok())
    }
}

/// One pass over the index.
pub(crate) struct Sweep {
    after: Vec<u8>,
    drops: u64,
    tally: Tally,
}

impl Sweep {
    pub(crate) fn new(census: &Census) -> Self {
        Self { after: Vec::new(), drops: census.drops, tally: Tally::default() }
    }

    /// Counts the keys that a checkpoint has written behind the pass.
    pub(crate) fn note(&mut self, writes: &[KeyWrite]) {
        writes.iter().take_while(|write| write.key <= self.after).for_each(|write| self.tally.add(write));
    }

    /// Sweeps the next `limit` keys. At the end of the pass, returns the new census.
    pub(crate) fn step(&mut self, index: &dyn KeyIndex, census: &Census, limit: usize) -> Result<Option<Census>> {
        let mut keys = index.scan(&self.after, limit)?;
        let Some(last) = keys.last() else {
            return Ok(Some(Census {
                drops_swept: self.drops,
                kept: self.tally.keys,
                deleted: 0,
                tally: self.tally,
                ..census.clone()
            }));
        };
        self.after.clone_from(&last.key);
        keys.retain_mut(|write| {
            if write.expires_ms < census.now_ms || !census.has_scope(write) {
                write.value = None;
            }
            self.tally.add(write);
            write.value.is_none()
        });
        if !keys.is_empty() {
            index.apply(&keys)?;
        }
        Ok(None)
    }
}
