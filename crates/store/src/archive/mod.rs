//! Checkpoints, and the one way in which the set of files changes: write, sync, rename the manifest, then delete.

mod compact;
mod plan;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use self::plan::Job;
use crate::format::Name;
use crate::journal::Room;
use crate::keys::KeyJob;
use crate::manifest::{self, Catalog, Shelf};
use crate::reserve::Claim;
use crate::table::{Entry, Kind, Run, Sink, Writer};
use crate::{Checkpoint, Error, Reader, Result, Stream, TimerKey};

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
    room: Arc<Room>,
    reader: Reader,
    /// The last checkpoint's state, which each new manifest carries on.
    state: Option<Vec<u8>>,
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
    pub(crate) fn new(room: Arc<Room>, reader: Reader, state: Option<Vec<u8>>) -> Self {
        let next_table = reader.catalog().next_table;
        let (job, key_job, damaged, begun, needless) = Default::default();
        Self { room, reader, state, next_table, job, key_job, changed: true, damaged, begun, needless, in_doubt: false }
    }

    /// Stores a checkpoint, and frees the journal before its mark and the files that hold only garbage.
    ///
    /// After a failure the last checkpoint stands, and the next one must bring this one's entries and keys again.
    pub fn checkpoint(&mut self, checkpoint: Checkpoint) -> Result<()> {
        let Checkpoint { mark, now_ms, state, streams, keys, key_scopes } = checkpoint;
        let old = self.reader.catalog().clone();
        assert!(mark.index() >= old.mark.index(), "checkpoints must follow the journal's order");
        self.change(Some(state), |archive| {
            let (room, index) = (archive.room(), old.keys.advanced(now_ms, key_scopes));
            let mut catalog = Catalog { mark, keys: index, tables: old.tables.clone(), ..Catalog::default() };
            archive.write_streams(&old, streams, &mut catalog)?;
            if !keys.is_empty() {
                let sink = archive.sink(&room, Claim::Table, Name::Keys);
                catalog.keys.add(&keys, sink, || room.directory.disk.random())?;
            }
            Ok(catalog)
        })
    }

    fn write_streams(&mut self, old: &Catalog, streams: Vec<Stream>, catalog: &mut Catalog) -> Result<()> {
        let room = self.room.clone();
        let [mut segment, mut run] = Kind::ALL.map(|kind| self.writer(&room, Claim::Table, kind, None));
        let mut streams: Vec<_> =
            streams.into_iter().map(|s| (s.id, s.live, s.timers_from, s.items.peekable(), s.timers)).collect();
        // No stream after the last one with items could share a payload, so a lone backlog pays nothing for sharing.
        let last_with_items = streams.iter_mut().rposition(|(.., items, _)| items.peek().is_some());
        for (i, (id, mut live, timers_from, items, timers)) in streams.into_iter().enumerate() {
            let mut sections = old.streams.get(&id).map(|shelf| shelf.sections.clone()).unwrap_or_default();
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
            catalog.streams.insert(id, Shelf { live: Arc::new(live), sections });
        }
        catalog.add(segment.finish()?);
        catalog.add(run.finish()?);
        Ok(())
    }

    /// Begins a table of `run`, or of a new run at the lowest level.
    pub(crate) fn writer<'a>(&mut self, room: &'a Room, claim: Claim, kind: Kind, run: Option<Run>) -> Writer<'a> {
        let run = run.unwrap_or(Run { level: 0, id: self.next_table });
        Writer::new(self.sink(room, claim, |number| kind.file(number)), kind, run)
    }

    /// Begins the file with the next number.
    pub(crate) fn sink<'a>(&mut self, room: &'a Room, claim: Claim, name: impl FnOnce(u64) -> Name) -> Sink<'a> {
        let name = name(self.next_table);
        self.next_table += 1;
        self.begun.push(name);
        Sink::new((&room.directory, &room.reserve, &room.options), claim, name)
    }

    /// Stores a catalog of tables that `write` makes, with a new state or the old one.
    pub(crate) fn change(
        &mut self,
        state: Option<Vec<u8>>,
        write: impl FnOnce(&mut Self) -> Result<Catalog>,
    ) -> Result<()> {
        let room = self.room.clone();
        if self.in_doubt {
            let cause = io::Error::other("an earlier sync failed");
            return Err(Error::Sync { path: room.directory.disk.path().into(), cause });
        }
        self.begun.clear();
        let renamed = write(self).and_then(|mut catalog| {
            catalog.prune();
            catalog.next_table = self.next_table;
            let state = state.as_deref().or(self.state.as_deref()).unwrap_or_default();
            manifest::write(&room.directory, &room.reserve, &catalog, state).map(|()| catalog)
        });
        let catalog = renamed.inspect_err(|_| {
            self.needless.append(&mut self.begun);
            self.needless.push(Name::NewManifest);
            self.delete_needless().ok();
        })?;
        room.directory.sync().inspect_err(|_| self.in_doubt = true)?;

        let dropped = &self.reader.catalog().files() - &catalog.files();
        self.needless.extend(room.retire_before(catalog.mark.file));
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
        self.needless.retain(|&name| self.room.directory.remove(name).map_err(|error| outcome = Err(error)).is_err());
        outcome
    }

    /// How much disk the store takes now.
    pub fn usage(&self) -> Usage {
        let catalog = self.reader.catalog();
        Usage {
            journal_bytes: self.room.bytes(),
            table_bytes: catalog.tables.values().map(|table| table.bytes).sum(),
            tables: catalog.tables.len() as u64,
            key_bytes: catalog.keys.bytes(),
            reserve_bytes: self.room.reserve.bytes(),
        }
    }

    pub(crate) fn room(&self) -> Arc<Room> {
        self.room.clone()
    }
}
