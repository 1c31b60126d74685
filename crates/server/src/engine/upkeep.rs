//! The thread that prepares journal files, measures memory and disk, and sees to it that garbage is reclaimed.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use weirmq_store::{Allocator, Error};

use super::alarms::Gauges;
use super::{Checkpointing, Engine, die};

const EVERY: Duration = Duration::from_secs(1);
const RECLAIM_AFTER: Duration = Duration::from_secs(10);
/// On a full disk, each try costs a file's worth of writing.
const FULL_DISK_PAUSE: Duration = Duration::from_millis(250);

pub(super) fn run(engine: &Engine, mut allocator: Allocator, mut gauges: Gauges, rings: &Receiver<()>) {
    let mut garbage_since: Option<Instant> = None;
    loop {
        let has_more = allocator.top_up().inspect_err(|error| match error {
            Error::Sync { .. } => die(error),
            _ if error.is_full() => {}
            _ => tracing::error!("cannot prepare a journal file: {error}"),
        });
        if let Ok(true) = has_more {
            continue;
        }
        let is_short = engine.update_resources(|resources| {
            resources.room_is_short = has_more.is_err();
            gauges.measure(resources);
            resources.has_disk_alarm()
        });

        let mut broker = engine.lock();
        garbage_since = broker.has_garbage().then(|| garbage_since.unwrap_or_else(Instant::now));
        if garbage_since.is_some_and(|since| is_short || since.elapsed() >= RECLAIM_AFTER)
            && broker.state().checkpoint == Checkpointing::Idle
        {
            (broker.state().checkpoint, garbage_since) = (Checkpointing::Wanted, None);
        }
        drop(broker);
        if has_more.is_err() {
            std::thread::sleep(FULL_DISK_PAUSE);
        }
        if rings.recv_timeout(EVERY).is_err() {
            allocator.note_pause();
        }
    }
}
