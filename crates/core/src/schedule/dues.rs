//! How many scheduled messages fall due when, in bounded memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

const MINUTE_MS: u64 = 60_000;
const MAX_BUCKETS: usize = 16_384;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Dues {
    /// A bucket is a minute, doubled this many times.
    doublings: u8,
    buckets: BTreeMap<u64, u64>,
}

impl Dues {
    fn bucket_ms(&self) -> u64 {
        MINUTE_MS << self.doublings
    }

    pub(super) fn add(&mut self, due: Timestamp) {
        *self.buckets.entry(due.0 / self.bucket_ms()).or_default() += 1;
        while self.buckets.len() > MAX_BUCKETS {
            self.doublings += 1;
            for (bucket, count) in std::mem::take(&mut self.buckets) {
                *self.buckets.entry(bucket / 2).or_default() += count;
            }
        }
    }

    pub(super) fn remove(&mut self, due: Timestamp) {
        match self.buckets.entry(due.0 / self.bucket_ms()) {
            Entry::Occupied(bucket) if *bucket.get() == 1 => _ = bucket.remove(),
            Entry::Occupied(bucket) => *bucket.into_mut() -= 1,
            Entry::Vacant(_) => {}
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Timestamp, u64)> {
        self.buckets.iter().map(|(bucket, count)| (Timestamp(bucket * self.bucket_ms()), *count))
    }
}
