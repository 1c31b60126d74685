//! The catalog: where each series' entries are. It is in memory, and changes only by edits, which the manifest stores.

mod positions;
mod series;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub(crate) use self::positions::{Bitmap, Positions};
pub(crate) use self::series::{SeriesChange, StoredSeries};
use crate::Mark;
use crate::format::Name;
use crate::keys::{KeyIndex, KeyTable};
use crate::table::{Kind, MAX_BYTES, Section, Table};

/// What every checkpoint changes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Header {
    /// Where replay begins.
    pub(crate) mark: Mark,
    pub(crate) next_table: u64,
    pub(crate) key_seed: u64,
    pub(crate) now_ms: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Edit {
    /// A series that is left without sections is gone.
    Series(u64, SeriesChange),
    PutTable(u64, Table),
    RemoveTable(u64),
    AddScope(u64),
    RemoveScope(u64),
    /// All of them, the oldest first.
    KeyTables(Vec<KeyTable>),
}

pub(crate) struct Catalog {
    mark: Mark,
    next_table: u64,
    tables: BTreeMap<u64, Table>,
    series: BTreeMap<u64, StoredSeries>,
    keys: KeyIndex,
    table_bytes: u64,
    /// By [`Kind`], how many sections are in memory.
    section_counts: [u64; 2],
}

impl Default for Catalog {
    fn default() -> Self {
        Self {
            mark: Mark::START,
            next_table: 1,
            tables: BTreeMap::new(),
            series: BTreeMap::new(),
            keys: KeyIndex::default(),
            table_bytes: 0,
            section_counts: [0; 2],
        }
    }
}

impl Catalog {
    pub(crate) fn header(&self) -> Header {
        Header { mark: self.mark, next_table: self.next_table, key_seed: self.keys.seed, now_ms: self.keys.now_ms }
    }

    pub(crate) fn tables(&self) -> &BTreeMap<u64, Table> {
        &self.tables
    }

    pub(crate) fn series(&self) -> &BTreeMap<u64, StoredSeries> {
        &self.series
    }

    pub(crate) fn keys(&self) -> &KeyIndex {
        &self.keys
    }

    pub(crate) fn table_bytes(&self) -> u64 {
        self.table_bytes
    }

    /// How many sections of this kind are in memory, beyond one for each series.
    pub(crate) fn extra_sections(&self, kind: Kind) -> u64 {
        self.section_counts[kind as usize].saturating_sub(self.series.len() as u64)
    }

    /// Every table's file.
    pub(crate) fn files(&self) -> BTreeSet<Name> {
        let keys = self.keys.tables.iter().map(KeyTable::name);
        self.tables.iter().map(|(number, table)| table.kind.file(*number)).chain(keys).collect()
    }

    /// The files that `edit` makes needless.
    pub(crate) fn files_dropped_by(&self, edit: &Edit) -> Vec<Name> {
        match edit {
            Edit::RemoveTable(number) => Vec::from_iter(self.tables.get(number).map(|table| table.kind.file(*number))),
            Edit::KeyTables(tables) => {
                let kept: BTreeSet<Name> = tables.iter().map(KeyTable::name).collect();
                self.keys.tables.iter().map(KeyTable::name).filter(|name| !kept.contains(name)).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(crate) fn set_header(&mut self, header: Header) {
        self.mark = header.mark;
        self.next_table = header.next_table;
        self.keys.seed = header.key_seed;
        self.keys.now_ms = header.now_ms;
    }

    /// Returns `None` if the edit was not made for this catalog.
    pub(crate) fn apply(&mut self, edit: Edit) -> Option<()> {
        match edit {
            Edit::Series(id, change) => {
                let stored = self.series.entry(id).or_default();
                let before = Kind::ALL.map(|kind| stored.sections(kind).len() as u64);
                stored.apply(change)?;
                for kind in Kind::ALL {
                    self.section_counts[kind as usize] += stored.sections(kind).len() as u64;
                    self.section_counts[kind as usize] -= before[kind as usize];
                }
                if stored.is_empty() {
                    self.series.remove(&id);
                }
            }
            Edit::PutTable(number, table) => {
                self.table_bytes = self.table_bytes.checked_add(table.bytes)?;
                self.table_bytes -= self.tables.insert(number, table).map_or(0, |old| old.bytes);
            }
            Edit::RemoveTable(number) => self.table_bytes -= self.tables.remove(&number)?.bytes,
            Edit::AddScope(scope) => _ = self.keys.scopes.insert(scope),
            Edit::RemoveScope(scope) => _ = self.keys.scopes.remove(&scope),
            Edit::KeyTables(tables) => self.keys.tables = tables,
        }
        Some(())
    }

    /// The edits that make this catalog from an empty one.
    pub(crate) fn as_edits(&self) -> impl Iterator<Item = Edit> {
        let tables = self.tables.iter().map(|(&number, &table)| Edit::PutTable(number, table));
        let series = self.series.iter().map(|(&id, stored)| Edit::Series(id, stored.as_change()));
        let scopes = self.keys.scopes.iter().copied().map(Edit::AddScope);
        tables.chain(series).chain(scopes).chain([Edit::KeyTables(self.keys.tables.clone())])
    }

    /// Whether a catalog from a file can be worked with.
    pub(crate) fn is_consistent(&self) -> bool {
        let is_listed = |kind, section: &Section| {
            section.is_plausible(kind) && self.tables.get(&section.table).is_some_and(|table| table.kind == kind)
        };
        let is_sound = |stored: &StoredSeries| {
            Kind::ALL.into_iter().all(|kind| stored.sections(kind).iter().all(|section| is_listed(kind, section)))
        };
        self.mark.is_plausible()
            && self.next_table < u64::MAX / 2
            && self.tables.iter().all(|(&number, table)| number < self.next_table && table.is_plausible())
            && self.keys.tables.iter().all(|table| table.number < self.next_table && table.bytes <= MAX_BYTES)
            && self.files().iter().map(|name| name.number()).collect::<BTreeSet<_>>().len()
                == self.tables.len() + self.keys.tables.len()
            && self.series.values().all(is_sound)
    }
}
