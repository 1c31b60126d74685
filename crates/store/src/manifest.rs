//! The manifest: the last checkpoint's state, and the catalog of where each series' entries are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::disk::{Access, Directory, Handle, PAGE};
use crate::format::{self, BLOCK_HEAD_BYTES, Name, PREAMBLE_BYTES};
use crate::keys::{KeyIndex, KeyTable};
use crate::reserve::{Claim, Reserve};
use crate::table::{Kind, Section, Table, Written};
use crate::{Error, Mark, Result};

/// What a series has in tables.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct StoredSeries {
    #[serde(with = "positions")]
    pub(crate) live: Arc<RoaringTreemap>,
    /// By [`Kind`].
    pub(crate) sections: [Vec<Section>; 2],
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Catalog {
    /// Where replay begins.
    pub(crate) mark: Mark,
    pub(crate) next_table: u64,
    pub(crate) tables: BTreeMap<u64, Table>,
    pub(crate) series: BTreeMap<u64, StoredSeries>,
    pub(crate) keys: KeyIndex,
}

impl Default for Catalog {
    fn default() -> Self {
        let (tables, series, keys) = Default::default();
        Self { mark: Mark::START, next_table: 1, tables, series, keys }
    }
}

impl Catalog {
    /// The sections of one kind, each with its series' id and stored.
    pub(crate) fn sections(&self, kind: Kind) -> impl Iterator<Item = (u64, &StoredSeries, &Section)> {
        self.series
            .iter()
            .flat_map(move |(&id, stored)| stored.sections[kind as usize].iter().map(move |s| (id, stored, s)))
    }

    /// Every table's file.
    pub(crate) fn files(&self) -> BTreeSet<Name> {
        let keys = self.keys.tables.iter().map(KeyTable::name);
        self.tables.iter().map(|(number, table)| table.kind.file(*number)).chain(keys).collect()
    }

    /// Lists a new table, whose series are listed already.
    pub(crate) fn add(&mut self, written: Option<Written>) {
        let Some(Written { number, table, sections }) = written else { return };
        self.tables.insert(number, table);
        for (series, section) in sections {
            self.series.entry(series).or_default().sections[table.kind as usize].push(section);
        }
    }

    /// Forgets series without sections, and tables without them.
    pub(crate) fn prune(&mut self) {
        self.series.retain(|_, stored| stored.sections.iter().any(|sections| !sections.is_empty()));
        let sections = self.series.values().flat_map(|stored| stored.sections.iter().flatten());
        let used: BTreeSet<u64> = sections.map(|section| section.table).collect();
        self.tables.retain(|number, _| used.contains(number));
    }

    fn is_consistent(&self) -> bool {
        let listed = |kind, section: &Section| self.tables.get(&section.table).is_some_and(|table| table.kind == kind);
        self.mark.is_plausible()
            && self.next_table < u64::MAX / 2
            && self.tables.iter().all(|(&number, table)| number < self.next_table && table.bytes < 1 << 48)
            && self.keys.tables.iter().all(|table| table.number < self.next_table && table.bytes < 1 << 48)
            && self.files().iter().map(|name| name.number()).collect::<BTreeSet<_>>().len()
                == self.tables.len() + self.keys.tables.len()
            && Kind::ALL.into_iter().all(|kind| self.sections(kind).all(|(.., s)| listed(kind, s) && s.bytes < 1 << 48))
    }
}

/// The catalog, and the caller's state if there has been a checkpoint.
pub(crate) type Manifest = (Catalog, Option<State>);

/// The caller's state.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// In one piece, as format 1 kept it.
    pub(crate) whole: Option<Vec<u8>>,
    pub(crate) entries: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl State {
    pub(crate) fn joined(&self) -> Vec<u8> {
        self.whole.iter().chain(self.entries.values()).flatten().copied().collect()
    }
}

pub(crate) fn read(directory: &Directory, names: &[Name]) -> Result<Manifest> {
    if !names.contains(&Name::Manifest) {
        // Until the first checkpoint is done, the journal begins with its first file.
        let has_data = names
            .iter()
            .any(|name| matches!(name, Name::Journal(_) | Name::Segment(_) | Name::Timers(_) | Name::Keys(_)));
        if has_data && !names.contains(&Name::Journal(Mark::START.file)) {
            return Err(Error::damage(directory.path_of(Name::Manifest), 0, "the file is missing"));
        }
        return Ok((Catalog::default(), None));
    }
    read_half(&directory.open(Name::Manifest, Access::Read)?, 0)
}

/// Reads the file's second half, which repeats the first for salvage.
pub(crate) fn read_spare(directory: &Directory) -> Result<Manifest> {
    let file = directory.open(Name::Manifest, Access::Read)?;
    read_half(&file, file.opened_bytes() / 2)
}

fn read_half(file: &Handle, start: u64) -> Result<Manifest> {
    let version = format::check_preamble(file, start)?;
    let mut state = format::read_block(file, 0, start + PREAMBLE_BYTES, 0)?;
    let catalog_offset = start + PREAMBLE_BYTES + state.len() as u64;
    let catalog: Catalog = format::read_value(file, 0, catalog_offset)?;
    if !catalog.is_consistent() {
        return Err(file.damage(catalog_offset, "the catalog contradicts itself"));
    }
    state.drain(..BLOCK_HEAD_BYTES);
    let state = match version {
        1 => State { whole: Some(state), entries: BTreeMap::new() },
        _ => postcard::from_bytes(&state).map_err(|_| file.damage(start + PREAMBLE_BYTES, "the block is malformed"))?,
    };
    Ok((catalog, Some(state)))
}

/// Puts a new manifest in place. It is durable after the directory's next sync.
pub(crate) fn write(directory: &Directory, reserve: &Reserve, catalog: &Catalog, state: &State) -> Result<()> {
    let state = &format::encode(state);
    let mut catalog = format::encode(catalog);
    // Without a manifest no table can be read, so there are two copies, which share no sector.
    let before_catalog = PREAMBLE_BYTES as usize + 2 * BLOCK_HEAD_BYTES + state.len();
    let half_bytes = (before_catalog + catalog.len()).next_multiple_of(PAGE as usize);
    catalog.resize(half_bytes - before_catalog, 0);
    let mut bytes = Vec::with_capacity(2 * half_bytes);
    for _ in 0..2 {
        bytes.extend(format::preamble());
        format::push_block(&mut bytes, 0, state);
        format::push_block(&mut bytes, 0, &catalog);
    }
    reserve.spend(Claim::Manifest, || {
        directory.remove(Name::NewManifest)?;
        let file = directory.open(Name::NewManifest, Access::Write)?;
        file.write(0, &bytes)?;
        file.sync()?;
        // The names of new tables must be durable before a manifest that lists them can be.
        directory.sync()?;
        directory.rename(Name::NewManifest, Name::Manifest)
    })
}

/// A set of positions in Roaring's portable format.
mod positions {
    use std::sync::Arc;

    use roaring::RoaringTreemap;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub(super) fn serialize<S: Serializer>(set: &Arc<RoaringTreemap>, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(set.serialized_size());
        set.serialize_into(&mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_bytes(&bytes)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<RoaringTreemap>, D::Error> {
        RoaringTreemap::deserialize_from(<&[u8]>::deserialize(deserializer)?).map(Arc::new).map_err(de::Error::custom)
    }
}
