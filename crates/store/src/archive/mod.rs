//! Checkpoints, and the one way in which the set of files changes: write, sync, rename the manifest, then delete.

mod compact;
mod plan;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use self::plan::Job;
use crate::format::Name;
use crate::journal::JournalPool;
use crate::keys::KeyJob;
use crate::manifest::{self, Catalog, State, StoredSeries};
use crate::reserve::Claim;
use crate::table::{Entry, Kind, Run, Sink, Writer};
use crate::{Coverage, Error, Reader, Result, Series, TimerKey, Update};

/// How much disk the store takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Journal files, those that are ready or kept for recycling included.
    pub journal_bytes: u64,
    /// Segments and timer runs.
    pub table_bytes: u64,
    /// How many files those are.
    pub tables: u64,
    /// The key index.
    pub key_bytes: u64,
    /// Held back for a full disk.
    pub reserve_bytes: u64,
}

impl Usage {
    /// All of it.
    pub fn total_bytes(&self) -> u64 {
        self.journal_bytes + self.table_bytes + self.key_bytes + self.reserve_bytes
    }
}

/// Writes checkpoints, and reclaims the space of garbage.
pub struct Archive {
    pool: Arc<JournalPool>,
    reader: Reader,
    /// The last checkpoint's state, which each new manifest carries on.
    state: Option<State>,
    next_table: u64,
    job: Option<Job>,
    key_job: Option<KeyJob>,
    /// Whether the catalog has changed since compaction last found nothing to do.
    changed: bool,
    /// Tables that compaction leaves alone, since it could not read them.
    damaged: BTreeSet<u64>,
    /// The tables that the change under way may have created.
    begun: Vec<Name>,
    /// Files that are yet to be deleted.
    needless: Vec<Name>,
    /// After a failed sync of the directory, nobody knows which manifest a restart will find.
    in_doubt: bool,
}

impl Archive {
    pub(crate) fn new(pool: Arc<JournalPool>, reader: Reader, state: Option<State>) -> Self {
        let next_table = reader.catalog().next_table;
        let (job, key_job, damaged, begun, needless) = Default::default();
        Self { pool, reader, state, next_table, job, key_job, changed: true, damaged, begun, needless, in_doubt: false }
    }

    /// Stores a checkpoint, and frees the journal before its mark and the files that hold only garbage.
    ///
    /// After a failure the last checkpoint stands, and the next one must bring this one's entries and keys again.
    #[doc(hidden)]
    pub fn update(&mut self, update: Update) -> Result<()> {
        self.store(update, None)
    }

    pub(crate) fn store(&mut self, update: Update, whole: Option<Vec<u8>>) -> Result<()> {
        let Update { mark, now_ms, state: entries, series, keys, coverage } = update;
        let old = self.reader.catalog().clone();
        assert!(mark.index() >= old.mark.index(), "checkpoints must follow the journal's order");
        let (mut state, kept, scopes) = match coverage {
            Coverage::Everything { live_scopes } => (State { whole, ..State::default() }, [].into(), live_scopes),
            Coverage::Changes { dropped_scopes } => (
                self.state.clone().unwrap_or_default(),
                old.series.clone(),
                old.keys.scopes_after(&keys, &dropped_scopes),
            ),
        };
        for (key, value) in entries {
            match value {
                Some(value) => state.entries.insert(key, value),
                None => state.entries.remove(&key),
            };
        }
        self.change(Some(state), |archive| {
            let (pool, index) = (archive.pool(), old.keys.advanced(now_ms, scopes));
            let mut catalog = Catalog { mark, keys: index, tables: old.tables.clone(), series: kept, next_table: 0 };
            archive.write_series(&old, series, &mut catalog)?;
            if !keys.is_empty() {
                let sink = archive.sink(&pool, Claim::Table, Name::Keys);
                catalog.keys.add(&keys, sink, || pool.directory.disk.random())?;
            }
            Ok(catalog)
        })
    }

