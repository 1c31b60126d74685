//! Writing and syncing batches. Each sync covers what arrived during the one before, so there is no batching timer.

use std::time::{Duration, Instant};

use weirmq_core::{BatchIndex, ConnectionId, Cut, Urgency};
use weirmq_store::Journal;

use super::{Checkpointing, Engine, die};

/// With the sync itself, a batch that nobody waits for is on disk within 100 ms.
const LAZY_SYNC_AFTER: Duration = Duration::from_millis(80);
/// This bounds what a start has to replay.
const CHECKPOINT_AFTER_BYTES: u64 = 64 << 20;
const RETRY_AFTER: Duration = Duration::from_millis(200);
/// A connection's task may block its thread for syncs as long as they take no more than this on average.
const QUICK_SYNC: Duration = Duration::from_micros(500);
/// The buffer that a burst has grown is kept only while it is well used.
const IDLE_BUFFER_BYTES: usize = 64 << 10;

/// The journal, and the batch on its way there.
pub(super) struct Scribe {
    journal: Journal,
    batch: Vec<u8>,
    /// A batch that the disk has refused so far, and the cut that was taken with it.
    unwritten: Option<(BatchIndex, Option<Cut>)>,
    /// A moving average.
    sync_time: Duration,
    is_finished: bool,
}

impl Scribe {
    pub(super) fn new(journal: Journal) -> Self {
        Self { journal, batch: Vec::new(), unwritten: None, sync_time: Duration::ZERO, is_finished: false }
    }

    /// Writes and syncs the broker's open batch. Returns false if the disk refuses it, and it has to be tried again.
    pub(super) fn write(&mut self, engine: &Engine, claimant: Option<ConnectionId>) -> bool {
        if self.is_finished {
            return false;
        }
        let is_retry = self.unwritten.is_some();
        let (index, cut) = self.unwritten.take().unwrap_or_else(|| self.take(engine));
        if !self.batch.is_empty() {
            let started = Instant::now();
            if let Err(error) = self.journal.append(&self.batch) {
                if !error.is_full() {
                    die(error);
                }
                engine.update_resources(|resources| resources.journal_is_stuck = true);
                self.unwritten = Some((index, cut));
                return false;
            }
            self.journal.sync().unwrap_or_else(|error| die(error));
            let took = started.elapsed();
            engine.sync_seconds.observe(took.as_secs_f64());
            self.sync_time = (self.sync_time * 15 + took) / 16;
        }
        let mut broker = engine.lock();
        broker.synced(index);
        claimant.into_iter().for_each(|id| broker.forget_woken(id));
        broker.state().syncs_are_quick = self.sync_time <= QUICK_SYNC;
        drop(broker);

        engine.synced.send_replace(index);
        if let Some(cut) = cut {
            engine.cuts.send((cut, self.journal.mark())).expect("the archiver never ends");
        }
        if is_retry {
            engine.update_resources(|resources| resources.journal_is_stuck = false);
        }
        if self.journal.wants_room() {
            let _ = engine.upkeep_bell.try_send(());
        }
        true
    }

    fn take(&mut self, engine: &Engine) -> (BatchIndex, Option<Cut>) {
        if self.batch.len() < self.batch.capacity() / 16 {
            self.batch.clear();
            self.batch.shrink_to(IDLE_BUFFER_BYTES.max(self.batch.capacity() / 2));
        }
        let mut broker = engine.lock();
        let index = broker.take_batch(&mut self.batch);
        let cuts = match broker.state().checkpoint {
            Checkpointing::Idle => self.journal.bytes_since_mark() >= CHECKPOINT_AFTER_BYTES,
            Checkpointing::Wanted => true,
            Checkpointing::Writing => false,
        };
        if cuts {
            broker.state().checkpoint = Checkpointing::Writing;
        }
        // A checkpoint after the record of a clean stop would hide that record.
        (index, (cuts && !broker.is_stopped()).then(|| broker.cut()))
    }

    /// Writes the last batches of a broker that has stopped. Returns false if the disk is too full for them.
    pub(super) fn finish(&mut self, engine: &Engine) -> bool {
        let is_written = self.write(engine, None) && self.write(engine, None);
        self.is_finished = true;
        self.journal.seal().unwrap_or_else(|error| die(error));
        is_written
    }
}

impl Engine {
    /// Writes the batch for a connection that has [claimed](super::hold::Hold::claim_sync) it, and takes its turn next.
    pub(crate) fn sync_here(&self, claimant: ConnectionId) {
        let is_written = self.scribe.try_lock().is_some_and(|mut scribe| scribe.write(self, Some(claimant)));
        let mut broker = self.lock();
        broker.state().known_urgency = Urgency::Never;
        broker.state().is_batch_owed |= !is_written;
    }
}

pub(super) fn run(engine: &Engine) {
    loop {
        while !engine.scribe.lock().write(engine, None) {
            std::thread::sleep(RETRY_AFTER);
        }
        let (mut state, mut deadline) = (engine.state.lock(), None);
        loop {
            state.known_urgency = state.urgency();
            match state.urgency() {
                Urgency::Never => {
                    deadline = None;
                    engine.journal_bell.wait(&mut state);
                }
                Urgency::Soon
                    if !engine
                        .journal_bell
                        .wait_until(&mut state, *deadline.get_or_insert(Instant::now() + LAZY_SYNC_AFTER))
                        .timed_out() => {}
                Urgency::Soon | Urgency::Now => break,
            }
        }
        (state.known_urgency, state.is_batch_owed) = (Urgency::Now, false);
    }
}
