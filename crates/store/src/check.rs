//! Offline reading of a whole store: to verify it, or to copy what is intact into a new one.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use crate::archive::Draft;
use crate::catalog::{Catalog, Edit, Positions};
use crate::disk::Directory;
use crate::format::{Name, PREAMBLE_BYTES};
use crate::journal::Scan;
use crate::keys::{Cursor, KeyTable, KeyWriter};
use crate::manifest::{self, Copies, Loaded, StateChange, StateReader};
use crate::reserve::Claim;
use crate::snapshot::staging;
use crate::table::{Files, Kind, Merge, Section, Table, Writer};
use crate::{Damage, Disk, Error, Journal, MemberFile, Options, Recovered, Result, Store, TimerKey, backup};

/// Told how many bytes are done, and of how many.
pub type Progress<'a> = &'a mut dyn FnMut(u64, u64);

/// What is intact, and what is not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Intact journal batches after the last checkpoint.
    pub batches: u64,
    /// Intact live items.
    pub items: u64,
    /// Intact live timers.
    pub timers: u64,
    /// Intact keys, with those that have expired or been written over and are not compacted yet.
    pub keys: u64,
    /// Each damaged place.
    pub damage: Vec<Damage>,
    /// The last checkpoint's state, by which the caller can name series.
    pub state: Option<Vec<u8>>,
}

impl Report {
    /// Records damage, and passes other errors on.
    fn sift<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        let damage = match outcome {
            Err(Error::Damage(damage)) => *damage,
            other => return other.map(Some),
        };
        // One place can cost a series many payloads, or many sections.
        match self.damage.last_mut() {
            Some(last)
                if (&last.path, last.offset, last.series()) == (&damage.path, damage.offset, damage.series()) =>
            {
                if let (Some(known), Some(more)) = (&mut last.positions, damage.positions) {
                    *known = known.start.min(more.start)..known.end.max(more.end);
                }
            }
            _ => self.damage.push(damage),
        }
        Ok(None)
    }
}

/// Verifies the checksum of everything that the store would read. It changes none of the store's own files.
pub fn check(disk: Arc<dyn Disk>, progress: Progress) -> Result<Report> {
    let mut report = Report::default();
    let source = Source::open(disk, &mut report, progress);
    let Some(mut source) = report.sift(source)? else { return Ok(report) };
    source.read_checkpoint(&mut report)?;
    source.read_journal(&mut report, None)?;
    Ok(report)
}

/// The same for a checkpoint that comes without a journal.
pub(crate) fn check_tables(disk: Arc<dyn Disk>, progress: Progress) -> Result<Report> {
    let mut report = Report::default();
    Source::open(disk, &mut report, progress)?.read_checkpoint(&mut report)?;
    Ok(report)
}

/// Copies all that is intact to the empty `target`.
/// It fails if the same part of the manifest is damaged in both copies.
pub fn salvage(disk: Arc<dyn Disk>, target: Arc<dyn Disk>, progress: Progress) -> Result<Report> {
    let refusal = |cause| Error::Io { action: "salvage into", path: target.path().into(), cause };
    if !target.list().map_err(refusal)?.is_empty() {
        return Err(refusal(io::Error::new(io::ErrorKind::DirectoryNotEmpty, "it is not empty")));
    }
    if MemberFile::exists(&*disk)? {
        let cause =
            io::Error::other("it is a cluster member's; start that node empty, and it catches up from the others");
        return Err(Error::Io { action: "salvage", path: disk.path().into(), cause });
    }
    let mut report = Report::default();
    let mut source = Source::open(disk, &mut report, progress)?;
    let Store { mut journal, mut archive, .. } = crate::recover(target, Options::default(), &mut |_| Ok(()))?;
    if let Some(state) = source.state.take() {
        archive.change(state, |draft| source.copy_tables(&mut report, draft))?;
    }
    source.read_journal(&mut report, Some(&mut journal))?;
    journal.seal()?;
    Ok(report)
}

/// A section with its series' id and live positions.
type Placed<'a> = (u64, &'a Positions, Section);
/// Takes what a writer has been given of a series.
type EndSection<'a> = &'a mut dyn FnMut(&mut Writer, u64, &Positions) -> Result<()>;