    fn write_series(&mut self, old: &Catalog, series: Vec<Series>, catalog: &mut Catalog) -> Result<()> {
        let pool = self.pool.clone();
        let [mut segment, mut run] = Kind::ALL.map(|kind| self.writer(&pool, Claim::Table, kind, None));
        let mut series: Vec<_> =
            series.into_iter().map(|s| (s.id, s.live, s.timers_from, s.items.peekable(), s.timers)).collect();
        // No series after the last one with items could share a payload, so a lone backlog pays nothing for sharing.
        let last_with_items = series.iter_mut().rposition(|(.., items, _)| items.peek().is_some());
        for (i, (id, mut live, timers_from, items, timers)) in series.into_iter().enumerate() {
            let mut sections = old.series.get(&id).map(|stored| stored.sections.clone()).unwrap_or_default();
            sections[Kind::Timers as usize].retain_mut(|section| section.keep_from(timers_from));
            sections.iter_mut().for_each(|sections| sections.retain(|section| section.live_bytes(&live) > 0));
            for item in items.filter(|item| live.contains(item.position)) {
                let key = TimerKey::of_item(item.position);
                let entry = Entry { key, time_ms: item.enqueued_ms, payload: Some(item.payload) };
                segment.push(id, &live, entry, Some(i) != last_with_items)?;
            }
            segment.end_section(id, &live)?;
            let mut previous = None;
            for timer in timers.filter(|timer| live.contains(timer.key.position)) {
                if previous.replace(timer.key) != Some(timer.key) {
                    run.push(
                        id,
                        &live,
                        Entry { key: timer.key, time_ms: timer.key.due_ms, payload: timer.payload },
                        false,
                    )?;
                }
            }
            run.end_section(id, &live)?;
            live.optimize();
            catalog.series.insert(id, StoredSeries { live: Arc::new(live), sections });
        }
        catalog.add(segment.finish()?);
        catalog.add(run.finish()?);
        Ok(())
    }

    /// Begins a table of `run`, or of a new run at the lowest level.
    pub(crate) fn writer<'a>(
        &mut self,
        pool: &'a JournalPool,
        claim: Claim,
        kind: Kind,
        run: Option<Run>,
    ) -> Writer<'a> {
        let run = run.unwrap_or(Run { level: 0, id: self.next_table });
        Writer::new(self.sink(pool, claim, |number| kind.file(number)), kind, run)
    }

    /// Begins the file with the next number.
    pub(crate) fn sink<'a>(&mut self, pool: &'a JournalPool, claim: Claim, name: impl FnOnce(u64) -> Name) -> Sink<'a> {
        let name = name(self.next_table);
        self.next_table += 1;
        self.begun.push(name);
        Sink::new((&pool.directory, &pool.reserve, &pool.options), claim, name)
    }

    /// Stores a catalog of tables that `write` makes, with a new state or the old one.
    pub(crate) fn change(
        &mut self,
        state: Option<State>,
        write: impl FnOnce(&mut Self) -> Result<Catalog>,
    ) -> Result<()> {
        let pool = self.pool.clone();
        if self.in_doubt {
            let cause = io::Error::other("an earlier sync failed");
            return Err(Error::Sync { path: pool.directory.disk.path().into(), cause });
        }
        self.begun.clear();
        let renamed = write(self).and_then(|mut catalog| {
            catalog.prune();
            catalog.next_table = self.next_table;
            let empty = State::default();
            let state = state.as_ref().or(self.state.as_ref()).unwrap_or(&empty);
            manifest::write(&pool.directory, &pool.reserve, &catalog, state).map(|()| catalog)
        });
        let catalog = renamed.inspect_err(|_| {
            self.needless.append(&mut self.begun);
            self.needless.push(Name::NewManifest);
            self.delete_needless().ok();
        })?;
        pool.directory.sync().inspect_err(|_| self.in_doubt = true)?;

        let dropped = &self.reader.catalog().files() - &catalog.files();
        self.needless.extend(pool.retire_before(catalog.mark.file));
        self.reader.publish(catalog);
        dropped.iter().for_each(|name| self.reader.files.close(name.number()));
        self.needless.extend(dropped);
        self.state = state.or(self.state.take());
        self.changed = true;
        // The change is made whether or not this works. Compaction tries again, and reports a failure.
        self.delete_needless().ok();
        Ok(())
    }

    fn delete_needless(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        self.needless.retain(|&name| self.pool.directory.remove(name).map_err(|error| outcome = Err(error)).is_err());
        outcome
    }

    /// How much disk the store takes now.
    pub fn usage(&self) -> Usage {
        let catalog = self.reader.catalog();
        Usage {
            journal_bytes: self.pool.bytes(),
            table_bytes: catalog.tables.values().map(|table| table.bytes).sum(),
            tables: catalog.tables.len() as u64,
            key_bytes: catalog.keys.bytes(),
            reserve_bytes: self.pool.reserve.bytes(),
        }
    }

    pub(crate) fn pool(&self) -> Arc<JournalPool> {
        self.pool.clone()
    }
}
