//! What a cluster or a backup asks of an archive: the state once more, and checkpoints from and for other stores.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Archive;
use crate::backup::{Inventory, Sender};
use crate::disk::Access;
use crate::format::Name;
use crate::manifest::{self, Copies, Loaded, StateChange};
use crate::recover::{Replay, StateForm, replay_state};
use crate::snapshot::{Pinned, Received};
use crate::{Mark, Result, StateEntry};

impl Archive {
    /// Where the journal goes on after the last checkpoint.
    #[doc(hidden)]
    pub fn mark(&self) -> Mark {
        self.reader.catalog().header().mark
    }

    /// Replays the state of the last checkpoint.
    #[doc(hidden)]
    pub fn replay_state(&self, replay: Replay) -> Result<()> {
        replay_state(self.manifest.state(&self.volume.directory)?, StateForm::Entries, replay)
    }

    /// Stores a checkpoint that differs from the last in one entry of the state, and in its mark.
    #[doc(hidden)]
    pub fn amend(&mut self, entry: StateEntry, mark: Mark) -> Result<()> {
        self.change(StateChange { clears: false, whole: None, entries: vec![entry] }, |draft| {
            draft.header.mark = mark;
            Ok(())
        })
    }

    /// The files of the last checkpoint.
    #[doc(hidden)]
    pub fn pin(&mut self) -> Result<Pinned> {
        let manifest = self.manifest.encode(self.reader.catalog().header());
        self.pin_with(manifest)
    }

    /// The same for a backup, whose state lacks the key that is `left_out`.
    #[doc(hidden)]
    pub fn begin_backup(&mut self, inventory: Inventory, left_out: &[u8]) -> Result<Sender> {
        let manifest = self.manifest.encode_without(self.reader.catalog().header(), left_out);
        Ok(Sender::new(self.pin_with(manifest)?, self.digests.clone(), inventory))
    }

    fn pin_with(&mut self, manifest: Vec<u8>) -> Result<Pinned> {
        let (directory, catalog) = (&self.volume.directory, self.reader.catalog());
        let mut files = self.manifest.counted_files();
        for name in catalog.files() {
            files.push((name, directory.open(name, Access::Read)?.opened_bytes()));
        }
        let pinned = Pinned::new(directory.clone(), files, manifest);
        self.pins.push(Arc::downgrade(pinned.pin()));
        Ok(pinned)
    }

    /// Replaces the last checkpoint with one from another store. Replay will begin at `mark` of this store's journal.
    ///
    /// Nobody may be reading meanwhile. After a failure, only a recovery can go on.
    #[doc(hidden)]
    pub fn install(&mut self, snapshot: Received, mark: Mark) -> Result<()> {
        self.in_doubt = true;
        for pin in self.pins.iter().filter_map(|pin| pin.upgrade()) {
            pin.is_void.store(true, Ordering::SeqCst);
        }
        snapshot.install(&self.volume, mark)?;

        let directory = &self.volume.directory;
        let names = directory.list()?;
        let Loaded { manifest, catalog, .. } = manifest::load(directory, &names, Copies::First)?;
        let mut listed = catalog.files();
        listed.extend(manifest.files());
        listed.insert(Name::Manifest);
        // At once, since the next tables may take their numbers.
        for name in names.into_iter().filter(|name| name.is_of_checkpoint() && !listed.contains(name)) {
            directory.remove(name)?;
        }
        directory.sync()?;
        self.reader.replace(catalog);
        let mut needless = std::mem::take(&mut self.needless);
        needless.retain(|name| matches!(name, Name::Journal(_)));
        *self = Self { needless, ..Self::new(self.volume.clone(), self.pool.clone(), self.reader.clone(), manifest) };
        Ok(())
    }
}
