//! Which tables compaction rewrites next, judged from the catalog alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::manifest::Catalog;
use crate::reserve::Claim;
use crate::table::{Kind, Run, Table};
use crate::{Options, TimerKey};

/// Time enough to merge all the runs that may have been put off, before their timers fire.
const MERGE_AHEAD_MS: u64 = 10 * 60 * 1000;
/// So many merges may be put off. Until they are done, listing timers reads a block of each run.
const MAX_MERGES_OWED: usize = 16;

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
    /// It is given up when the disk gets busy, and what is left of it is planned anew.
    pub(super) needs_quiet: bool,
}

struct Weighed {
    number: u64,
    table: Table,
    /// The size that a copy would have. A copy shares no payloads, so this can exceed the table's size.
    live_bytes: u64,
    sections: u64,
}

struct Planner<'a> {
    catalog: &'a Catalog,
    options: &'a Options,
    kind: Kind,
    tables: Vec<Weighed>,
    run_id: u64,
}

/// The most urgent job. Unless the disk `has_room`, only one that frees space.
pub(super) fn next_job(
    catalog: &Catalog,
    options: &Options,
    damaged: &BTreeSet<u64>,
    run_id: u64,
    has_room: bool,
    pace: Pace,
) -> Option<Job> {
    let planners = [Kind::Timers, Kind::Items].map(|kind| {
        let mut tables = BTreeMap::new();
        for (_, stored, section) in catalog.sections(kind).filter(|(.., section)| !damaged.contains(&section.table)) {
            let (number, table) = (section.table, catalog.tables[&section.table]);
            let weighed = tables.entry(number).or_insert(Weighed { number, table, live_bytes: 0, sections: 0 });
            weighed.live_bytes += section.live_bytes(&stored.live);
            weighed.sections += 1;
        }
        Planner { catalog, options, kind, tables: tables.into_values().collect(), run_id }
    });
    let tidy =
        |planner: &Planner| planner.overlapping(pace).or_else(|| planner.scattered()).or_else(|| planner.small());
    let allowed_bytes = if has_room { options.garbage_bytes } else { 0 };
    let freeing = planners.iter().find_map(|planner| planner.mostly_dead(allowed_bytes));
    freeing.or_else(|| planners.iter().filter(|_| has_room).find_map(tidy))
}

impl Planner<'_> {
    fn job<'w>(&self, inputs: impl IntoIterator<Item = &'w Weighed>, rise: u8, claim: Claim) -> Job {
        let (inputs, levels): (_, Vec<u8>) = inputs.into_iter().map(|w| (w.number, w.table.run.level)).unzip();
        let level = levels.into_iter().max().unwrap_or(0).saturating_add(rise);
        Job { kind: self.kind, inputs, run: Run { level, id: self.run_id }, claim, needs_quiet: false }
    }

    /// Some garbage is allowed, so that the file at the head of a draining queue is not copied just before it goes.
    fn mostly_dead(&self, allowed_bytes: u64) -> Option<Job> {
        let mut dead: Vec<&Weighed> = self.tables.iter().filter(|w| w.live_bytes <= w.table.bytes / 3).collect();
        if dead.iter().map(|w| w.table.bytes - w.live_bytes).sum::<u64>() <= allowed_bytes {
            return None;
        }
        dead.sort_by_key(|w| Reverse(w.table.bytes - w.live_bytes));
        // One step's worth, so that the step frees more than it takes.
        let mut budget = self.options.step_bytes;
        let fitting = dead.iter().enumerate().take(self.options.merge_runs).take_while(|&(i, w)| {
            let fits = i == 0 || w.live_bytes <= budget;
            budget = budget.saturating_sub(w.live_bytes);
            fits
        });
        Some(self.job(fitting.map(|(_, &w)| w), 0, Claim::Table))
    }

    /// Firing reads a block of each run that covers the moment. Runs that follow one another cost nothing, and stay.
    fn overlapping(&self, pace: Pace) -> Option<Job> {
        if self.kind != Kind::Timers {
            return None;
        }
        let merge_runs = self.options.merge_runs;
        let too_many = |moment: TimerKey| match pace {
            Pace::Busy { now_ms } if moment.due_ms > now_ms + MERGE_AHEAD_MS => MAX_MERGES_OWED * merge_runs,
            _ => merge_runs,
        };
        let runs: BTreeMap<u64, Run> = self.tables.iter().map(|w| (w.number, w.table.run)).collect();
        let crowd = self.catalog.series.values().find_map(|stored| {
            let sections = &stored.sections[self.kind as usize];
            let mut spans: Vec<_> =
                sections.iter().filter_map(|s| Some((*runs.get(&s.table)?, s.first, s.last))).collect();
            spans.sort_unstable_by_key(|&(run, first, _)| (run.level, first));
            let mut open = BTreeMap::<Run, TimerKey>::new();
            spans.into_iter().find_map(|(run, first, last)| {
                open.retain(|other, end| other.level == run.level && *end >= first);
                open.insert(run, last);
                (open.len() >= too_many(first)).then(|| open.keys().copied().take(merge_runs).collect::<Vec<_>>())
            })
        })?;
        let job = self.job(self.tables.iter().filter(|w| crowd.contains(&w.table.run)), 1, Claim::None);
        Some(Job { needs_quiet: pace == Pace::Quiet, ..job })
    }

    /// A backlog over thousands of series makes many small sections, each of which takes memory. Merging joins them.
    fn scattered(&self) -> Option<Job> {
        let mut levels = BTreeMap::<u8, Vec<&Weighed>>::new();
        let small_bytes = self.options.block_bytes * (self.options.section_blocks as u64).div_ceil(32);
        let is_scattered = |w: &&Weighed| w.live_bytes / w.sections < small_bytes;
        for w in self.tables.iter().filter(is_scattered).filter(|w| w.live_bytes <= 2 * w.table.bytes) {
            levels.entry(w.table.run.level).or_default().push(w);
        }
        let tables = levels.into_values().find(|tables| {
            let runs: BTreeSet<Run> = tables.iter().map(|w| w.table.run).collect();
            runs.len() > self.options.merge_runs / 2
                && tables.iter().map(|w| w.sections).sum::<u64>() > self.options.small_sections
        })?;
        Some(self.job(tables, 1, Claim::None))
    }

    /// A quiet broker's checkpoints each leave a small file.
    fn small(&self) -> Option<Job> {
        let is_small = |w: &&Weighed| w.live_bytes.max(w.table.bytes) < self.options.step_bytes / 16;
        let small: Vec<&Weighed> = self.tables.iter().filter(is_small).take(2 * self.options.merge_runs).collect();
        (small.len() == 2 * self.options.merge_runs).then(|| self.job(small, 0, Claim::None))
    }
}
