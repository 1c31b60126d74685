//! A leader's batches on their way through Raft.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use openraft::errors::Fatal;
use openraft::raft::WriteResult;
use tokio::time::Instant;
use weirmq_core::{BatchIndex, Checkpoint, Timestamp};
use weirmq_engine::Batch;

use crate::buffers::Buffers;
use crate::entry::{EntryId, Part, Term};
use crate::position::Position;
use crate::raft_types::{Raft, Types};

const MAX_IN_FLIGHT: usize = 4;
/// One small batch is being synced while the next is being sent. More would only make them smaller.
const MAX_SMALL_IN_FLIGHT: usize = 2;
const MAX_EXPECTED_BYTES: usize = 4 << 20;
/// Raft refuses proposals while its lease has lapsed, and takes them again when that is renewed.
const RETRY_AFTER: Duration = Duration::from_millis(10);

type Results = BoxStream<'static, Result<WriteResult<Types>, Fatal<Types>>>;

pub(super) struct Proposals {
    term: Term,
    entry_bytes: usize,
    next_part: u64,
    buffers: Buffers,
    /// About the most that a recent batch has needed of its buffer.
    expected_bytes: usize,
    in_flight: VecDeque<Proposal>,
    retry_at: Option<Instant>,
}

struct Proposal {
    index: BatchIndex,
    parts: Vec<Part>,
    cut: Option<Box<Checkpoint>>,
    taken_at: Instant,
    /// While Raft has it: the outcome of each part, and how many of those are yet to come.
    results: Option<(Results, usize)>,
}

impl Proposal {
    fn bytes(&self) -> usize {
        self.parts.iter().map(|part| part.records.len()).sum()
    }
}

/// A batch that a majority has synced.
pub(super) struct Committed {
    pub(super) index: BatchIndex,
    pub(super) bytes: usize,
    pub(super) cut: Option<Box<Checkpoint>>,
    pub(super) position: Position,
    pub(super) took: Duration,
}

/// What has become of the oldest batch.
pub(super) enum ProposalOutcome {
    Committed(Committed),
    /// It and all after it have to be [submitted](Proposals::submit) again.
    Refused,
    /// It has reached the log too late to count.
    TermEnded,
}

impl Proposals {
    pub(super) fn new(term: Term, next_part: u64, entry_bytes: usize, buffers: Buffers) -> Self {
        Self { term, entry_bytes, next_part, buffers, expected_bytes: 0, in_flight: VecDeque::new(), retry_at: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        self.in_flight.len() < MAX_IN_FLIGHT
    }

    /// How large the next batch has to be before another is committed.
    ///
    /// If the first few messages of a publisher's window took every place, all the others would go as one batch, and
    /// the stages of its way would take turns where they could overlap.
    pub(super) fn least_bytes(&self) -> usize {
        let (bytes, small_bytes) = (self.in_flight.iter().map(Proposal::bytes).sum::<usize>(), self.entry_bytes / 32);
        if bytes < small_bytes && self.in_flight.len() < MAX_SMALL_IN_FLIGHT {
            return 0;
        }
        (bytes / 2).clamp(small_bytes, self.entry_bytes)
    }

    /// For a later batch.
    pub(super) fn buffer(&self) -> Vec<u8> {
        self.buffers.take(self.expected_bytes + self.expected_bytes / 8)
    }

    /// Adds a batch that was taken at this time.
    pub(super) fn push(&mut self, mut batch: Batch, at: Timestamp) {
        self.expected_bytes = batch.records.len().max(self.expected_bytes / 16 * 15).min(MAX_EXPECTED_BYTES);
        if batch.splices.bytes() > 0 {
            let mut whole = self.buffers.take(batch.bytes());
            for piece in batch.splices.pieces(&batch.records) {
                whole.extend_from_slice(piece);
            }
            batch.records = whole;
        }
        let (index, records) = (batch.index(), self.buffers.share(batch.records));
        let count = records.len().div_ceil(self.entry_bytes).max(1);
        let part = |place: usize| Part {
            term: self.term,
            number: self.next_part + place as u64,
            is_first: place == 0,
            is_last: place + 1 == count,
            at,
            records: records.slice(place * self.entry_bytes..records.len().min((place + 1) * self.entry_bytes)),
        };
        let parts = (0..count).map(part).collect();
        self.next_part += count as u64;
        self.in_flight.push_back(Proposal { index, parts, cut: batch.cut, taken_at: Instant::now(), results: None });
    }

    /// Gives Raft, in order, the batches that it does not have.
    pub(super) async fn submit(&mut self, raft: &Raft) -> io::Result<()> {
        if self.retry_at.is_some_and(|retry_at| Instant::now() < retry_at) {
            return Ok(());
        }
        self.retry_at = None;
        for proposal in self.in_flight.iter_mut().filter(|proposal| proposal.results.is_none()) {
            let results = raft.client_write_many(proposal.parts.clone()).await.map_err(io::Error::other)?;
            proposal.results = Some((results, proposal.parts.len()));
        }
        Ok(())
    }

    /// Waits for the oldest batch, or for ever if Raft does not have it. Cancelling this loses nothing.
    pub(super) async fn next_outcome(&mut self) -> io::Result<ProposalOutcome> {
        let Some((results, left)) = self.in_flight.front_mut().and_then(|oldest| oldest.results.as_mut()) else {
            return std::future::pending().await;
        };
        let last = loop {
            let result = results.next().await.unwrap_or(Err(Fatal::Stopped)).map_err(io::Error::other)?;
            match result.map(|written| EntryId::from(written.log_id)) {
                Ok(entry) if entry.term != self.term => return Ok(ProposalOutcome::TermEnded),
                Ok(entry) if *left == 1 => break entry,
                Ok(_) => *left -= 1,
                Err(_) => {
                    for proposal in &mut self.in_flight {
                        proposal.results = None;
                    }
                    self.retry_at = Some(Instant::now() + RETRY_AFTER);
                    return Ok(ProposalOutcome::Refused);
                }
            }
        };
        let oldest = self.in_flight.pop_front().expect("it has just been seen");
        let (bytes, Proposal { index, parts, cut, taken_at, .. }) = (oldest.bytes(), oldest);
        let Part { number, at, .. } = parts[parts.len() - 1];
        let position = Position { entry: Some(last), part: number, at };
        Ok(ProposalOutcome::Committed(Committed { index, bytes, cut, position, took: taken_at.elapsed() }))
    }
}
