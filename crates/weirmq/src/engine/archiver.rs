//! The thread that writes checkpoints, and compacts between them.

use std::time::Duration;

use crossbeam_channel::Receiver;
use weirmq_core::Cut;
use weirmq_store::{Archive, Error, Mark};

use super::{Checkpointing, Engine, bridge, die};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A step that has failed, or waits for room, is tried again after this.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(10);

pub(super) fn run(engine: &Engine, mut archive: Archive, cuts: &Receiver<(Cut, Mark)>) {
    let mut pause = RETRY_AFTER;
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
        let has_more = survive(archive.compact(), "compaction") == Some(true);
        pause = if has_more { Duration::ZERO } else { LOOK_AGAIN_AFTER };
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
