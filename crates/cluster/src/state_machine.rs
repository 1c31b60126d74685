//! The engine as openraft sees it.
//!
//! Applying an entry only answers its proposal: a leader's engine has made the batch itself, and a follower's replays
//! the committed log at its own pace. A snapshot is the last checkpoint.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use tokio::sync::{mpsc, oneshot};
use weirmq_engine::Storage;
use weirmq_store::Received;

use crate::entry::{EntryId, next_index};
use crate::position::Note;
use crate::raft_types::{RaftLogId, Types};

/// The files of a snapshot.
pub(crate) enum Files {
    /// Those of whichever checkpoint is the last when they are sent.
    Stored,
    Received(Received),
}

/// Asks the engine's owner to replace the engine with one that starts from a snapshot.
pub(crate) struct Install {
    pub(crate) files: Received,
    /// The first index after the snapshot.
    pub(crate) next_index: u64,
    pub(crate) done: oneshot::Sender<()>,
}

pub(crate) struct StateMachine {
    checkpoints: Checkpoints,
    applied: SnapshotMetaOf<Types>,
    installs: mpsc::Sender<Install>,
}

#[derive(Clone)]
pub(crate) struct Checkpoints(Arc<Storage>);

impl StateMachine {
    pub(crate) fn new(storage: Arc<Storage>, installs: mpsc::Sender<Install>) -> io::Result<Self> {
        Ok(Self { applied: Note::stored(&storage)?.into_meta(), checkpoints: Checkpoints(storage), installs })
    }
}

impl RaftSnapshotBuilder<Types> for Checkpoints {
    type SnapshotData = Files;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Files>> {
        Ok(SnapshotOf::<Types, Files> { meta: Note::stored(&self.0)?.into_meta(), snapshot: Files::Stored })
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Files;
    type SnapshotBuilder = Checkpoints;

    async fn applied_state(&mut self) -> io::Result<(Option<RaftLogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            if let EntryPayload::Membership(membership) = entry.payload {
                self.applied.last_membership = StoredMembershipOf::<Types>::new(Some(entry.log_id), membership);
            }
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Checkpoints {
        self.checkpoints.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, files: Files) -> io::Result<()> {
        // At a start, openraft offers the stored snapshot if that is ahead, which it never is.
        let Files::Received(files) = files else { return Err(io::Error::other("that snapshot is installed already")) };
        let (done, installed) = oneshot::channel();
        let next_index = next_index(meta.last_log_id.map(EntryId::from));
        let stopping = || io::Error::other("the member is stopping");
        self.installs.send(Install { files, next_index, done }).await.map_err(|_| stopping())?;
        installed.await.map_err(|_| stopping())?;
        self.applied = meta.clone();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Files>>> {
        Ok(Some(self.checkpoints.build_snapshot().await?).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}
