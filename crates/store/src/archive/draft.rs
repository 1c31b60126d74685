//! A change to the catalog while its tables are being written. It touches only the series and tables that change.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::{Catalog, Edit, Header, Positions, StoredSeries};
use crate::format::Name;
use crate::reserve::Claim;
use crate::table::{Files, Kind, Run, Section, Sink, Table, Writer};
use crate::volume::Volume;
use crate::{Error, Result, TimerKey};

/// The most sections of items that a series keeps in memory, once the catalog has too many.
const MAX_UNLISTED_SECTIONS: usize = 12;

pub(crate) struct Draft<'a> {
    pub(crate) volume: &'a Volume,
    /// As it is before the change.
    pub(crate) catalog: &'a Catalog,
    pub(crate) files: &'a Files,
    pub(crate) header: Header,
    /// How many sections of items would be in memory, beyond one for each series.
    extra_sections: u64,
    edits: Vec<Edit>,
    /// Those that are new or whose sections have changed.
    tables: BTreeMap<u64, Table>,
    /// The files that may have been created.
    begun: Vec<Name>,
    /// Damaged lists that did not stop the change, by table.
    damage: Vec<(u64, Error)>,
}

/// What a draft comes to.
pub(super) struct Change {
    pub(super) header: Header,
    pub(super) edits: Vec<Edit>,
    pub(super) begun: Vec<Name>,
    pub(super) damage: Vec<(u64, Error)>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(volume: &'a Volume, catalog: &'a Catalog, files: &'a Files, next_table: u64) -> Self {
        Self {
            volume,
            catalog,
            files,
            header: Header { next_table, ..catalog.header() },
            extra_sections: catalog.extra_sections(Kind::Items),
            edits: Vec::new(),
            tables: BTreeMap::new(),
            begun: Vec::new(),
            damage: Vec::new(),
        }
    }

    pub(crate) fn push(&mut self, edit: Edit) {
        self.edits.push(edit);
    }

    /// Makes room for the edits of so many series and a few tables, which growing by doubling would take twice.
    pub(super) fn expect_edits(&mut self, series_count: usize) {
        self.edits.reserve(series_count + 64);
    }

