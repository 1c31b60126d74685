//! Compaction, in steps that each leave a complete manifest, so that checkpoints can come between any two.

use std::collections::BTreeSet;

use super::plan::{Job, Pace};
use super::{Archive, Draft};
use crate::catalog::{Edit, Positions};
use crate::format::Name;
use crate::manifest::StateChange;
use crate::reserve::Claim;
use crate::table::{Kind, Merge, Section, Writer};
use crate::{Error, Result, TimerKey};

/// How many entries one step may pass over for each KiB that it may write.
const ENTRIES_PER_KIB: u64 = 32;
/// As how many entries a series counts.
const ENTRIES_PER_SERIES: u64 = 8;
/// The most steps that a checkpoint takes upon itself.
const MAX_STEPS_PER_UPDATE: usize = 32;

impl Archive {
    /// Does one bounded step of reclaiming space or tidying, and returns whether there may be more to do.
    ///
    /// A failure changes nothing. A damaged file is reported once, and then left as it is.
    /// This also reports what has failed beside a checkpoint that was stored all the same.
    pub fn compact(&mut self) -> Result<bool> {
        self.compact_at(Pace::Quiet)
    }

    /// [`compact`](Self::compact) while the journal needs the disk. Timers that are far from `now_ms` stay unmerged,
    /// and the garbage of timers stays, both up to a bound.
    pub fn compact_under_load(&mut self, now_ms: u64) -> Result<bool> {
        self.compact_at(Pace::Busy { now_ms })
    }

    fn compact_at(&mut self, pace: Pace) -> Result<bool> {
        if let Some(error) = self.unreported.pop_front() {
            return Err(error);
        }
        // The journal may have been kept past the last checkpoint.
        if self.pool.can_retire_before(self.mark().file) {
            self.needless.extend(self.pool.retire_before(self.mark().file));
        }
        self.delete_needless()?;
        let has_space = !self.volume.reserve.is_short();
        // Keys go first: they are small, and every lookup pays for each run of them.
        match self.compact_keys(has_space) {
            Ok(false) => self.compact_tables(has_space, pace),
            // The space that they lack may be that of dead messages.
            Err(error) if error.is_full() => self.compact_tables(has_space, pace)?.then_some(true).ok_or(error),
            outcome => outcome,
        }
    }

    /// Only merges free the memory that sections of timers take. So when checkpoints leave compaction too little
    /// time, each that has added many merges until there are hardly more than the `earlier` ones.
    pub(super) fn keep_up_with_timers(&mut self, earlier: u64, now_ms: u64) {
        let options = &self.volume.options;
        let allowed = (earlier + 2 * options.merge_runs as u64).max(options.small_sections.saturating_mul(4));
        for _ in 0..MAX_STEPS_PER_UPDATE {
            if self.reader.catalog().extra_sections(Kind::Timers) <= allowed || self.volume.reserve.is_short() {
                return;
            }
            match self.compact_tables(true, Pace::Busy { now_ms }) {
                Ok(true) => {}
                Err(error) if !error.is_full() => return self.report_later(error),
                _ => return,
            }
        }
    }

    fn compact_tables(&mut self, has_space: bool, pace: Pace) -> Result<bool> {
        // A job that frees space must keep its place: planned anew, it might spend each step on the same series.
        let may_go_on = |job: &Job| has_space || matches!(job.claim, Claim::Table);
        let mut job = self.job.take().filter(may_go_on);
        let paused = job.take_if(|job| job.needs_quiet && pace != Pace::Quiet);
        if job.is_none() && (self.changed || !has_space) {
            let (catalog, options) = (self.reader.catalog(), &self.volume.options);
            job = self.planner.next_job(&catalog, options, &self.damaged, self.next_table, has_space, pace);
            self.changed = job.is_some() || !has_space || pace != Pace::Quiet;
        }
        let Some(mut job) = job else {
            self.job = paused;
            return Ok(false);
        };
        let outcome = self.change(StateChange::default(), |draft| rewrite(draft, &mut job));
        let inputs = job.inputs.iter().map(|&number| job.kind.file(number));
        if outcome.inspect_err(|error| self.note_damage(error, inputs))? {
            self.job = Some(job);
        } else {
            // An input that is left has sections which were lost with a damaged list.
            let catalog = self.reader.catalog();
            self.damaged.extend(job.inputs.iter().filter(|number| catalog.tables().contains_key(number)));
        }
        Ok(true)
    }

