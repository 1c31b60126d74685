//! The log as openraft sees it.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use futures_util::{Stream, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use tokio::time::Instant;

use super::Log;
use crate::entry::next_index;
use crate::identity::IdentityFile;
use crate::raft_types::{RaftEntry, RaftLogId, RaftVote, Types};

#[derive(Clone)]
pub(crate) struct LogStorage {
    pub(crate) log: Arc<Log>,
    pub(crate) identity: Arc<IdentityFile>,
}

fn half_open(range: impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(start) => *start,
        Bound::Excluded(start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(end) => end.saturating_add(1),
        Bound::Excluded(end) => *end,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}

impl RaftLogReader<Types> for LogStorage {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<RaftEntry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let (mut range, mut entries) = (half_open(range), Vec::new());
        range.start = range.start.max(self.log.held().start);
        loop {
            let read = self.log.read(range.clone()).await?;
            if read.is_empty() {
                return Ok(entries);
            }
            range.start += read.len() as u64;
            entries.extend(read.into_iter().map(RaftEntry::from));
        }
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<RaftEntry>> {
        Ok(self.log.read(start..end).await?.into_iter().map(RaftEntry::from).collect())
    }

    /// openraft calls this for all that is newly committed, and holds the result in memory at once. The state machine
    /// needs no parts, since the engine reads them at its own pace.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<RaftEntry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        stream::iter(self.log.outline(half_open(range)).into_iter().map(|entry| Ok(entry.into())))
    }

    async fn read_vote(&mut self) -> io::Result<Option<RaftVote>> {
        Ok(self.identity.get().vote.map(Into::into))
    }
}

impl RaftLogStorage<Types> for LogStorage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let index = &self.log.state.lock().index;
        Ok(LogState { last_purged_log_id: index.purged().map(Into::into), last_log_id: index.last().map(Into::into) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &RaftVote) -> io::Result<()> {
        // openraft takes a saved vote to mean that all before it is synced.
        self.log.flush().await;
        let (identity, vote) = (self.identity.clone(), (*vote).into());
        self.log.state.lock().queue.voting_since = Some(Instant::now());
        let saved = self.log.host.run(move || identity.change(|identity| identity.vote = Some(vote))).await;
        self.log.state.lock().queue.voting_since = None;
        saved.map_err(io::Error::other)
    }

    async fn save_committed(&mut self, committed: Option<RaftLogId>) -> io::Result<()> {
        self.log.state.lock().committed = committed.map(Into::into);
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<RaftLogId>> {
        Ok(self.log.committed().map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry> + Send,
    {
        self.log.append(entries.into_iter().map(Into::into).collect(), flushed)
    }

    async fn truncate_after(&mut self, last: Option<RaftLogId>) -> io::Result<()> {
        self.log.truncate(next_index(last.map(Into::into))).await;
        Ok(())
    }

    async fn purge(&mut self, id: RaftLogId) -> io::Result<()> {
        self.log.purge(id.into());
        Ok(())
    }
}