struct Source<'a> {
    catalog: Arc<Catalog>,
    /// Unless there is no manifest yet.
    state: Option<StateChange>,
    files: Files,
    scan: Scan,
    progress: Progress<'a>,
    done_bytes: u64,
    total_bytes: u64,
}

fn read_state(reader: &mut StateReader, report: &mut Report) -> Result<StateChange> {
    let mut state = StateChange::default();
    while let Some(part) = reader.next()? {
        let (Recovered::Records(bytes) | Recovered::Entry { value: bytes, .. }) = part;
        report.state.get_or_insert_default().extend_from_slice(bytes);
        match part {
            Recovered::Records(whole) => state.whole = Some(whole.to_vec()),
            Recovered::Entry { key, value } => state.entries.push((key.to_vec(), Some(value.to_vec()))),
        }
    }
    Ok(state)
}

impl<'a> Source<'a> {
    fn open(disk: Arc<dyn Disk>, report: &mut Report, progress: Progress<'a>) -> Result<Self> {
        let mut directory = Directory { disk };
        backup::refuse_unfinished(&directory)?;
        // The next start will finish that install.
        if directory.list()?.contains(&Name::InstallManifest) {
            directory = staging::installed(&directory);
        }
        let names = directory.list()?;
        let Loaded { version, catalog, state: mut reader, damage, .. } =
            manifest::load(&directory, &names, Copies::Both)?;
        let state = read_state(&mut reader, report)?;
        report.damage.extend(damage.into_iter().chain(reader.take_damage()));
        let scan = Scan::new(&directory, &names, catalog.header().mark);
        if version.is_none() && scan.numbers().is_empty() {
            let cause = io::Error::new(io::ErrorKind::NotFound, "it holds no WeirMQ data");
            return Err(Error::Io { action: "check", path: directory.disk.path().into(), cause });
        }
        let total_bytes =
            catalog.table_bytes().saturating_add(catalog.keys().bytes()).saturating_add(scan.file_bytes());
        let (state, files) = (version.map(|_| state), Files::new(&directory, &Options::default()));
        Ok(Self { catalog: Arc::new(catalog), state, files, scan, progress, done_bytes: 0, total_bytes })
    }

    fn read_checkpoint(&mut self, report: &mut Report) -> Result<()> {
        let catalog = self.catalog.clone();
        for (number, table, placed) in self.by_table(&catalog, report)? {
            self.read_table(report, (number, table), &placed, None)?;
        }
        catalog.keys().tables.iter().try_for_each(|table| self.read_keys(report, table, None))
    }

