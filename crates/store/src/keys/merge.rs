//! Which tables of keys are rewritten, and one step of that.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeSet, BinaryHeap};

use super::{Cursor, KeyIndex, KeyTable, KeyWriter};
use crate::reserve::Claim;
use crate::table::{Files, Sink};
use crate::{Options, Result};

const BLOCKS_PER_READ: usize = 32;

/// Tables that are to become one run. They are neighbours in age, so that the run can take their place.
pub(crate) struct KeyJob {
    pub(crate) inputs: BTreeSet<u64>,
    level: u8,
    /// A job that frees space may borrow from the reserve.
    pub(crate) claim: Claim,
}

impl KeyIndex {
    /// The most urgent job. Unless the disk `has_space`, only one that frees space.
    pub(crate) fn next_job(&self, options: &Options, damaged: &BTreeSet<u64>, has_space: bool) -> Option<KeyJob> {
        let is_sound = |table: &KeyTable| !damaged.contains(&table.number);
        let mut tiers = self.tables.chunk_by(|a, b| a.level == b.level && is_sound(a) && is_sound(b)).rev();
        if let Some(tier) = tiers.find(|tier| has_space && depth(tier) >= options.merge_key_runs) {
            let inputs = tier.iter().map(|table| table.number).collect();
            return Some(KeyJob { inputs, level: tier[0].level.saturating_add(1), claim: Claim::None });
        }
        let table = self.tables.iter().find(|table| is_sound(table) && self.is_mostly_garbage(table))?;
        Some(KeyJob { inputs: [table.number].into(), level: table.level, claim: Claim::Table })
    }

    fn is_mostly_garbage(&self, table: &KeyTable) -> bool {
        let wanted = table.samples.iter().filter(|(scope, expires_ms)| !self.is_garbage(*scope, *expires_ms));
        wanted.count() <= table.samples.len() / 3
    }

    /// All tables once the job's lowest entries have moved to a new table, and whether any are left.
    pub(crate) fn merge_step(&self, job: &KeyJob, files: &Files, sink: Sink<'_>) -> Result<(Vec<KeyTable>, bool)> {
        let is_input = |table: &&KeyTable| job.inputs.contains(&table.number);
        let inputs: Vec<&KeyTable> = self.tables.iter().filter(is_input).collect();
        let cursors = inputs.iter().map(|table| Cursor::new(table, self, files, BLOCKS_PER_READ));
        let mut cursors = cursors.collect::<Result<Vec<_>>>()?;
        // Of equal hashes, that of the newest table comes first.
        let mut heads = BinaryHeap::new();
        for (age, cursor) in cursors.iter_mut().enumerate() {
            heads.extend(cursor.advance()?.map(|hash| (Reverse(hash), age)));
        }
        let (mut budget_bytes, mut writer, mut last_hash) = (sink.options().step_bytes, KeyWriter::new(sink), None);
        let rest = loop {
            let Some(mut head) = heads.peek_mut() else { break None };
            let (Reverse(hash), age) = *head;
            if last_hash.replace(hash).is_some_and(|last| last < hash) && budget_bytes == 0 {
                break Some(hash);
            }
            budget_bytes = budget_bytes.saturating_sub(cursors[age].entry_bytes());
            writer.offer(hash, cursors[age].entry(), self)?;
            match cursors[age].advance()? {
                Some(next) => head.0 = Reverse(next),
                None => _ = PeekMut::pop(head),
            }
        };

        let first = inputs.iter().map(|table| *table.hashes.start()).min().unwrap_or(0);
        let last = rest.map_or(inputs.iter().map(|table| *table.hashes.end()).max().unwrap_or(0), |rest| rest - 1);
        let (mut written, mut tables) = (writer.finish(job.level, first..=last)?, Vec::new());
        for table in &self.tables {
            if !is_input(&table) {
                tables.push(table.clone());
                continue;
            }
            tables.extend(written.take());
            let left = rest.map(|rest| rest.max(*table.hashes.start())..=*table.hashes.end());
            tables.extend(left.filter(|hashes| !hashes.is_empty()).map(|hashes| KeyTable { hashes, ..table.clone() }));
        }
        Ok((tables, rest.is_some()))
    }
}

/// How many of the tables a lookup has to ask, on average.
fn depth(tables: &[KeyTable]) -> usize {
    let width = |table: &KeyTable| u128::from(table.hashes.end().saturating_sub(*table.hashes.start())) + 1;
    (tables.iter().map(width).sum::<u128>() >> u64::BITS) as usize
}
