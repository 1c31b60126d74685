//! Opening a data directory: the manifest, then the journal's tail, and never the backlog.

use std::sync::Arc;

use crate::disk::Directory;
use crate::format::{Name, PREAMBLE_BYTES};
use crate::journal::{JournalPool, Scan};
use crate::reserve::Reserve;
use crate::table::Files;
use crate::{Allocator, Archive, Disk, Error, Journal, Options, Reader, Result, manifest};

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

type Replay<'a> = &'a mut dyn FnMut(Recovered<'_>) -> Result<(), String>;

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

pub(crate) fn recover_as(form: StateForm, disk: Arc<dyn Disk>, options: Options, replay: Replay) -> Result<Store> {
    let options = options.fitted_to(disk.capacity_bytes());
    let directory = Directory { disk };
    let names = directory.list()?;
    let refused = |name, offset, reason| Error::Replay { path: directory.path_of(name), offset, reason };

    let (catalog, state) = manifest::read(&directory, &names)?;
    if let Some(state) = &state {
        let replayed = match form {
            StateForm::Joined => replay(Recovered::Records(&state.joined())),
            StateForm::Entries => {
                let entries = state.entries.iter().map(|(key, value)| Recovered::Entry { key, value });
                state.whole.as_deref().map(Recovered::Records).into_iter().chain(entries).try_for_each(&mut *replay)
            }
        };
        replayed.map_err(|reason| refused(Name::Manifest, PREAMBLE_BYTES, reason))?;
    }
    let mut scan = Scan::new(&directory, &names, catalog.mark);
    if state.is_some() || !scan.numbers().is_empty() {
        let mut at = scan.end();
        while let Some(batch) = scan.next()? {
            if !batch.is_empty() {
                replay(Recovered::Records(batch))
                    .map_err(|reason| refused(Name::Journal(at.file), at.offset, reason))?;
            }
            at = scan.end();
        }
        // A killed process may have renamed the manifest without making that durable.
        directory.sync()?;
    }

    let tables = catalog.files();
    for &name in &names {
        let needed = match name {
            Name::Manifest | Name::Reserve => true,
            Name::NewManifest | Name::Spare(_) => false,
            Name::Journal(number) => number >= catalog.mark.file,
            Name::Segment(_) | Name::Timers(_) | Name::Keys(_) => tables.contains(&name),
        };
        if !needed {
            directory.remove(name)?;
        }
    }

    let reserve = Arc::new(Reserve::open(&directory, options.reserve_bytes)?);
    let pool = Arc::new(JournalPool::open(&directory, &reserve, &options, scan.numbers(), scan.end().file)?);
    match reserve.restore() {
        Err(error) if !error.is_full() => return Err(error),
        _ => {}
    }
    let reader = Reader::new(Files::new(&directory, &options), catalog);
    Ok(Store {
        journal: Journal::resume(pool.clone(), scan.end(), scan.bytes())?,
        allocator: Allocator::new(pool.clone()),
        archive: Archive::new(pool, reader.clone(), state),
        reader,
    })
}