    fn compact_keys(&mut self, has_space: bool) -> Result<bool> {
        let plan = || self.reader.catalog().keys().next_job(&self.volume.options, &self.damaged, has_space);
        let Some(job) = self.key_job.take().filter(|_| has_space).or_else(plan) else { return Ok(false) };
        let outcome = self.change(StateChange::default(), |draft| {
            let sink = draft.sink(job.claim, Name::Keys);
            let (tables, has_more) = draft.catalog.keys().merge_step(&job, draft.files, sink)?;
            draft.push(Edit::KeyTables(tables));
            Ok(has_more)
        });
        let has_more =
            outcome.inspect_err(|error| self.note_damage(error, job.inputs.iter().copied().map(Name::Keys)))?;
        self.key_job = has_more.then_some(job);
        Ok(true)
    }

    fn note_damage(&mut self, error: &Error, inputs: impl Iterator<Item = Name> + Clone) {
        match inputs.clone().find(|name| error.is_damage_to(&self.volume.directory.path_of(*name))) {
            Some(hit) => _ = self.damaged.insert(hit.number()),
            // A damaged list in another table may hide sections of any input.
            None if error.is_damage() => self.damaged.extend(inputs.map(Name::number)),
            None => {}
        }
    }
}

/// Moves the job's lowest entries to one new table, and returns whether any are left.
fn rewrite(draft: &mut Draft, job: &mut Job) -> Result<bool> {
    let mut pending = job.series.take().map_or_else(|| series_of(draft, &job.inputs), Ok)?;
    let max_bytes = draft.volume.options.step_bytes;
    let writer = draft.begin_table(job.claim, job.kind, Some(job.run));
    let mut step = Step { job, draft, writer, max_bytes, entries_left: (max_bytes >> 10).max(1) * ENTRIES_PER_KIB };
    while let Some(&id) = pending.first().filter(|_| !step.is_full()) {
        if step.move_series(id)? {
            pending.pop_first();
        }
    }
    let writer = step.writer;
    draft.finish_table(writer)?;
    Ok(!job.series.insert(pending).is_empty())
}

/// The series that may have sections in `tables`.
fn series_of(draft: &Draft, tables: &BTreeSet<u64>) -> Result<BTreeSet<u64>> {
    let mut ids = BTreeSet::new();
    for (&number, table) in tables.iter().filter_map(|number| draft.catalog.tables().get_key_value(number)) {
        match draft.files.series(number, table)? {
            Some(listed) => ids.extend(listed),
            None => return Ok(draft.catalog.series().keys().copied().collect()),
        }
    }
    Ok(ids)
}

struct Step<'s, 'a> {
    job: &'s Job,
    draft: &'s mut Draft<'a>,
    writer: Writer<'a>,
    max_bytes: u64,
    entries_left: u64,
}

impl Step<'_, '_> {
    fn is_full(&self) -> bool {
        self.entries_left == 0 || self.writer.bytes() >= self.max_bytes
    }

    /// Moves a series' live entries until the step is full, and returns whether that was all of them.
    fn move_series(&mut self, id: u64) -> Result<bool> {
        let (catalog, kind) = (self.draft.catalog, self.job.kind);
        let mut rest = None;
        if let Some(old) = catalog.series().get(&id) {
            let unfolded = self.draft.unfolded((id, old), kind, &self.job.inputs)?;
            let (inputs, mut kept): (Vec<_>, Vec<_>) =
                unfolded.into_iter().partition(|section| self.job.inputs.contains(&section.table));
            rest = self.copy(id, &old.live, &inputs)?;
            for mut section in inputs {
                if section.keep_from(rest) {
                    kept.push(section);
                } else {
                    self.draft.remove(&section, &old.live);
                }
            }
            kept.extend(self.draft.end_series(&mut self.writer, id, &old.live)?);
            if kind == Kind::Items {
                self.draft.fold(&mut self.writer, id, &mut kept)?;
            }
            let mut sections = Kind::ALL.map(|kind| old.sections(kind).to_vec());
            sections[kind as usize] = kept;
            self.draft.set_series(id, None, sections);
        }
        self.entries_left = self.entries_left.saturating_sub(ENTRIES_PER_SERIES);
        Ok(rest.is_none())
    }

    /// Copies live entries until the step is full, and returns the first key that is left.
    fn copy(&mut self, id: u64, live: &Positions, sections: &[Section]) -> Result<Option<TimerKey>> {
        let kind = self.job.kind;
        let mut merge = Merge::new(self.draft.files, kind, id, live, sections);
        let mut previous: Option<(Option<u64>, u64)> = None;
        loop {
            let next = merge.peek(TimerKey::MAX)?;
            if next.is_none() || self.is_full() {
                return Ok(next);
            }
            self.entries_left -= 1;
            let table = merge.table();
            let Some(entry) = merge.take()? else { continue };
            // A section that spanned another table's items would seem live for as long as those are.
            if let Some((from_table, position)) = previous.replace((table, entry.key.position))
                && kind == Kind::Items
                && from_table != table
                && live.count(position..=entry.key.position) > 2
            {
                self.writer.end_section(live)?;
            }
            self.writer.push(live, entry, false)?;
        }
    }
}
