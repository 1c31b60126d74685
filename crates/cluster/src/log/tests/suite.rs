//! openraft's own tests of a log.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftSnapshotBuilder, StorageError};
use parking_lot::Mutex;
use weirmq_store::fake::FakeDisk;

use crate::log::LogStorage;
use crate::raft_types::{RaftLogId, Types};

/// The suite applies entries that are in no log, and has snapshots made at once. A member's engine does neither.
#[derive(Clone, Default)]
struct InMemory {
    applied: SnapshotMetaOf<Types>,
    snapshot: Arc<Mutex<Option<SnapshotMetaOf<Types>>>>,
}

impl RaftSnapshotBuilder<Types> for InMemory {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, ()>> {
        *self.snapshot.lock() = Some(self.applied.clone());
        Ok(SnapshotOf::<Types, ()> { meta: self.applied.clone(), snapshot: () })
    }
}

impl RaftStateMachine<Types> for InMemory {
    type SnapshotData = ();
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<RaftLogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, _)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            if let EntryPayload::Membership(membership) = entry.payload {
                self.applied.last_membership = StoredMembershipOf::<Types>::new(Some(entry.log_id), membership);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, (): ()) -> io::Result<()> {
        self.applied = meta.clone();
        self.build_snapshot().await.map(drop)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, ()>>> {
        Ok(self.snapshot.lock().clone().map(|meta| SnapshotOf::<Types, ()> { meta, snapshot: () }))
    }
}

struct OnFakeDisk;

impl StoreBuilder<Types, LogStorage, InMemory> for OnFakeDisk {
    async fn build(&self) -> Result<((), LogStorage, InMemory), StorageError<Types>> {
        Ok(((), super::try_open(&FakeDisk::new(0)).unwrap(), InMemory::default()))
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_passes_the_suite_of_openraft() {
    Suite::test_all(OnFakeDisk).await.unwrap();
}