    /// Begins the file with the next number.
    pub(crate) fn sink(&mut self, claim: Claim, name: impl FnOnce(u64) -> Name) -> Sink<'a> {
        let name = name(self.header.next_table);
        self.header.next_table += 1;
        self.begun.push(name);
        Sink::new(self.volume, claim, name)
    }

    /// Begins a table of `run`, or of a new run at the lowest level.
    pub(crate) fn begin_table(&mut self, claim: Claim, kind: Kind, run: Option<Run>) -> Writer<'a> {
        let run = run.unwrap_or(Run { level: 0, id: self.header.next_table });
        let writer = Writer::new(self.sink(claim, |number| kind.file(number)), kind, run);
        self.tables.insert(writer.number(), writer.table());
        writer
    }

    pub(crate) fn finish_table(&mut self, writer: Writer) -> Result<()> {
        let number = writer.number();
        if let (Some(written), Some(table)) = (writer.finish()?, self.tables.get_mut(&number)) {
            (table.bytes, table.series_offset) = (written.bytes, written.series_offset);
        }
        Ok(())
    }

    /// Ends the series `id` in `writer`, and returns its new sections.
    pub(crate) fn end_series(&mut self, writer: &mut Writer, id: u64, live: &Positions) -> Result<Vec<Section>> {
        let sections = writer.end_series(id, live)?;
        for section in &sections {
            self.add(section, live);
        }
        Ok(sections)
    }

    fn table(&mut self, number: u64) -> Option<&mut Table> {
        match self.catalog.tables().get(&number) {
            Some(old) => Some(self.tables.entry(number).or_insert(*old)),
            None => self.tables.get_mut(&number),
        }
    }

    fn add(&mut self, section: &Section, live: &Positions) {
        if let Some(table) = self.table(section.table) {
            table.add(section, live);
        }
    }

    /// Takes a section off its table's account, on which it stands with these positions.
    pub(super) fn remove(&mut self, section: &Section, live: &Positions) {
        if let Some(table) = self.table(section.table) {
            table.remove(section, live);
        }
    }

    /// Those of a series' sections that hold anything once `live` is all that is, and entries below `from` are spent.
    pub(super) fn surviving(
        &mut self,
        (id, old): (u64, &StoredSeries),
        kind: Kind,
        live: &Positions,
        from: Option<TimerKey>,
    ) -> Result<Vec<Section>> {
        let (mut pending, mut kept) = (Vec::from_iter(old.sections(kind).iter().rev().copied()), Vec::new());
        while let Some(mut section) = pending.pop() {
            let count = section.count_live(live);
            let is_wanted = count > 0 && section.keep_from(from);
            if is_wanted && count == section.count_live(&old.live) {
                kept.push(section);
                continue;
            }
            if section.is_list() {
                match self.files.list(id, &section) {
                    Ok(members) => pending.extend(members.iter().rev()),
                    // Checkpoints must go on. The members' tables stay, since nobody knows which they are.
                    Err(error) if error.is_damage() => {
                        self.damage.push((section.table, error));
                        if is_wanted {
                            kept.push(section);
                            continue;
                        }
                    }
                    Err(error) => return Err(error),
                }
            } else if is_wanted {
                self.add(&section, live);
                kept.push(section);
            }
            self.remove(&section, &old.live);
        }
        Ok(kept)
    }

    /// A series' sections, with each list that may reach into `tables` replaced by its members.
    pub(super) fn unfolded(
        &mut self,
        (id, old): (u64, &StoredSeries),
        kind: Kind,
        tables: &BTreeSet<u64>,
    ) -> Result<Vec<Section>> {
        let (mut pending, mut sections) = (Vec::from_iter(old.sections(kind).iter().rev().copied()), Vec::new());
        while let Some(section) = pending.pop() {
            if section.is_list() && tables.range(section.tables()).next().is_some() {
                pending.extend(self.files.list(id, &section)?.iter().rev());
                self.remove(&section, &old.live);
            } else {
                sections.push(section);
            }
        }
        Ok(sections)
    }

    /// Tells [`fold`](Self::fold) of many sections that the catalog does not have yet.
    pub(crate) fn expect_sections(&mut self, count: u64) {
        self.extra_sections += count;
    }

    /// Moves sections of items into lists, if they are too many to keep in memory.
    ///
    /// The shallowest neighbours go first, which keeps the lists' depth far below the number of sections.
    pub(crate) fn fold(&mut self, writer: &mut Writer, id: u64, sections: &mut Vec<Section>) -> Result<()> {
        let options = &self.volume.options;
        let most = options.merge_runs.clamp(2, MAX_UNLISTED_SECTIONS);
        if sections.len() <= most || self.extra_sections.max(sections.len() as u64) <= options.small_sections {
            return Ok(());
        }
        sections.sort_by_key(|section| section.first);
        let width = (most / 3).max(2);
        let depth_of = |members: &[Section]| members.iter().map(|member| member.depth).max();
        while sections.len() > most {
            let (shallowest, mut excess) = (sections.windows(width).map(depth_of).min(), sections.len() - most);
            let (mut rest, mut folded) = (&sections[..], Vec::new());
            while let Some(next) = rest.first() {
                match rest.get(..width).filter(|members| excess > 0 && Some(depth_of(members)) == shallowest) {
                    Some(members) => {
                        let list = writer.push_list(id, members)?;
                        self.add(&list, &Positions::default());
                        folded.push(list);
                        (rest, excess) = (&rest[width..], excess.saturating_sub(width - 1));
                    }
                    None => {
                        folded.push(*next);
                        rest = &rest[1..];
                    }
                }
            }
            *sections = folded;
        }
        Ok(())
    }

    /// Gives a series these sections, by [`Kind`], and with `live` those positions.
    pub(crate) fn set_series(&mut self, id: u64, live: Option<Positions>, sections: [Vec<Section>; 2]) {
        let change = match self.catalog.series().get(&id) {
            Some(old) => old.change_to(live, sections),
            None => StoredSeries::default().change_to(live, sections),
        };
        self.edits.extend(change.map(|change| Edit::Series(id, change)));
    }

    pub(super) fn finish(self) -> Change {
        let Self { catalog, header, mut edits, tables, begun, damage, .. } = self;
        edits.extend(tables.into_iter().filter_map(|(number, table)| match catalog.tables().get(&number) {
            old if table.sections == 0 => old.map(|_| Edit::RemoveTable(number)),
            old => (old != Some(&table)).then_some(Edit::PutTable(number, table)),
        }));
        Change { header, edits, begun, damage }
    }
}
