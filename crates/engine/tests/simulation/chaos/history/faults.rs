//! What goes wrong: the disk, the clock, memory, sockets and the process.

use std::mem;
use std::time::Duration;

use weirmq_engine::Status;

use super::History;
use crate::chaos::model::{Checked, promise};
use crate::chaos::plan::one_in;
use crate::chaos::tally::Counter;
use crate::machine::Machine;

impl History {
    pub(super) fn disturb(&mut self) -> Checked {
        let disk = self.machine.hardware.disk.clone();
        let choice = self.random.u8(..15);
        self.is_troubled |= choice < 8;
        match choice {
            0..3 => disk.crash_after(self.random.u64(..12)),
            3 => disk.fail_writes(0.05),
            4 => disk.fail_syncs(0.05),
            5 => disk.set_capacity(Some(disk.used_bytes() + self.random.u64(..20_000))),
            6 => self.machine.hardware.is_memory_short = true,
            7 => self.machine.hardware.is_disk_short = true,
            8 => return self.restart(),
            9 => self.step_clock(),
            10 => self.machine.stop(),
            _ => self.heal(),
        }
        Ok(())
    }

    /// The model dates a command by when it was sent, so the clock steps only while none waits.
    fn step_clock(&mut self) {
        let is_publishing = self.publishers.iter().any(|publisher| self.machine.has_commands(publisher.client.id));
        if !is_publishing && self.has_acted_on_settlements() {
            let step_ms = self.random.i64(-1500..1500);
            self.machine.hardware.offset_ms += step_ms;
            self.model.stepped_back_ms += step_ms.min(0).unsigned_abs();
        }
    }

    pub(super) fn disturb_socket(&mut self) {
        let (index, choice) = (self.random.usize(..8), self.random.u8(..8));
        let Some(client) = self.clients().nth(index) else { return };
        match choice {
            0 => client.set_fast(false),
            1 | 2 => client.set_fast(true),
            _ => client.finish_write(),
        }
    }

    /// Slows a publisher's input down, or lets more of it arrive, which may end in the middle of a frame.
    pub(super) fn let_input_through(&mut self) {
        for publisher in &mut self.publishers {
            if self.model.plan.is_tight && one_in(&mut self.random, 8) {
                publisher.client.slow_down_input();
            }
            publisher.client.let_through(self.random.usize(..12_000));
        }
    }

    pub(super) fn heal(&mut self) {
        let hardware = &mut self.machine.hardware;
        hardware.disk.fail_writes(0.0);
        hardware.disk.fail_syncs(0.0);
        hardware.disk.set_capacity(None);
        hardware.disk.revive();
        (hardware.is_memory_short, hardware.is_disk_short) = (false, false);
    }

    /// Ends the process, by force unless the engine has ended, and starts another.
    pub(super) fn restart(&mut self) -> Checked {
        let status = self.machine.status().clone();
        if matches!(status, Status::Stopped { .. } | Status::Failed(_)) {
            self.machine.run_to_rest();
            promise!(self.machine.have_workers_exited(), "a worker outlives the engine: {status:?}");
        }
        for id in self.clients().map(|client| client.id).collect::<Vec<_>>() {
            self.machine.reveal_output(id);
        }
        self.hear()?;
        let counter = match status {
            Status::Stopped { is_synced: true } => Counter::CleanStops,
            Status::Failed(_) if !self.machine.hardware.disk.is_down() => Counter::FailedSyncs,
            _ => Counter::Crashes,
        };
        self.tally.add(counter, 1);
        self.count_activity();
        self.consumers.clear();
        for publisher in mem::take(&mut self.publishers) {
            self.unanswered.extend(publisher.unanswered());
        }
        let attempts = self.boot()?;
        self.model.restart(counter == Counter::CleanStops && attempts == 1);
        self.read_controls()
    }

    /// After a power cut or `kill -9`, perhaps with more of them during the recovery. Returns how many tries it took.
    fn boot(&mut self) -> Result<u32, String> {
        let (disk, mut attempts) = (self.machine.hardware.disk.clone(), 0);
        loop {
            attempts += 1;
            if one_in(&mut self.random, 4) {
                disk.revive();
            } else {
                disk.crash();
            }
            if attempts > 3 {
                self.heal();
            } else if one_in(&mut self.random, 3) {
                disk.crash_after(self.random.u64(..8));
            }
            self.machine.pass(Duration::from_millis(self.random.u64(..300)));
            match Machine::boot(self.machine.hardware.clone()) {
                Ok(machine) if machine.is_running() && !disk.is_down() => {
                    self.machine = machine;
                    return Ok(attempts);
                }
                Err(error) if error.is_damage() || attempts > 3 => return Err(format!("cannot recover: {error}")),
                Ok(machine) if attempts > 3 => return Err(format!("cannot start: {:?}", machine.status())),
                _ => {}
            }
        }
    }
}
