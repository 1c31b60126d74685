//! Reads a manifest of format 1, which holds the whole state and the whole catalog.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::catalog::{Bitmap, Catalog, Edit, Header, Positions, StoredSeries};
use crate::disk::Handle;
use crate::format::{self, BLOCK_HEAD_BYTES};
use crate::keys::KeyTable;
use crate::table::{Kind, Run, Section, Table};
use crate::{Mark, Result, TimerKey};

#[derive(Deserialize)]
struct OldCatalog {
    mark: Mark,
    next_table: u64,
    tables: BTreeMap<u64, OldTable>,
    series: BTreeMap<u64, OldSeries>,
    key_seed: u64,
    now_ms: u64,
    scopes: Vec<u64>,
    key_tables: Vec<KeyTable>,
}

#[derive(Deserialize)]
struct OldTable {
    kind: Kind,
    bytes: u64,
    run: Run,
}

#[derive(Deserialize)]
struct OldSeries {
    live: Bitmap,
    sections: [Vec<OldSection>; 2],
}

#[derive(Deserialize)]
struct OldSection {
    table: u64,
    index_offset: u64,
    first: TimerKey,
    last: TimerKey,
    span: (u64, u64),
    span_live: u64,
    bytes: u64,
}

/// The catalog and the state, from the two blocks at `offset`.
pub(super) fn read(file: &Handle, offset: u64) -> Result<(Catalog, Vec<u8>)> {
    let mut state = format::read_block(file, 0, offset, 0)?;
    let catalog_offset = offset + state.len() as u64;
    let catalog = convert(format::read_value(file, 0, catalog_offset)?).filter(Catalog::is_consistent);
    state.drain(..BLOCK_HEAD_BYTES);
    Ok((catalog.ok_or_else(|| file.damage(catalog_offset, super::CONTRADICTION))?, state))
}

fn convert(old: OldCatalog) -> Option<Catalog> {
    let mut catalog = Catalog::default();
    let header = Header { mark: old.mark, next_table: old.next_table, key_seed: old.key_seed, now_ms: old.now_ms };
    catalog.set_header(header);
    let table = |(number, OldTable { kind, bytes, run })| (number, Table { bytes, ..Table::new(kind, run) });
    let mut tables: BTreeMap<u64, Table> = old.tables.into_iter().map(table).collect();
    for (id, series) in old.series {
        let live = Positions::from(series.live.0);
        let sections = series.sections.map(|sections| sections.into_iter().map(section).collect::<Vec<_>>());
        for section in sections.iter().flatten() {
            tables.get_mut(&section.table)?.add(section, &live);
        }
        if let Some(change) = StoredSeries::default().change_to(Some(live), sections) {
            catalog.apply(Edit::Series(id, change))?;
        }
    }
    let tables = tables.into_iter().map(|(number, table)| Edit::PutTable(number, table));
    let keys = old.scopes.into_iter().map(Edit::AddScope).chain([Edit::KeyTables(old.key_tables)]);
    tables.chain(keys).try_for_each(|edit| catalog.apply(edit))?;
    Some(catalog)
}

fn section(OldSection { table, index_offset, first, last, span, span_live, bytes }: OldSection) -> Section {
    Section { table, index_offset, first, last, span, span_live, bytes, depth: 0, tables_back: 0 }
}
