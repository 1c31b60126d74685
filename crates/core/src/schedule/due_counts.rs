//! How many scheduled messages fall due when, in bounded memory. The nearest are counted by the minute.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

const MINUTE_MS: u64 = 60_000;
const MAX_BUCKETS: usize = 16_384;
/// When there are too many, so many of the first stay as they are, and the others are merged into half as many.
const NEAR_BUCKETS: usize = MAX_BUCKETS / 2;
/// Every time zone's midnight falls between two buckets of this width.
const QUARTER_HOUR: u64 = 15;
/// In place of [`Stored::doublings`]: each key is a first minute, followed by this many bits of width.
const OWN_WIDTHS: u8 = u8::MAX;
const WIDTH_BITS: u32 = 24;

#[derive(Clone, Copy, Debug)]
struct Bucket {
    first_minute: u64,
    minutes: u32,
    count: u64,
}

/// In order of time. They do not overlap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(super) struct DueCounts(VecDeque<Bucket>);

#[derive(Serialize, Deserialize)]
struct Stored {
    /// In format 1 every bucket is a minute, doubled this many times.
    doublings: u8,
    buckets: Vec<(u64, u64)>,
}

impl Bucket {
    fn holds(&self, minute: u64) -> bool {
        minute.checked_sub(self.first_minute).is_some_and(|offset| offset < self.minutes.into())
    }
}

impl DueCounts {
    /// The place of the minute's bucket, or else where that belongs.
    #[inline]
    fn find(&self, minute: u64) -> Result<usize, usize> {
        // In a busy schedule every minute has a bucket.
        let guess = self.0.front().map_or(0, |first| minute.wrapping_sub(first.first_minute) as usize);
        if self.0.get(guess).is_some_and(|bucket| bucket.holds(minute)) {
            return Ok(guess);
        }
        let after = self.0.partition_point(|bucket| bucket.first_minute <= minute);
        after.checked_sub(1).filter(|place| self.0[*place].holds(minute)).ok_or(after)
    }

    pub(super) fn add(&mut self, due: Timestamp) {
        let minute = due.0 / MINUTE_MS;
        match self.find(minute) {
            Ok(place) => self.0[place].count += 1,
            Err(place) => self.0.insert(place, Bucket { first_minute: minute, minutes: 1, count: 1 }),
        }
        if self.0.len() > MAX_BUCKETS {
            self.merge_far();
        }
    }

    pub(super) fn remove(&mut self, due: Timestamp) {
        match self.find(due.0 / MINUTE_MS) {
            Ok(place) if self.0[place].count <= 1 => _ = self.0.remove(place),
            Ok(place) => self.0[place].count -= 1,
            Err(_) => {}
        }
    }

    #[cold]
    fn merge_far(&mut self) {
        let (mut far, mut width) = (Vec::from(self.0.split_off(NEAR_BUCKETS)), QUARTER_HOUR);
        while far.len() > NEAR_BUCKETS / 2 {
            far.dedup_by(|next, merged| {
                let is_same = next.first_minute / width == merged.first_minute / width;
                if is_same {
                    merged.minutes = (next.first_minute - merged.first_minute) as u32 + next.minutes;
                    merged.count += next.count;
                }
                is_same
            });
            width *= 2;
        }
        self.0.extend(far);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Range<Timestamp>, u64)> {
        let time = |minute: u64| Timestamp(minute.saturating_mul(MINUTE_MS));
        self.0.iter().map(move |&Bucket { first_minute, minutes, count }| {
            (time(first_minute)..time(first_minute + u64::from(minutes)), count)
        })
    }
}

impl From<DueCounts> for Stored {
    fn from(due_counts: DueCounts) -> Self {
        let pack = |bucket: Bucket| (bucket.first_minute << WIDTH_BITS | u64::from(bucket.minutes), bucket.count);
        Self { doublings: OWN_WIDTHS, buckets: due_counts.0.into_iter().map(pack).collect() }
    }
}

impl From<Stored> for DueCounts {
    fn from(Stored { doublings, buckets }: Stored) -> Self {
        let unpack = |(key, count): (u64, u64)| match doublings {
            ..32 => Bucket { first_minute: key << doublings, minutes: 1 << doublings, count },
            _ => Bucket { first_minute: key >> WIDTH_BITS, minutes: key as u32 % (1 << WIDTH_BITS), count },
        };
        Self(buckets.into_iter().map(unpack).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::storage::record::encode;

    const START: u64 = 30_000_000;

    fn at(minute: u64) -> Timestamp {
        Timestamp((START + minute) * MINUTE_MS)
    }

    #[test]
    fn the_nearest_minutes_stay_exact_and_every_message_is_found_again() {
        for (count, span) in [(20_000, 43_200), (200_000, 200_000), (100_000, 5_260_000)] {
            let (mut due_counts, mut minutes) =
                (DueCounts::default(), Vec::from_iter((0..count).map(|n| n * span / count)));
            if count != span {
                fastrand::Rng::with_seed(count).shuffle(&mut minutes);
            }
            minutes.iter().for_each(|minute| due_counts.add(at(*minute)));
            let near = (0..5000).map(|n| n * span / count).map(|minute| (at(minute)..at(minute + 1), 1));
            assert!(due_counts.0.len() <= MAX_BUCKETS && due_counts.iter().take(5000).eq(near));
            let mut stored = Vec::new();
            encode(&due_counts, &mut stored);
            let mut read: DueCounts = postcard::from_bytes(&stored).unwrap();
            assert!(read.iter().eq(due_counts.iter()));
            minutes.iter().for_each(|minute| read.remove(at(*minute)));
            assert_eq!(read.iter().count(), 0);
        }
    }

    #[test]
    fn the_buckets_of_format_1_keep_their_width() {
        let mut stored = Vec::new();
        encode(&(2u8, BTreeMap::from([(START / 4, 7u64)])), &mut stored);
        assert!(postcard::from_bytes::<DueCounts>(&stored).unwrap().iter().eq([(at(0)..at(4), 7)]));
    }
}
