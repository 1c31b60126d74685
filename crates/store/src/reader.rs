//! Reading what checkpoints have stored, from any thread.

use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use crate::catalog::{Catalog, Edit, Header};
use crate::table::{Entry, Files, Kind, Merge};
use crate::{Item, KeyValue, Result, Timer, TimerKey};

/// Reads items, timers and keys as of the last checkpoint. Items and timers that were garbage then are left out.
#[derive(Clone)]
pub struct Reader {
    pub(crate) files: Arc<Files>,
    /// A read holds this throughout, so its files are not deleted under it.
    catalog: Arc<RwLock<Catalog>>,
}

impl Reader {
    pub(crate) fn new(files: Files, catalog: Catalog) -> Self {
        Self { files: Arc::new(files), catalog: Arc::new(RwLock::new(catalog)) }
    }

    pub(crate) fn catalog(&self) -> RwLockReadGuard<'_, Catalog> {
        self.catalog.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Once this returns, no read uses a table that the edits remove.
    pub(crate) fn apply(&self, header: Header, edits: Vec<Edit>) {
        let mut catalog = self.catalog.write().unwrap_or_else(PoisonError::into_inner);
        catalog.set_header(header);
        for edit in edits {
            catalog.apply(edit).expect("the edits were drafted from this catalog");
        }
    }

    /// Takes the catalog of other files, which may have the same names.
    pub(crate) fn replace(&self, catalog: Catalog) {
        let mut held = self.catalog.write().unwrap_or_else(PoisonError::into_inner);
        self.files.forget_all();
        *held = catalog;
    }

    /// The stored items within the ascending `ranges`, in order: about `max_bytes` of them, and at least one if there
    /// is any. A result ends before damage, which the next call then reports.
    pub fn items(&self, series: u64, ranges: &[Range<u64>], max_bytes: usize) -> Result<Vec<Item>> {
        let catalog = self.catalog();
        let (Some(stored), Some(low), Some(high)) = (catalog.series().get(&series), ranges.first(), ranges.last())
        else {
            return Ok(Vec::new());
        };
        let sections = stored.sections(Kind::Items).iter();
        let sections =
            sections.filter(|section| section.last.position >= low.start && section.first.position < high.end);
        let mut merge = Merge::new(&self.files, Kind::Items, series, &stored.live, sections);
        let (mut items, mut bytes) = (Vec::new(), 0);
        let outcome = ranges.iter().filter(|range| !range.is_empty()).try_for_each(|range| {
            merge.seek(TimerKey::of_item(range.start));
            while bytes < max_bytes.max(1) && merge.peek(TimerKey::of_item(range.end - 1))?.is_some() {
                let Some(entry) = merge.take()? else { continue };
                bytes += entry.weight();
                let Entry { key, time_ms, payload, .. } = entry;
                items.push(Item { position: key.position, enqueued_ms: time_ms, payload: payload.unwrap_or_default() });
            }
            Ok(())
        });
        match outcome {
            Err(error) if items.is_empty() => Err(error),
            _ => Ok(items),
        }
    }

    /// About `max_bytes` of the stored timers from `from` on, in order, and the key of the first one not returned.
    /// With `max_bytes` 0, that key is all.
    pub fn timers(&self, series: u64, from: TimerKey, max_bytes: usize) -> Result<(Vec<Timer>, Option<TimerKey>)> {
        let catalog = self.catalog();
        let Some(stored) = catalog.series().get(&series) else { return Ok((Vec::new(), None)) };
        let sections = stored.sections(Kind::Timers).iter().filter(|section| section.last >= from);
        let mut merge = Merge::new(&self.files, Kind::Timers, series, &stored.live, sections);
        merge.seek(from);
        let (mut timers, mut bytes) = (Vec::<Timer>::new(), 0);
        let mut read = || {
            while let Some(key) = merge.peek(TimerKey::MAX)? {
                if bytes >= max_bytes && stored.live.contains(key.position) {
                    return Ok(Some(key));
                }
                let Some(entry) = merge.take()? else { continue };
                bytes += entry.weight();
                timers.push(Timer { key, payload: entry.payload });
            }
            Ok(None)
        };
        match read() {
            Ok(next) => Ok((timers, next)),
            // The last timer is held back, so that there is a key to go on from, and that call reports the error.
            Err(_) if timers.len() > 1 => {
                let next = timers.pop().map(|timer| timer.key);
                Ok((timers, next))
            }
            Err(error) => Err(error),
        }
    }

    /// Each key's value and expiry time. A key that is garbage may still be found.
    pub fn keys(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<KeyValue>>> {
        self.find_keys(&Vec::from_iter(keys.iter().map(Vec::as_slice)))
    }

    /// The same for keys that lie anywhere.
    #[doc(hidden)]
    pub fn find_keys(&self, keys: &[&[u8]]) -> Result<Vec<Option<KeyValue>>> {
        self.catalog().keys().get(&self.files, keys)
    }
}
