//! The thread that writes checkpoints, and compacts between them.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use weirmq_core::Cut;
use weirmq_store::{Archive, Error, Mark};

use super::{Checkpointing, Engine, bridge, die};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A step that has failed, or waits for room, is tried again after this.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(10);
/// The disk counts as busy for so long after a checkpoint. Under a heavy load, the next one comes sooner.
const BUSY_FOR: Duration = Duration::from_secs(1);

pub(super) fn run(engine: &Engine, mut archive: Archive, cuts: &Receiver<(Cut, Mark)>) {
    let (mut pause, mut busy_until) = (RETRY_AFTER, Instant::now());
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
            busy_until = Instant::now() + BUSY_FOR;
        }
        let (step, idle_pause) = match busy_until.checked_duration_since(Instant::now()) {
            Some(busy_for) => (archive.compact_under_load(engine.clock.now().wall.0), busy_for),
            None => (archive.compact(), LOOK_AGAIN_AFTER),
        };
        pause = if survive(step, "compaction") == Some(true) { Duration::ZERO } else { idle_pause };
        *engine.usage.lock() = archive.usage();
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
