//! What has changed since the last checkpoint, so that the next one costs no more than that.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use super::cut::Cut;
use super::record::{Change, Record, StateKey};
use crate::ids::SeriesId;
use crate::routing::Destination;

/// Each takes memory while its checkpoint is written, so one is called for before there are more.
const MAX_CHANGES: usize = 32 << 10;

/// Tells the list of one checkpoint from that of the next. Nobody stays on one for longer.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ListNumber(bool);

/// The changes between two cuts.
#[derive(Clone, Default)]
pub(crate) struct ChangeSet {
    /// The new value under each key of the state, or `None` if it is gone.
    pub(crate) entries: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    /// The queues whose lanes have changed, and the exchanges whose schedules have.
    pub(crate) contents: Vec<Destination>,
    pub(crate) dropped_series: Vec<SeriesId>,
    /// The deleted queues and exchanges that may have ids.
    pub(crate) dropped_scopes: Vec<u64>,
}

#[derive(Default)]
pub(crate) struct Changes {
    open: ChangeSet,
    open_number: ListNumber,
    /// Those of the checkpoint that is being written.
    frozen: Arc<ChangeSet>,
    /// Until that has all of its queues.
    pub(crate) cut: Option<Box<Cut>>,
    /// Those of the checkpoint that has been written, and how many of its owners have been told so.
    stored: (Arc<ChangeSet>, usize),
    /// Whether the store has a checkpoint that these changes build on. If not, they are the whole broker.
    has_base: bool,
}

impl Changes {
    pub(crate) fn record(&mut self, change: &Change) {
        let (key, exists) = change.state_key();
        self.set(&key, exists.then_some(&Record::Changed(Cow::Borrowed(change))));
    }

    /// Files a record under a key of the state, or deletes the key.
    pub(crate) fn set(&mut self, key: &StateKey<'_>, record: Option<&Record<'_>>) {
        let value = record.map(|record| {
            let mut value = Vec::new();
            record.append_to(&mut value);
            value
        });
        self.open.entries.insert(key.to_bytes(), value);
    }

    pub(crate) fn delete(&mut self, key: &StateKey<'_>) {
        self.delete_encoded(key.to_bytes());
    }

    pub(crate) fn delete_encoded(&mut self, key: Vec<u8>) {
        self.open.entries.insert(key, None);
    }

    #[inline]
    pub(crate) fn open_number(&self) -> ListNumber {
        self.open_number
    }

    /// The owner keeps a flag, so that it is listed once.
    pub(crate) fn list_contents(&mut self, owner: Destination) {
        self.open.contents.push(owner);
    }

    /// Those that the next checkpoint has on its list.
    pub(crate) fn listed_contents(&self) -> Vec<Destination> {
        self.open.contents.clone()
    }

    /// The owner has been deleted, with these series.
    pub(crate) fn drop_contents(&mut self, owner: Destination, series: impl IntoIterator<Item = SeriesId>) {
        self.delete(&StateKey::Contents(owner));
        self.open.dropped_series.extend(series);
        self.drop_scope(owner);
    }

    pub(crate) fn drop_scope(&mut self, owner: Destination) {
        self.open.dropped_scopes.push(owner.number());
    }

    #[inline]
    pub(crate) fn are_many(&self) -> bool {
        self.open.entries.len() + self.open.contents.len() >= MAX_CHANGES
    }

    pub(crate) fn has_base(&self) -> bool {
        self.has_base
    }

    pub(crate) fn set_has_base(&mut self, has_base: bool) {
        self.has_base = has_base;
    }

    /// Sets the changes aside for a checkpoint.
    pub(crate) fn freeze(&mut self) -> Arc<ChangeSet> {
        self.open.contents.sort_unstable();
        self.open.contents.dedup();
        self.open_number.0 ^= true;
        self.frozen = Arc::new(mem::take(&mut self.open));
        self.frozen.clone()
    }

    /// The checkpoint is on disk. Returns what was frozen.
    pub(crate) fn checkpoint_written(&mut self) -> Arc<ChangeSet> {
        self.has_base = true;
        self.stored = (mem::take(&mut self.frozen), 0);
        self.stored.0.clone()
    }

    /// The next owner that has yet to hear that its contents are on disk.
    pub(crate) fn next_stored(&mut self) -> Option<Destination> {
        let (changes, told) = &mut self.stored;
        let owner = changes.contents.get(*told).copied();
        match owner {
            Some(_) => *told += 1,
            None if *told > 0 || !changes.entries.is_empty() => self.stored = Default::default(),
            None => {}
        }
        owner
    }

    /// The checkpoint has failed, so the next one has its changes too. Returns whose contents it had.
    pub(crate) fn thaw(&mut self) -> Vec<Destination> {
        let mut frozen = Arc::unwrap_or_clone(mem::take(&mut self.frozen));
        frozen.entries.append(&mut self.open.entries);
        self.open.entries = frozen.entries;
        self.open.dropped_series.append(&mut frozen.dropped_series);
        self.open.dropped_scopes.append(&mut frozen.dropped_scopes);
        frozen.contents
    }
}
