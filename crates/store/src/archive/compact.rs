//! Compaction, in steps that each leave a complete manifest, so that checkpoints can come between any two.

use super::Archive;
use super::plan::{self, Job, Pace};
use crate::format::Name;
use crate::manifest::{Catalog, StoredSeries};
use crate::table::{Files, Kind, Merge, Writer};
use crate::{Error, Result, TimerKey};

/// How many entries one step may pass over for each KiB that it may write.
const ENTRIES_PER_KIB: u64 = 32;

impl Archive {
    /// Does one bounded step of reclaiming space or tidying, and returns whether there may be more to do.
    ///
    /// A failure changes nothing. A damaged file is reported once, and then left as it is.
    pub fn compact(&mut self) -> Result<bool> {
        self.compact_at(Pace::Quiet)
    }

    /// [`compact`](Self::compact) while the journal needs the disk. Timers that are far from `now_ms` stay unmerged,
    /// up to a bound.
    pub fn compact_under_load(&mut self, now_ms: u64) -> Result<bool> {
        self.compact_at(Pace::Busy { now_ms })
    }

    fn compact_at(&mut self, pace: Pace) -> Result<bool> {
        self.delete_needless()?;
        let has_room = !self.pool.reserve.is_short();
        let catalog = self.reader.catalog().clone();
        // Keys go first: they are small, and every lookup pays for each run of them.
        match self.compact_keys(&catalog, has_room) {
            Ok(false) => self.compact_tables(&catalog, has_room, pace),
            // The room that they lack may be that of dead messages.
            Err(error) if error.is_full() => {
                self.compact_tables(&catalog, has_room, pace)?.then_some(true).ok_or(error)
            }
            outcome => outcome,
        }
    }

    fn compact_tables(&mut self, catalog: &Catalog, has_room: bool, pace: Pace) -> Result<bool> {
        let mut job = self.job.take().filter(|job| has_room && (pace == Pace::Quiet || !job.needs_quiet));
        if job.is_none() && (self.changed || !has_room) {
            job = plan::next_job(catalog, &self.pool.options, &self.damaged, self.next_table, has_room, pace);
            self.changed = job.is_some() || !has_room || pace != Pace::Quiet;
        }
        let Some(job) = job else { return Ok(false) };
        let mut finished = false;
        self.change(None, |archive| archive.rewrite(catalog, &job, &mut finished))?;
        self.job = (!finished).then_some(job);
        Ok(true)
    }

    /// Moves the job's lowest entries to one new table.
    fn rewrite(&mut self, old: &Catalog, job: &Job, finished: &mut bool) -> Result<Catalog> {
        let pool = self.pool.clone();
        let files = self.reader.files.clone();
        let mut step = Step {
            job,
            files: &files,
            writer: self.writer(&pool, job.claim, job.kind, Some(job.run)),
            max_bytes: pool.options.step_bytes,
            entries_left: (pool.options.step_bytes >> 10).max(1) * ENTRIES_PER_KIB,
        };
        let mut catalog = old.clone();
        *finished = true;
        for (&id, stored) in &mut catalog.series {
            let rest = step.copy(id, stored).inspect_err(|error| {
                self.note_damage(error, job.inputs.iter().map(|number| job.kind.file(*number)));
            })?;
            stored.sections[job.kind as usize].retain_mut(|s| !job.inputs.contains(&s.table) || s.keep_from(rest));
            if rest.is_some() {
                *finished = false;
                break;
            }
        }
        catalog.add(step.writer.finish()?);
        Ok(catalog)
    }

    fn compact_keys(&mut self, old: &Catalog, has_room: bool) -> Result<bool> {
        let job = self.key_job.take().filter(|_| has_room);
        let Some(job) = job.or_else(|| old.keys.next_job(&self.pool.options, &self.damaged, has_room)) else {
            return Ok(false);
        };
        let (pool, mut has_more) = (self.pool(), false);
        self.change(None, |archive| {
            let (sink, mut catalog) = (archive.sink(&pool, job.claim, Name::Keys), old.clone());
            (catalog.keys, has_more) = old.keys.merge_step(&job, &archive.reader.files, sink).inspect_err(|error| {
                archive.note_damage(error, job.inputs.iter().copied().map(Name::Keys));
            })?;
            Ok(catalog)
        })?;
        self.key_job = has_more.then_some(job);
        Ok(true)
    }

    fn note_damage(&mut self, error: &Error, inputs: impl Iterator<Item = Name>) {
        let hit = inputs.filter(|name| error.is_damage_to(&self.pool.directory.path_of(*name)));
        self.damaged.extend(hit.map(Name::number));
    }
}

struct Step<'a> {
    job: &'a Job,
    files: &'a Files,
    writer: Writer<'a>,
    max_bytes: u64,
    entries_left: u64,
}

impl Step<'_> {
    /// Copies a series' live entries until the step is full, and returns the first key that is left.
    fn copy(&mut self, id: u64, StoredSeries { live, sections }: &StoredSeries) -> Result<Option<TimerKey>> {
        let kind = self.job.kind;
        let sections = sections[kind as usize].iter().filter(|section| self.job.inputs.contains(&section.table));
        let mut merge = Merge::new(self.files, kind, id, live, sections);
        let mut previous: Option<(Option<u64>, u64)> = None;
        let rest = loop {
            let next = merge.peek(TimerKey::MAX)?;
            if next.is_none() || self.entries_left == 0 || self.writer.bytes() >= self.max_bytes {
                break next;
            }
            self.entries_left -= 1;
            let table = merge.table();
            let Some(entry) = merge.take()? else { continue };
            // A section that spanned another table's items would seem live for as long as those are.
            if let Some((from_table, position)) = previous.replace((table, entry.key.position))
                && kind == Kind::Items
                && from_table != table
                && live.range_cardinality(position..entry.key.position) > 1
            {
                self.writer.end_section(id, live)?;
            }
            self.writer.push(id, live, entry, false)?;
        };
        self.writer.end_section(id, live)?;
        Ok(rest)
    }
}
