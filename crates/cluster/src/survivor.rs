//! After a lost majority: making a stopped member's data directory a single node's again.

use std::io;
use std::sync::Arc;

use weirmq_core::Timestamp;
use weirmq_engine::{Driver, Options, Storage};
use weirmq_store::{Disk, MemberFile, MemberStore};

use crate::entry::{Members, Payload};
use crate::features::FEATURE_LEVEL;
use crate::identity::{Identity, IdentityFile};
use crate::log::StoredLog;
use crate::member::Error;
use crate::position::Note;
use crate::roles::Assembler;

/// A stopped member's data, with its whole log replayed in memory.
pub struct Survivor {
    /// Its name.
    pub name: String,
    /// The names of the other members.
    pub others: Vec<String>,
    /// The leader's time at the last change that it has.
    pub last_change: Timestamp,
    /// The term and the index of its last entry. Of two survivors, that with the greater pair has lost less.
    pub last_entry: (u64, u64),
    driver: Driver,
    storage: Storage,
    identity: IdentityFile,
}

impl Survivor {
    /// The directory stays a member's. It blocks.
    pub fn open(disk: Arc<dyn Disk>, options: &Options) -> Result<Self, Error> {
        let path = disk.path().display().to_string();
        if !MemberFile::exists(&*disk)? {
            return Err(Error::Refused(format!("{path} is no cluster member's, so there is nothing to recover")));
        }
        let MemberStore { store, file, value } = weirmq_store::recover_member(disk, options.store.clone())?;
        let (identity, storage) = (IdentityFile::open(file, value, Identity::default())?, Storage::of_member(store)?);
        let Note { position, members } = Note::stored(&storage)?;
        members.as_ref().map_or(Ok(()), |(_, members)| check_level(members))?;
        let mut driver = Driver::follow(&storage, options, position.at)?;
        let (mut assembler, mut members) = (Assembler::new(position), members.map(|(_, members)| members));
        // Past what it knows to be committed, since the leader may have confirmed that too.
        StoredLog::open(&storage, position.entry)?.read_all(|entry| {
            if let Payload::Members(named) = &entry.payload {
                check_level(named)?;
                members = Some(named.clone());
            }
            let batch = assembler.take(entry);
            batch.map_or(Ok(()), |(records, at)| driver.replay(&records, at)).map_err(io::Error::other)
        })?;
        let (name, position) = (identity.get().name, assembler.position());
        let Some(last) = position.entry.filter(|_| position.part > 0) else {
            return Err(Error::Refused(format!("{path} has none of the cluster's data yet; choose another node")));
        };
        let mut others: Vec<_> = members.unwrap_or_default().nodes.into_values().map(|node| node.name).collect();
        others.retain(|other| *other != name);
        others.sort();
        others.dedup();
        let (last_change, last_entry) = (position.at, (last.term.number, last.index));
        Ok(Self { name, others, last_change, last_entry, driver, storage, identity })
    }

    /// Ends its membership for good. If this is interrupted, the directory starts in no way until it is done again.
    pub fn make_single(self) -> Result<(), Error> {
        self.identity.change(|identity| identity.is_leaving = true)?;
        self.driver.checkpoint_replayed(&self.storage)?;
        Ok(self.identity.remove()?)
    }
}

/// What follows these members in the log may be of a kind that this release would misread.
fn check_level(members: &Members) -> io::Result<()> {
    match members.feature_level() {
        level if level > FEATURE_LEVEL => Err(io::Error::other(format!(
            "the cluster is at feature level {level}, and this WeirMQ supports {FEATURE_LEVEL}; use a newer one"
        ))),
        _ => Ok(()),
    }
}
