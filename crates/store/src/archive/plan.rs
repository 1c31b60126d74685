//! Which tables compaction rewrites next, judged from the catalog alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::{Catalog, Edit, StoredSeries};
use crate::reserve::Claim;
use crate::table::{Kind, Run, Table};
use crate::{Options, TimerKey};

/// Time enough to merge all the runs that may have been put off, before their timers fire.
const MERGE_AHEAD_MS: u64 = 10 * 60 * 1000;
/// So many merges may be put off. Until they are done, listing timers reads a block of each run.
const MAX_MERGES_OWED: usize = 16;
/// While the disk is busy, timers may leave so many times the usual garbage. Runs that are being released die from
/// the front together, and what a rewrite would save of them is gone a moment later.
const BUSY_GARBAGE_FACTOR: u64 = 16;

/// Whether the disk has time to spare. What a merge writes delays the journal's syncs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Quiet,
    Busy { now_ms: u64 },
}

/// Tables whose live entries are to be merged into one run.
pub(super) struct Job {
    pub(super) kind: Kind,
    pub(super) inputs: BTreeSet<u64>,
    pub(super) run: Run,
    /// A job that frees space may borrow from the reserve.
    pub(super) claim: Claim,
    /// It waits while the disk is busy. If another job comes meanwhile, what is left of this one is planned anew.
    pub(super) needs_quiet: bool,
    /// The series that are yet to be moved, once the first step has looked them up.
    pub(super) series: Option<BTreeSet<u64>>,
}

/// The tables that some edits change, and the series whose timers they change.
#[derive(Default)]
pub(super) struct Touched {
    tables: Vec<u64>,
    series: Vec<u64>,
}

impl Touched {
    pub(super) fn by(edits: &[Edit]) -> Self {
        let mut touched = Self::default();
        for edit in edits {
            match edit {
                Edit::PutTable(number, _) | Edit::RemoveTable(number) => touched.tables.push(*number),
                Edit::Series(id, change) if change.touches(Kind::Timers) => touched.series.push(*id),
                _ => {}
            }
        }
        touched
    }
}

/// Keeps track of the few tables and series that may need work, so that planning never walks the catalog.
pub(super) struct Planner {
    /// Those that are mostly dead, scattered or small.
    tables: BTreeSet<u64>,
    /// Those whose timers may be in too many overlapping runs.
    series: BTreeSet<u64>,
}

impl Planner {
    pub(super) fn new(catalog: &Catalog, options: &Options) -> Self {
        let tables = catalog.tables().iter().filter(|(_, table)| may_need_work(table, options));
        let series = catalog.series().iter().filter(|(_, stored)| may_be_crowded(stored, options));
        Self { tables: tables.map(|(&number, _)| number).collect(), series: series.map(|(&id, _)| id).collect() }
    }

    /// Looks again at what a change to the catalog has touched.
    pub(super) fn note(&mut self, touched: Touched, catalog: &Catalog, options: &Options) {
        for number in touched.tables {
            match catalog.tables().get(&number) {
                Some(table) if may_need_work(table, options) => self.tables.insert(number),
                _ => self.tables.remove(&number),
            };
        }
        for id in touched.series {
            match catalog.series().get(&id) {
                Some(stored) if may_be_crowded(stored, options) => self.series.insert(id),
                _ => self.series.remove(&id),
            };
        }
    }

    /// The most urgent job. Unless the disk `has_space`, only one that frees space.
    pub(super) fn next_job(
        &mut self,
        catalog: &Catalog,
        options: &Options,
        damaged: &BTreeSet<u64>,
        run_id: u64,
        has_space: bool,
        pace: Pace,
    ) -> Option<Job> {
        let [timers, items] = [Kind::Timers, Kind::Items].map(|kind| {
            let mut choice = Choice { catalog, options, damaged, kind, tables: Vec::new(), run_id };
            choice.tables = self.tables.iter().filter_map(|&number| choice.sound(number)).collect();
            choice
        });
        let allowed_bytes = if has_space { options.garbage_bytes } else { 0 };
        let factor = if pace == Pace::Quiet { 1 } else { BUSY_GARBAGE_FACTOR };
        let freeing =
            timers.mostly_dead(allowed_bytes.saturating_mul(factor)).or_else(|| items.mostly_dead(allowed_bytes));
        if freeing.is_some() || !has_space {
            return freeing;
        }
        let tidy = |choice: &Choice| choice.scattered().or_else(|| choice.small());
        self.overlapping(&timers, pace).or_else(|| tidy(&timers)).or_else(|| tidy(&items))
    }

    fn overlapping(&mut self, timers: &Choice, pace: Pace) -> Option<Job> {
        let (mut job, mut uncrowded) = (None, Vec::new());
        for &id in &self.series {
            let stored = timers.catalog.series().get(&id);
            match stored.and_then(|stored| timers.overlapping(stored, Pace::Quiet)) {
                None => uncrowded.push(id),
                quiet if pace == Pace::Quiet => job = quiet,
                Some(_) => job = stored.and_then(|stored| timers.overlapping(stored, pace)),
            }
            if job.is_some() {
                break;
            }
        }
        for id in uncrowded {
            self.series.remove(&id);
        }
        job
    }
}

fn may_need_work(table: &Table, options: &Options) -> bool {
    is_mostly_dead(table) || is_scattered(table, options) || is_small(table, options)
}

fn may_be_crowded(stored: &StoredSeries, options: &Options) -> bool {
    stored.sections(Kind::Timers).len() >= options.merge_runs
}

