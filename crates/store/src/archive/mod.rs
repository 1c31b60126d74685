//! The one way in which the set of files changes: write, sync, rename the manifest, then delete.

mod compact;
mod draft;
mod member;
mod plan;
mod update;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::{Arc, Weak};

use self::draft::Change;
pub(crate) use self::draft::Draft;
use self::plan::{Job, Planner, Touched};
use crate::backup::DigestCache;
use crate::format::Name;
use crate::journal::JournalPool;
use crate::keys::KeyJob;
use crate::manifest::{Manifest, StateChange};
use crate::reserve::Claim;
use crate::snapshot::Pin;
use crate::volume::Volume;
use crate::{Error, Reader, Result};

/// How many failures are kept until compaction reports them.
const MAX_UNREPORTED: usize = 16;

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
    /// The manifest's log and its copy.
    #[doc(hidden)]
    pub manifest_bytes: u64,
    /// Held back for a full disk.
    pub reserve_bytes: u64,
}

impl Usage {
    /// All of it.
    pub fn total_bytes(&self) -> u64 {
        self.journal_bytes + self.table_bytes + self.key_bytes + self.manifest_bytes + self.reserve_bytes
    }
}

/// Writes checkpoints, and reclaims the space of garbage.
pub struct Archive {
    volume: Arc<Volume>,
    pool: Arc<JournalPool>,
    reader: Reader,
    manifest: Manifest,
    /// Numbers are not used again after a failure, since those files may be yet to be deleted.
    next_table: u64,
    planner: Planner,
    job: Option<Job>,
    key_job: Option<KeyJob>,
    /// Whether the catalog has changed since compaction last found nothing to do.
    changed: bool,
    /// Tables that compaction leaves alone, since it could not read them.
    damaged: BTreeSet<u64>,
    /// Failures beside changes that were made all the same.
    unreported: VecDeque<Error>,
    /// Files that are yet to be deleted.
    needless: Vec<Name>,
    /// Those of them that a snapshot still reads stay until it has ended.
    pins: Vec<Weak<Pin>>,
    digests: DigestCache,
    /// After a failed sync of the directory, nobody knows which manifest a restart will find.
    in_doubt: bool,
}

impl Archive {
    pub(crate) fn new(volume: Arc<Volume>, pool: Arc<JournalPool>, reader: Reader, manifest: Manifest) -> Self {
        let next_table = reader.catalog().header().next_table;
        let planner = Planner::new(&reader.catalog(), &volume.options);
        Self {
            volume,
            pool,
            reader,
            manifest,
            next_table,
            planner,
            job: None,
            key_job: None,
            changed: true,
            damaged: BTreeSet::new(),
            unreported: VecDeque::new(),
            needless: Vec::new(),
            pins: Vec::new(),
            digests: DigestCache::default(),
            in_doubt: false,
        }
    }

    /// Stores the tables and the edits that `write` makes, together with a change to the state.
    pub(crate) fn change<T>(&mut self, state: StateChange, write: impl FnOnce(&mut Draft) -> Result<T>) -> Result<T> {
        if self.in_doubt {
            let cause = io::Error::other("an earlier sync failed");
            return Err(Error::Sync { path: self.volume.directory.disk.path().into(), cause });
        }
        // Only this thread changes the catalog, so holding it for reading keeps nobody waiting.
        let catalog = self.reader.catalog();
        let mut draft = Draft::new(&self.volume, &catalog, &self.reader.files, self.next_table);
        let written = write(&mut draft);
        let Change { header, edits, mut begun, damage } = draft.finish();
        let dropped: Vec<Name> = edits.iter().flat_map(|edit| catalog.files_dropped_by(edit)).collect();
        self.next_table = header.next_table;
        let old_log = self.manifest.files();
        let renamed = written.and_then(|value| {
            self.manifest.append(&self.volume, &catalog, header, &edits, &state, &mut begun).map(|()| value)
        });
        drop(catalog);
        let value = self.make_durable(renamed, begun)?;
        drop(state);
        if self.manifest.files() != old_log {
            self.needless.extend(old_log);
        }

        let touched = Touched::by(&edits);
        self.reader.apply(header, edits);
        self.planner.note(touched, &self.reader.catalog(), &self.volume.options);
        dropped.iter().for_each(|name| self.reader.files.close(name.number()));
        self.needless.extend(dropped);
        self.needless.extend(self.pool.retire_before(header.mark.file));
        self.changed = true;
        for (table, error) in damage {
            if self.damaged.insert(table) {
                self.report_later(error);
            }
        }
        // The change is made whether or not the rest works. Compaction tries again, and reports a failure.
        self.delete_needless().ok();
        self.shorten_manifest();
        Ok(value)
    }

    /// Syncs the manifest's rename, or cleans up after the failure to get that far.
    fn make_durable<T>(&mut self, renamed: Result<T>, begun: Vec<Name>) -> Result<T> {
        let value = renamed.inspect_err(|_| {
            self.needless.extend(begun);
            self.needless.push(Name::NewManifest);
            self.delete_needless().ok();
        })?;
        self.volume.directory.sync().inspect_err(|_| self.in_doubt = true)?;
        Ok(value)
    }

    fn shorten_manifest(&mut self) {
        if self.manifest.is_outgrown(&self.volume.options) {
            // On a full disk, it may borrow from the reserve if that is sure to be enough.
            let claim =
                if self.manifest.bytes() <= self.volume.reserve.bytes() { Claim::Manifest } else { Claim::None };
            match self.rewrite_manifest(claim) {
                Err(error) if !error.is_full() => self.report_later(error),
                _ => {}
            }
        }
    }

    /// Writes the manifest and its log anew, in today's format.
    pub(crate) fn rewrite_manifest(&mut self, claim: Claim) -> Result<()> {
        let (old_files, mut begun) = (self.manifest.files(), Vec::new());
        let renamed = self.manifest.rewrite(&self.volume, claim, &self.reader.catalog(), &mut begun);
        for damage in self.make_durable(renamed, begun)? {
            self.report_later(Error::Damage(Box::new(damage)));
        }
        self.needless.extend(old_files);
        self.delete_needless().ok();
        Ok(())
    }

    fn report_later(&mut self, error: Error) {
        if matches!(error, Error::Sync { .. }) {
            self.unreported.push_front(error);
        } else {
            self.unreported.push_back(error);
        }
        self.unreported.truncate(MAX_UNREPORTED);
    }

    fn delete_needless(&mut self) -> Result<()> {
        self.pins.retain(|pin| pin.strong_count() > 0);
        let is_pinned = |name| self.pins.iter().filter_map(Weak::upgrade).any(|pin| pin.names.contains(&name));
        let mut outcome = Ok(());
        self.needless.retain(|&name| {
            is_pinned(name) || self.volume.directory.remove(name).map_err(|error| outcome = Err(error)).is_err()
        });
        outcome
    }

    /// How much disk the store takes now.
    pub fn usage(&self) -> Usage {
        let catalog = self.reader.catalog();
        Usage {
            journal_bytes: self.pool.bytes(),
            table_bytes: catalog.table_bytes(),
            tables: catalog.tables().len() as u64,
            key_bytes: catalog.keys().bytes(),
            manifest_bytes: self.manifest.bytes(),
            reserve_bytes: self.volume.reserve.bytes(),
        }
    }
}
