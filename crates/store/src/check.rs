//! Offline reading of a whole store: to verify it, or to copy what is intact into a new one.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use crate::disk::Directory;
use crate::format::Name;
use crate::journal::Scan;
use crate::keys::{Cursor, KeyTable, KeyWriter};
use crate::manifest::{self, Catalog, State, StoredSeries};
use crate::reserve::Claim;
use crate::table::{Files, Kind, Merge, Section, Table, Writer};
use crate::{Damage, Disk, Error, Journal, Options, Result, Store, TimerKey};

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
    let catalog = source.catalog.clone();
    for (table, sections) in by_table(&catalog) {
        source.read_table(&mut report, table, &sections, None)?;
    }
    for table in &catalog.keys.tables {
        source.read_keys(&mut report, table, None)?;
    }
    source.read_journal(&mut report, None)?;
    Ok(report)
}

/// Copies all that is intact to the empty `target`. It fails if both halves of the manifest are damaged.
pub fn salvage(disk: Arc<dyn Disk>, target: Arc<dyn Disk>, progress: Progress) -> Result<Report> {
    let refusal = |cause| Error::Io { action: "salvage into", path: target.path().into(), cause };
    if !target.list().map_err(refusal)?.is_empty() {
        return Err(refusal(io::Error::new(io::ErrorKind::DirectoryNotEmpty, "it is not empty")));
    }
    let mut report = Report::default();
    let mut source = Source::open(disk, &mut report, progress)?;
    let Store { mut journal, mut archive, .. } = crate::recover(target, Options::default(), &mut |_| Ok(()))?;
    if let Some(state) = source.state.take() {
        let (old, pool) = (source.catalog.clone(), archive.pool());
        archive.change(Some(state), |archive| {
            let emptied = |(&id, stored): (_, &StoredSeries)| {
                (id, StoredSeries { live: stored.live.clone(), ..StoredSeries::default() })
            };
            let series = old.series.iter().map(emptied).collect();
            let mut catalog = Catalog { series, keys: old.keys.clone(), ..Catalog::default() };
            for (table, sections) in by_table(&old) {
                let mut writer = archive.writer(&pool, Claim::None, table.kind, Some(table.run));
                source.read_table(&mut report, table, &sections, Some(&mut writer))?;
                catalog.add(writer.finish()?);
            }
            for table in std::mem::take(&mut catalog.keys.tables) {
                let mut writer = KeyWriter::new(archive.sink(&pool, Claim::None, Name::Keys));
                source.read_keys(&mut report, &table, Some(&mut writer))?;
                catalog.keys.tables.extend(writer.finish(table.level, table.hashes)?);
            }
            Ok(catalog)
        })?;
    }
    source.read_journal(&mut report, Some(&mut journal))?;
    journal.seal()?;
    Ok(report)
}

type Placed<'a> = (u64, &'a StoredSeries, &'a Section);

fn by_table(catalog: &Catalog) -> impl Iterator<Item = (Table, Vec<Placed<'_>>)> {
    let mut tables = BTreeMap::<u64, Vec<Placed>>::new();
    for placed in Kind::ALL.into_iter().flat_map(|kind| catalog.sections(kind)) {
        tables.entry(placed.2.table).or_default().push(placed);
    }
    tables.into_iter().map(|(number, sections)| (catalog.tables[&number], sections))
}

struct Source<'a> {
    catalog: Arc<Catalog>,
    state: Option<State>,
    files: Files,
    scan: Scan,
    progress: Progress<'a>,
    done_bytes: u64,
    total_bytes: u64,
}

impl<'a> Source<'a> {
    fn open(disk: Arc<dyn Disk>, report: &mut Report, progress: Progress<'a>) -> Result<Self> {
        let directory = Directory { disk };
        let names = directory.list()?;
        let (catalog, state) = match report.sift(manifest::read(&directory, &names))? {
            Some((catalog, None)) => (catalog, None),
            Some(first) => report.sift(manifest::read_spare(&directory)).map(|_| first)?,
            None => manifest::read_spare(&directory)?,
        };
        report.state = state.as_ref().map(State::joined);
        let scan = Scan::new(&directory, &names, catalog.mark);
        if report.state.is_none() && scan.numbers().is_empty() {
            let cause = io::Error::new(io::ErrorKind::NotFound, "it holds no WeirMQ data");
            return Err(Error::Io { action: "check", path: directory.disk.path().into(), cause });
        }
        let total_bytes =
            catalog.tables.values().map(|table| table.bytes).sum::<u64>() + catalog.keys.bytes() + scan.file_bytes();
        let files = Files::new(&directory, &Options::default());
        Ok(Self { catalog: Arc::new(catalog), state, files, scan, progress, done_bytes: 0, total_bytes })
    }

    fn advance(&mut self, bytes: u64) {
        self.done_bytes = (self.done_bytes + bytes).min(self.total_bytes);
        (self.progress)(self.done_bytes, self.total_bytes);
    }

    fn read_table(
        &mut self,
        report: &mut Report,
        table: Table,
        sections: &[Placed],
        mut copy: Option<&mut Writer>,
    ) -> Result<()> {
        let shares = sections.iter().map(|(.., section)| section.bytes).sum::<u64>() > table.bytes;
        for &(id, stored, section) in sections {
            let mut merge = Merge::new(&self.files, table.kind, id, &stored.live, [section]);
            while let found @ (None | Some(Some(_))) = report.sift(merge.peek(TimerKey::MAX))? {
                let entry = if found.is_some() { report.sift(merge.take())?.flatten() } else { None };
                let Some(entry) = entry else { continue };
                *[&mut report.items, &mut report.timers][table.kind as usize] += 1;
                if let Some(writer) = &mut copy {
                    writer.push(id, &stored.live, entry, shares)?;
                }
            }
            copy.iter_mut().try_for_each(|writer| writer.end_section(id, &stored.live))?;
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
        self.advance(self.total_bytes);
        Ok(())
    }

    fn read_keys(&mut self, report: &mut Report, table: &KeyTable, mut copy: Option<&mut KeyWriter>) -> Result<()> {
        let index = &self.catalog.keys;
        if let Some(mut cursor) = report.sift(Cursor::new(table, index, &self.files))? {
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
