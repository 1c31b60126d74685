//! Sections: the parts of tables that the catalog lists for a series.

use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use super::{Kind, MAX_BYTES};
use crate::TimerKey;
use crate::catalog::Positions;

/// Blocks of one series in one table, and the index block that lists them. Or a *list*: one block that lists other
/// sections of items, which then take no memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Section {
    pub(crate) table: u64,
    /// Of the index, or of the list.
    pub(crate) index_offset: u64,
    /// Entries below this are spent, or have been copied to another table.
    pub(crate) first: TimerKey,
    pub(crate) last: TimerKey,
    /// The lowest and the highest position.
    pub(crate) span: (u64, u64),
    /// How many positions of the span were live when the section was written. A list has 0.
    pub(crate) span_live: u64,
    /// Its size, with the payloads that it shares counted in full. That of a list is without its members.
    pub(crate) bytes: u64,
    /// For a list, one more than that of its deepest member. Otherwise 0.
    pub(crate) depth: u32,
    /// How far below its own table's number a list reaches. The maximum means any distance.
    pub(crate) tables_back: u32,
}

impl Section {
    /// One that begins with `key`.
    pub(super) fn at(table: u64, key: TimerKey) -> Self {
        let span = (key.position, key.position);
        Self { table, index_offset: 0, first: key, last: key, span, span_live: 0, bytes: 0, depth: 0, tables_back: 0 }
    }

    /// The list that has `members` in the block at `index_offset` of a table that is newer than theirs, or the same.
    pub(super) fn list_of(members: &[Self], table: u64, index_offset: u64, bytes: u64) -> Self {
        let mut list =
            Self { index_offset, bytes, last: TimerKey::MIN, span: (u64::MAX, 0), ..Self::at(table, TimerKey::MAX) };
        for member in members {
            list.first = list.first.min(member.first);
            list.last = list.last.max(member.last);
            list.span = (list.span.0.min(member.span.0), list.span.1.max(member.span.1));
            list.depth = list.depth.max(member.depth.saturating_add(1));
            let back = table.saturating_sub(*member.tables().start());
            list.tables_back = list.tables_back.max(back.try_into().unwrap_or(u32::MAX));
        }
        list
    }

    pub(crate) fn is_list(&self) -> bool {
        self.depth > 0
    }

    /// The numbers between which its table and those of all its members are.
    pub(crate) fn tables(&self) -> RangeInclusive<u64> {
        let back = if self.tables_back == u32::MAX { u64::MAX } else { self.tables_back.into() };
        self.table.saturating_sub(back)..=self.table
    }

    /// The positions between which its items lie.
    pub(crate) fn positions(&self) -> Range<u64> {
        self.first.position..self.last.position.saturating_add(1)
    }

    pub(crate) fn count_live(&self, live: &Positions) -> u64 {
        live.count(self.span.0..=self.span.1)
    }

    /// About how many of its bytes are still wanted, without reading it. Zero means none for certain.
    pub(crate) fn live_bytes(&self, live: &Positions) -> u64 {
        if self.is_list() {
            return self.bytes;
        }
        let live = self.count_live(live).min(self.span_live);
        (u128::from(self.bytes) * u128::from(live)).div_ceil(u128::from(self.span_live.max(1))) as u64
    }

    /// Forgets the entries below `key`, or all with `None`. Returns whether any may remain.
    pub(crate) fn keep_from(&mut self, key: Option<TimerKey>) -> bool {
        key.is_some_and(|key| {
            self.first = self.first.max(key);
            self.first <= self.last
        })
    }

    /// Whether one from a file can be worked with.
    pub(crate) fn is_plausible(&self, kind: Kind) -> bool {
        self.bytes <= MAX_BYTES && (kind == Kind::Items || !self.is_list())
    }
}
