//! Who a member is and whom it has voted for, as its data directory keeps that.

use std::io;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weirmq_store::MemberFile;

use crate::entry::{MemberId, Vote, encode, malformed};

/// Random, and made when the cluster is formed.
pub(crate) type ClusterId = u64;

/// This is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) name: String,
    pub(crate) id: MemberId,
    /// Nothing is stored until there is one.
    pub(crate) cluster: Option<ClusterId>,
    pub(crate) vote: Option<Vote>,
    /// Whether it is being made a single node. Its state may then hold what the cluster never committed.
    pub(crate) is_leaving: bool,
}

pub(crate) struct IdentityFile {
    /// What is durable. It is apart from the file, so that reading it never waits for the disk.
    identity: Mutex<Identity>,
    file: Mutex<MemberFile>,
}

impl IdentityFile {
    /// `new` is who the node is unless a value is `stored`.
    pub(crate) fn open(file: MemberFile, stored: Option<Vec<u8>>, new: Identity) -> io::Result<Self> {
        let identity = stored.map_or(Ok(new), |bytes| postcard::from_bytes(&bytes).map_err(malformed))?;
        Ok(Self { identity: Mutex::new(identity), file: Mutex::new(file) })
    }

    pub(crate) fn get(&self) -> Identity {
        self.identity.lock().clone()
    }

    /// Blocks until the change is durable.
    pub(crate) fn change(&self, change: impl FnOnce(&mut Identity)) -> weirmq_store::Result<()> {
        let (mut file, mut identity) = (self.file.lock(), self.get());
        change(&mut identity);
        file.write(&encode(&identity))?;
        *self.identity.lock() = identity;
        Ok(())
    }

    /// Makes the directory a single node's.
    pub(crate) fn remove(self) -> weirmq_store::Result<()> {
        self.file.into_inner().remove()
    }
}
