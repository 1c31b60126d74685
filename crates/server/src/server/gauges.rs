//! Measures the process's memory and the data directory's free space, for the engine's alarms.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{io, thread};

use parking_lot::Mutex;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::config::Config;
use crate::engine::{Host, Measurement};

/// After this, the last known free space is used.
const FREE_SPACE_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Gauges {
    system: Arc<Mutex<System>>,
    free_space: Arc<Mutex<FreeSpace>>,
    memory_limit_bytes: u64,
    disk_limit_bytes: u64,
}

impl Gauges {
    /// Relative limits are shares of `total_memory_bytes`. The data directory must exist.
    pub(super) fn start(config: &Config, total_memory_bytes: u64) -> io::Result<Self> {
        let data_dir = config.data_dir.clone();
        let free_bytes = move || rustix::fs::statvfs(&data_dir).map_or(u64::MAX, |disk| disk.f_bavail * disk.f_frsize);
        Ok(Self {
            system: Arc::new(Mutex::new(System::new())),
            free_space: Arc::new(Mutex::new(FreeSpace::start(free_bytes)?)),
            memory_limit_bytes: config.memory_high_watermark.bytes(total_memory_bytes),
            disk_limit_bytes: config.disk_free_limit.bytes(total_memory_bytes),
        })
    }

    fn memory_bytes(&self) -> u64 {
        let own = Pid::from_u32(std::process::id());
        let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
        let mut system = self.system.lock();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, memory);
        // At least one byte, so that a watermark of zero blocks publishing wherever the size is unknown.
        system.process(own).map_or(0, |process| process.memory()).max(1)
    }
}

impl Host for Gauges {
    fn release_thread_memory(&self) {
        crate::memory::release_own();
    }

    fn measure(&self) -> Measurement {
        Measurement {
            memory_bytes: self.memory_bytes(),
            memory_limit_bytes: self.memory_limit_bytes,
            disk_free_bytes: self.free_space.lock().bytes(),
            disk_limit_bytes: self.disk_limit_bytes,
        }
    }
}

/// Asks the file system on a thread of its own. A network file system that hangs does not answer even this, and the
/// alarm about it must still be raised.
struct FreeSpace {
    questions: Sender<()>,
    answers: Receiver<u64>,
    is_asking: bool,
    last_bytes: u64,
}

impl FreeSpace {
    fn start(measure: impl Fn() -> u64 + Send + 'static) -> io::Result<Self> {
        let last_bytes = measure();
        let (questions, asked) = mpsc::channel();
        let (answer, answers) = mpsc::channel();
        let run = move || asked.iter().try_for_each(|()| answer.send(measure()));
        thread::Builder::new().name("free-space".to_owned()).spawn(run)?;
        Ok(Self { questions, answers, is_asking: false, last_bytes })
    }

    fn bytes(&mut self) -> u64 {
        if !self.is_asking {
            self.is_asking = self.questions.send(()).is_ok();
        }
        if let Ok(bytes) = self.answers.recv_timeout(FREE_SPACE_TIMEOUT) {
            (self.last_bytes, self.is_asking) = (bytes, false);
        }
        self.last_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_system_that_hangs_leaves_the_last_figure() {
        let (file_system, figures) = mpsc::channel();
        file_system.send(1).unwrap();
        let mut free_space = FreeSpace::start(move || figures.recv().unwrap_or(0)).unwrap();
        assert_eq!([free_space.bytes(), free_space.bytes()], [1, 1]);
        file_system.send(2).unwrap();
        assert!((0..600).any(|_| free_space.bytes() == 2));
    }
}
