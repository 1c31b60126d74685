//! The thread that writes checkpoints, and compacts between them.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use weirmq_core::Cut;
use weirmq_store::{Archive, Error, Mark};

use super::{Checkpointing, Engine, bridge, die};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A step that has failed, or waits for room, is tried again after this.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(10);
/// From this load on, merges that can wait do.
const HEAVY_RECORDS_PER_S: f64 = 20_000.0;
const LOAD_WINDOW: Duration = Duration::from_millis(500);

pub(super) fn run(engine: &Engine, mut archive: Archive, cuts: &Receiver<(Cut, Mark)>) {
    let (mut pause, mut load) = (RETRY_AFTER, Load { since: Instant::now(), records: 0, was_heavy: false });
    loop {
        if let Ok((cut, mark)) = cuts.recv_timeout(pause) {
            let is_written = survive(archive.checkpoint(bridge::checkpoint(cut, mark)), "a checkpoint").is_some();
            let frozen = engine.lock().end_checkpoint(is_written);
            drop(frozen);
            engine.update_resources(|resources| resources.checkpoint_is_stuck = !is_written);
            if !is_written {
                survive(archive.compact(), "compaction");
                std::thread::sleep(RETRY_AFTER);
            }
            engine.lock().state().checkpoint = if is_written { Checkpointing::Idle } else { Checkpointing::Wanted };
        }
        let (step, idle_pause) = match load.is_heavy(engine) {
            true => (archive.compact_under_load(engine.clock.now().wall.0), LOAD_WINDOW),
            false => (archive.compact(), LOOK_AGAIN_AFTER),
        };
        pause = if survive(step, "compaction") == Some(true) { Duration::ZERO } else { idle_pause };
        *engine.usage.lock() = archive.usage();
    }
}

/// How fast the journal grows.
struct Load {
    /// When the present window began, and the count of records then.
    since: Instant,
    records: u64,
    /// In the window before.
    was_heavy: bool,
}

impl Load {
    fn is_heavy(&mut self, engine: &Engine) -> bool {
        if self.since.elapsed() >= LOAD_WINDOW {
            let records = engine.lock().journaled_records();
            let per_second = (records - self.records) as f64 / self.since.elapsed().as_secs_f64();
            *self = Self { since: Instant::now(), records, was_heavy: per_second >= HEAVY_RECORDS_PER_S };
        }
        self.was_heavy
    }
}

/// A failed step changes nothing, and can be tried again, unless it was a sync that failed.
fn survive<T>(result: Result<T, Error>, step: &str) -> Option<T> {
    match &result {
        Err(error @ Error::Sync { .. }) => die(error),
        Err(error) if error.is_full() => tracing::debug!("{step} waits for room: {error}"),
        Err(error) => tracing::error!("{step} has failed: {error}"),
        Ok(_) => {}
    }
    result.ok()
}