    /// Every table with its sections, those in lists included, by ascending series.
    fn by_table<'c>(&self, catalog: &'c Catalog, report: &mut Report) -> Result<Vec<(u64, Table, Vec<Placed<'c>>)>> {
        let mut placed = BTreeMap::<u64, Vec<Placed>>::new();
        for (&id, stored) in catalog.series() {
            let mut pending: Vec<Section> =
                Kind::ALL.iter().flat_map(|&kind| stored.sections(kind)).rev().copied().collect();
            while let Some(section) = pending.pop() {
                if section.is_list()
                    && let Some(members) = report.sift(self.files.list(id, &section))?
                {
                    pending.extend(members.iter().rev());
                }
                placed.entry(section.table).or_default().push((id, &stored.live, section));
            }
        }
        let mut tables = Vec::new();
        for (number, mut sections) in placed {
            let table = catalog.tables().get(&number).copied();
            // Such a table would be deleted too early.
            if table.is_none_or(|table| table.sections < sections.len() as u64) {
                let problem = format!("the catalog has more sections of table {number} than it counts");
                report.sift::<()>(Err(self.files.damage(Name::Manifest, PREAMBLE_BYTES, &problem)))?;
            }
            sections.retain(|(.., section)| !section.is_list());
            tables.extend(table.map(|table| (number, table, sections)));
        }
        Ok(tables)
    }

    fn copy_tables(&mut self, report: &mut Report, draft: &mut Draft) -> Result<()> {
        let catalog = self.catalog.clone();
        let mut copied = BTreeMap::<u64, [Vec<Section>; 2]>::new();
        for (number, table, placed) in self.by_table(&catalog, report)? {
            let mut writer = draft.begin_table(Claim::None, table.kind, Some(table.run));
            let mut end_section = |writer: &mut Writer, id, live: &Positions| {
                copied.entry(id).or_default()[table.kind as usize].extend(draft.end_series(writer, id, live)?);
                Ok(())
            };
            self.read_table(report, (number, table), &placed, Some((&mut writer, &mut end_section)))?;
            draft.finish_table(writer)?;
        }
        let mut lists = draft.begin_table(Claim::None, Kind::Items, None);
        let all_sections = copied.values().map(|sections| sections[Kind::Items as usize].len() as u64).sum();
        draft.expect_sections(all_sections);
        for (id, mut sections) in copied {
            draft.fold(&mut lists, id, &mut sections[Kind::Items as usize])?;
            draft.set_series(id, catalog.series().get(&id).map(|stored| stored.live.clone()), sections);
        }
        draft.finish_table(lists)?;

        let (index, mut tables) = (catalog.keys(), Vec::new());
        (draft.header.key_seed, draft.header.now_ms) = (index.seed, index.now_ms);
        for table in &index.tables {
            let mut writer = KeyWriter::new(draft.sink(Claim::None, Name::Keys));
            self.read_keys(report, table, Some(&mut writer))?;
            tables.extend(writer.finish(table.level, table.hashes.clone())?);
        }
        draft.push(Edit::KeyTables(tables));
        index.scopes.iter().for_each(|&scope| draft.push(Edit::AddScope(scope)));
        Ok(())
    }

    fn advance(&mut self, bytes: u64) {
        self.done_bytes = self.done_bytes.saturating_add(bytes).min(self.total_bytes);
        (self.progress)(self.done_bytes, self.total_bytes);
    }

    fn read_table(
        &mut self,
        report: &mut Report,
        (number, table): (u64, Table),
        sections: &[Placed],
        mut copy: Option<(&mut Writer, EndSection)>,
    ) -> Result<()> {
        let shares = sections.iter().map(|(.., section)| u128::from(section.bytes)).sum::<u128>() > table.bytes.into();
        let known = report.damage.len();
        for &(id, live, section) in sections {
            let mut merge = Merge::new(&self.files, table.kind, id, live, [&section]);
            while let found @ (None | Some(Some(_))) = report.sift(merge.peek(TimerKey::MAX))? {
                let entry = if found.is_some() { report.sift(merge.take())?.flatten() } else { None };
                let Some(entry) = entry else { continue };
                *[&mut report.items, &mut report.timers][table.kind as usize] += 1;
                if let Some((writer, _)) = &mut copy {
                    writer.push(live, entry, shares)?;
                }
            }
            if let Some((writer, end_section)) = &mut copy {
                end_section(writer, id, live)?;
            }
        }
        match self.files.series(number, &table) {
            // A file that cannot be opened has been reported with its series.
            Err(Error::Damage(damage)) if report.damage[known..].iter().any(|seen| seen.offset == damage.offset) => {}
            series => _ = report.sift(series)?,
        }
        self.advance(table.bytes);
        Ok(())
    }

    fn read_journal(&mut self, report: &mut Report, mut copy: Option<&mut Journal>) -> Result<()> {
        loop {
            let before = self.scan.bytes();
            match report.sift(self.scan.next())? {
                Some(Some([])) => {}
                Some(Some(batch)) => {
                    report.batches += 1;
                    copy.iter_mut().try_for_each(|journal| journal.append(batch))?;
                }
                Some(None) => break,
                None => {
                    if !self.scan.skip_damage()? {
                        break;
                    }
                }
            }
            self.advance(self.scan.bytes() - before);
        }
        for cut in self.scan.cut_files()? {
            if !report.damage.contains(&cut) {
                report.damage.push(cut);
            }
        }
        self.advance(self.total_bytes);
        Ok(())
    }

    fn read_keys(&mut self, report: &mut Report, table: &KeyTable, mut copy: Option<&mut KeyWriter>) -> Result<()> {
        let index = self.catalog.keys();
        if let Some(mut cursor) = report.sift(Cursor::new(table, index, &self.files, 1))? {
            while let found @ (None | Some(Some(_))) = report.sift(cursor.advance())? {
                let Some(hash) = found.flatten() else { continue };
                report.keys += 1;
                copy.iter_mut().try_for_each(|writer| writer.offer(hash, cursor.entry(), index))?;
            }
        }
        self.advance(table.bytes);
        Ok(())
    }
}