fn is_mostly_dead(table: &Table) -> bool {
    table.live_bytes <= table.bytes / 3
}

fn is_scattered(table: &Table, options: &Options) -> bool {
    let small_bytes = options.block_bytes * (options.section_blocks as u64).div_ceil(32);
    table.live_bytes / table.sections.max(1) < small_bytes && table.live_bytes <= 2 * table.bytes
}

fn is_small(table: &Table, options: &Options) -> bool {
    table.live_bytes.max(table.bytes) < options.step_bytes / 16
}

type Numbered<'a> = (u64, &'a Table);

/// The choice of a job among the tables of one kind.
struct Choice<'a> {
    catalog: &'a Catalog,
    options: &'a Options,
    damaged: &'a BTreeSet<u64>,
    kind: Kind,
    /// Those that may need work.
    tables: Vec<Numbered<'a>>,
    run_id: u64,
}

impl<'a> Choice<'a> {
    fn sound(&self, number: u64) -> Option<Numbered<'a>> {
        let table = self.catalog.tables().get(&number)?;
        (table.kind == self.kind && !self.damaged.contains(&number)).then_some((number, table))
    }

    fn matching(&self, wanted: impl Fn(&Table) -> bool) -> impl Iterator<Item = Numbered<'a>> {
        self.tables.iter().copied().filter(move |(_, table)| wanted(table))
    }

    fn job(&self, inputs: impl IntoIterator<Item = Numbered<'a>>, rise: u8, claim: Claim) -> Job {
        let (inputs, levels): (_, Vec<u8>) =
            inputs.into_iter().map(|(number, table)| (number, table.run.level)).unzip();
        let level = levels.into_iter().max().unwrap_or(0).saturating_add(rise);
        Job { kind: self.kind, inputs, run: Run { level, id: self.run_id }, claim, needs_quiet: false, series: None }
    }

    /// Some garbage is allowed, so that the file at the head of a draining queue is not copied just before it goes.
    fn mostly_dead(&self, allowed_bytes: u64) -> Option<Job> {
        let garbage_bytes = |(_, table): &Numbered| table.bytes - table.live_bytes;
        let mut dead: Vec<Numbered> = self.matching(is_mostly_dead).collect();
        if dead.iter().map(garbage_bytes).sum::<u64>() <= allowed_bytes {
            return None;
        }
        dead.sort_by_key(|table| Reverse(garbage_bytes(table)));
        // One step's worth, so that the step frees more than it takes.
        let mut budget = self.options.step_bytes;
        let fitting = dead.into_iter().enumerate().take(self.options.merge_runs).take_while(|&(i, (_, table))| {
            let fits = i == 0 || table.live_bytes <= budget;
            budget = budget.saturating_sub(table.live_bytes);
            fits
        });
        Some(self.job(fitting.map(|(_, table)| table), 0, Claim::Table))
    }

    /// Firing reads a block of each run that covers the moment. Runs that follow one another cost nothing, and stay.
    fn overlapping(&self, stored: &StoredSeries, pace: Pace) -> Option<Job> {
        if !may_be_crowded(stored, self.options) {
            return None;
        }
        let merge_runs = self.options.merge_runs;
        let too_many = |moment: TimerKey| match pace {
            Pace::Busy { now_ms } if moment.due_ms > now_ms.saturating_add(MERGE_AHEAD_MS) => {
                MAX_MERGES_OWED * merge_runs
            }
            _ => merge_runs,
        };
        let sections = stored.sections(self.kind).iter();
        let mut spans: Vec<_> = sections.filter_map(|section| Some((self.sound(section.table)?, section))).collect();
        spans.sort_by_key(|((_, table), section)| (table.run.level, section.first));
        let mut open = BTreeMap::<Run, TimerKey>::new();
        let crowd: Vec<Run> = spans.iter().find_map(|((_, table), section)| {
            open.retain(|other, end| other.level == table.run.level && *end >= section.first);
            open.insert(table.run, section.last);
            (open.len() >= too_many(section.first)).then(|| open.keys().copied().take(merge_runs).collect())
        })?;
        let inputs = spans.into_iter().map(|(table, _)| table).filter(|(_, table)| crowd.contains(&table.run));
        Some(Job { needs_quiet: pace == Pace::Quiet, ..self.job(inputs, 1, Claim::None) })
    }

    /// A backlog over thousands of series makes many small sections, each of which takes a read. Merging joins them.
    fn scattered(&self) -> Option<Job> {
        let mut levels = BTreeMap::<u8, Vec<Numbered>>::new();
        for (number, table) in self.matching(|table| is_scattered(table, self.options)) {
            levels.entry(table.run.level).or_default().push((number, table));
        }
        // With fewer, each series might have only one section there, and the merge would join nothing.
        let too_many = self.options.small_sections.max(2 * self.catalog.series().len() as u64);
        let tables = levels.into_values().find(|tables| {
            let runs: BTreeSet<Run> = tables.iter().map(|(_, table)| table.run).collect();
            runs.len() > self.options.merge_runs / 2
                && tables.iter().map(|(_, table)| table.sections).sum::<u64>() > too_many
        })?;
        Some(self.job(tables, 1, Claim::None))
    }

    /// A quiet broker's checkpoints each leave a small file.
    fn small(&self) -> Option<Job> {
        let wanted = 2 * self.options.merge_runs;
        let small: Vec<Numbered> = self.matching(|table| is_small(table, self.options)).take(wanted).collect();
        (small.len() == wanted).then(|| self.job(small, 0, Claim::None))
    }
}
