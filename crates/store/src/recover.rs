//! Opening a data directory: the manifest, then the journal's tail, and never the backlog.

use std::io;
use std::sync::Arc;

use crate::disk::Directory;
use crate::format::Name;
use crate::journal::{JournalPool, Scan};
use crate::manifest::{self, Copies, Loaded, StateReader};
use crate::reserve::{Claim, Reserve};
use crate::snapshot::finish_install;
use crate::table::Files;
use crate::volume::Volume;
use crate::{Allocator, Archive, Disk, Error, FORMAT_VERSION, Journal, MemberFile, Options, Reader, Result, backup};

/// What recovery hands to the caller: the last checkpoint's state, then each later batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovered<'a> {
    /// The latest value of a key of the state. The keys ascend.
    Entry {
        /// The key.
        key: &'a [u8],
        /// Its value.
        value: &'a [u8],
    },
    /// A state that was stored in one piece, which comes before any entry, or a journal batch.
    Records(&'a [u8]),
}

/// How the caller wants the state.
#[derive(Clone, Copy)]
pub(crate) enum StateForm {
    Entries,
    Joined,
}

pub(crate) type Replay<'a> = &'a mut dyn FnMut(Recovered<'_>) -> Result<(), String>;

/// The parts of an open store. They can run on different threads at once.
pub struct Store {
    /// Appends and syncs batches.
    pub journal: Journal,
    /// Prepares files for the journal.
    pub allocator: Allocator,
    /// Writes checkpoints, and reclaims space.
    pub archive: Archive,
    /// Reads what checkpoints have stored.
    pub reader: Reader,
}

/// Recovers the store on `disk`, or starts one. All that `replay` was given is durable when this returns.
///
/// It works on a full disk. If it finds damage, it changes nothing. An error from `replay` stops the start.
pub fn recover(disk: Arc<dyn Disk>, options: Options, replay: Replay) -> Result<Store> {
    recover_as(StateForm::Entries, disk, options, replay)
}

/// The store of a cluster's member, whose journal holds what only the cluster can replay.
pub struct MemberStore {
    /// Its parts.
    pub store: Store,
    /// Who the member is.
    pub file: MemberFile,
    /// What that file holds, unless the node has yet to become a member.
    pub value: Option<Vec<u8>>,
}

/// Recovers a member's store, and replays nothing.
pub fn recover_member(disk: Arc<dyn Disk>, options: Options) -> Result<MemberStore> {
    let (file, value) = MemberFile::open(&Directory { disk: disk.clone() })?;
    Ok(MemberStore { store: open(StateForm::Entries, disk, options, &mut |_| Ok(()))?, file, value })
}

pub(crate) fn recover_as(form: StateForm, disk: Arc<dyn Disk>, options: Options, replay: Replay) -> Result<Store> {
    if MemberFile::exists(&*disk)? {
        let cause = io::Error::other("it is a cluster member's; give --node-name, --cluster-peers and the secret");
        return Err(Error::Io { action: "start a single node in", path: disk.path().into(), cause });
    }
    open(form, disk, options, replay)
}

fn open(form: StateForm, disk: Arc<dyn Disk>, options: Options, replay: Replay) -> Result<Store> {
    let options = options.fitted_to(disk.capacity_bytes());
    let directory = Directory { disk };
    backup::refuse_unfinished(&directory)?;
    finish_install(&directory)?;
    let names = directory.list()?;
    let Loaded { version, manifest, catalog, state, .. } = manifest::load(&directory, &names, Copies::First)?;
    replay_state(state, form, replay)?;
    let mark = catalog.header().mark;
    let mut scan = Scan::new(&directory, &names, mark);
    if version.is_some() || !scan.numbers().is_empty() {
        replay_journal(&directory, &mut scan, replay)?;
        // A killed process may have renamed the manifest without making that durable.
        directory.sync()?;
    }

    backup::note_use(&directory, &names)?;
    let mut listed = catalog.files();
    listed.extend(manifest.files());
    for &name in &names {
        let needed = match name {
            Name::Manifest | Name::Member | Name::Backup | Name::UsedBackup | Name::Reserve => true,
            Name::Journal(number) => number >= mark.file,
            _ => listed.contains(&name),
        };
        if !needed {
            directory.remove(name)?;
        }
    }

    let is_older = version.or(scan.first_version()?).is_some_and(|version| version < FORMAT_VERSION);
    let repairs = scan.cut_files()?;
    let reader = Reader::new(Files::new(&directory, &options), catalog);
    let reserve = Reserve::open(&directory, options.reserve_bytes)?;
    let volume = Arc::new(Volume { directory, reserve, options });
    let pool = Arc::new(JournalPool::open(&volume, scan.numbers(), scan.end().file)?);
    let mut archive = Archive::new(volume.clone(), pool.clone(), reader.clone(), manifest);
    if is_older {
        // An older release reads the manifest first, so from here on it never meets a batch that it cannot read.
        archive.rewrite_manifest(Claim::Manifest)?;
    }
    match volume.reserve.restore() {
        Err(error) if !error.is_full() => return Err(error),
        _ => {}
    }
    let journal = Journal::resume(pool.clone(), scan.end(), scan.bytes(), repairs)?;
    Ok(Store { journal, allocator: Allocator::new(pool), archive, reader })
}

pub(crate) fn replay_state(mut state: StateReader, form: StateForm, replay: Replay) -> Result<()> {
    match form {
        StateForm::Entries => {
            while let Some(part) = state.next()? {
                replay(part).map_err(|reason| state.refusal(reason))?;
            }
        }
        StateForm::Joined => {
            if let Some(joined) = state.joined()? {
                replay(Recovered::Records(&joined)).map_err(|reason| state.refusal(reason))?;
            }
        }
    }
    Ok(())
}

fn replay_journal(directory: &Directory, scan: &mut Scan, replay: Replay) -> Result<()> {
    let mut at = scan.end();
    while let Some(batch) = scan.next()? {
        if !batch.is_empty() {
            let path = || directory.path_of(Name::Journal(at.file));
            replay(Recovered::Records(batch)).map_err(|reason| Error::Replay {
                path: path(),
                offset: at.offset,
                reason,
            })?;
        }
        at = scan.end();
    }
    Ok(())
}
