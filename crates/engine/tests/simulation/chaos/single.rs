//! A history on a single node, and what goes wrong with that: the disk, memory and the process.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use fastrand::Rng;
use weirmq_engine::Status;
use weirmq_simulator::{Checked, Client, Counter, Disturbance, Machine, Plan, Site, Tally, history, one_in, promise};
use weirmq_store::fake::Flaw;

struct Single {
    machine: Machine,
    flaw: Option<Flaw>,
    has_rule: bool,
}

pub(super) fn run(seed: u64, draw: fn(&mut Rng) -> Plan, flaw: Option<Flaw>) -> Result<Tally, String> {
    let mut random = Rng::with_seed(seed);
    let plan = draw(&mut random);
    let mut machine = Machine::boot(history::draw_hardware(seed, &plan, &mut random)).unwrap();
    plan.declare(&mut machine);
    let has_rule = plan.has_rule();
    history::run(random, plan, &mut Single { machine, flaw, has_rule })
}

impl Deref for Single {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl DerefMut for Single {
    fn deref_mut(&mut self) -> &mut Machine {
        &mut self.machine
    }
}

impl Site for Single {
    fn is_cluster(&self) -> bool {
        false
    }

    fn begin(&mut self) {
        self.hardware.disk.set_flaw(self.flaw);
    }

    fn pass_some(&mut self, time: Duration) -> Result<Duration, String> {
        self.pass(time);
        Ok(time)
    }

    fn disturb(&mut self, random: &mut Rng) -> Result<Disturbance, String> {
        let (disk, choice) = (self.hardware.disk.clone(), random.u8(..15));
        match choice {
            0..3 => disk.crash_after(random.u64(..12)),
            3 => disk.fail_writes(0.05),
            4 => disk.fail_syncs(0.05),
            5 => disk.set_capacity(Some(disk.used_bytes() + random.u64(..20_000))),
            6 => self.hardware.is_memory_short = true,
            7 => self.hardware.is_disk_short = true,
            8 => return Ok(Disturbance::Restart),
            9 => return Ok(Disturbance::StepClock),
            10 => self.stop(),
            _ => self.hardware.heal(),
        }
        Ok(if choice < 8 { Disturbance::Lasting } else { Disturbance::Done })
    }

    fn heal(&mut self) -> Checked {
        self.hardware.heal();
        Ok(())
    }

    fn is_lost(&self) -> bool {
        self.hardware.disk.is_down()
    }

    fn end(&mut self) -> Result<Counter, String> {
        let status = self.status().clone();
        if matches!(status, Status::Stopped { .. } | Status::Failed(_)) {
            self.run_to_rest();
            promise!(self.have_workers_exited(), "a worker outlives the engine: {status:?}");
        }
        Ok(match status {
            Status::Stopped { is_synced: true } => Counter::CleanStops,
            Status::Failed(_) if !self.is_lost() => Counter::FailedSyncs,
            _ => Counter::Crashes,
        })
    }

    /// After a power cut or `kill -9`, perhaps with more of them during the recovery.
    fn replace(&mut self, _: Vec<Client>, random: &mut Rng) -> Result<bool, String> {
        let (disk, mut attempts) = (self.hardware.disk.clone(), 0);
        loop {
            attempts += 1;
            if one_in(random, 4) {
                disk.revive();
            } else {
                disk.crash();
            }
            if attempts > 3 {
                self.hardware.heal();
            } else if one_in(random, 3) {
                disk.crash_after(random.u64(..8));
            }
            // A rule misses ticks only in an outage of several periods.
            let longest_ms = if self.has_rule && one_in(random, 4) { 10_000 } else { 300 };
            self.pass(Duration::from_millis(random.u64(..longest_ms)));
            match Machine::boot(self.hardware.clone()) {
                Ok(machine) if machine.is_running() && !disk.is_down() => {
                    self.machine = machine;
                    return Ok(attempts == 1);
                }
                Err(error) if error.is_damage() || attempts > 3 => return Err(format!("cannot recover: {error}")),
                Ok(machine) if attempts > 3 => return Err(format!("cannot start: {:?}", machine.status())),
                _ => {}
            }
        }
    }
}
