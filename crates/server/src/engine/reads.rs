//! The threads that read from the store for the broker, which never waits for the disk itself.

use std::time::Duration;

use crossbeam_channel::Receiver;
use weirmq_core::{Answer, Read};

use super::{Engine, bridge};

const TRIES: u32 = 30;
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(super) fn run(engine: &Engine, requests: &Receiver<Read>) {
    for read in requests {
        let answer = engine.read(&read);
        let mut broker = engine.lock();
        broker.answer(read, answer);
        broker.catch_up();
    }
}

impl Engine {
    /// Blocks. An error that may pass, such as a lack of file descriptors, counts as damage only if it lasts.
    pub(crate) fn read(&self, read: &Read) -> Answer {
        let mut tries = 0;
        loop {
            tries += 1;
            match bridge::answer(&self.reader, read) {
                Ok(answer) => return answer,
                Err(error) if tries == TRIES => return Answer::Damaged(error.to_string()),
                Err(error) => tracing::warn!("trying again in a second: {error}"),
            }
            std::thread::sleep(RETRY_AFTER);
        }
    }
}
