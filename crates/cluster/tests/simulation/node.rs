//! One machine of the cluster: its disk, its clocks, what is wrong with it, and the process that runs there.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use weirmq_cluster::{Member, Overview, Settings};
use weirmq_core::Timestamp;
use weirmq_engine::Status;
use weirmq_simulator::{Checked, Hardware, promise};
use weirmq_store::fake::FakeDisk;

use crate::events;
use crate::network::Network;
use crate::process::{FakeHost, Process};
use crate::replica::{Engine, Flaw};

/// An engine that has more to do goes on after this time.
const BUSY_PAUSE: Duration = Duration::from_micros(500);
pub(crate) const USUAL_WORK_US: u64 = 700;

/// By the order in which they were started.
#[derive(Default)]
pub(crate) struct Engines {
    pub(crate) all: BTreeMap<u64, Engine>,
    started: u64,
}

impl Engines {
    fn of(&mut self, node: usize) -> impl Iterator<Item = &mut Engine> {
        self.all.values_mut().filter(move |engine| engine.node == node && engine.is_alive)
    }
}

pub(crate) struct Node {
    pub(crate) hardware: Hardware,
    pub(crate) process: Option<Process>,
    /// When it starts a process, if it has none.
    pub(crate) starts_at: Duration,
    pub(crate) is_paused: bool,
    pub(crate) is_disk_stalled: bool,
    /// Whether writes or syncs fail now and then.
    pub(crate) is_disk_flaky: bool,
    /// Whether its process has met a disk that gives it a reason to fail.
    pub(crate) may_fail: bool,
    pub(crate) is_stopping: bool,
    /// Blocking work takes up to this long.
    pub(crate) most_work_us: u64,
    /// When it next runs, unless something wakes it.
    pub(crate) runs_at: Duration,
    pub(crate) settings: Settings,
    number: usize,
    network: Network,
    flaw: Option<Flaw>,
    /// How fast its monotonic clock runs, in thousandths.
    clock_rate: u32,
    /// Its timers fire up to this late.
    timer_grain: Duration,
    random: Rng,
}

impl Node {
    pub(crate) fn new(
        number: usize,
        settings: Settings,
        hardware: Hardware,
        network: Network,
        flaw: Option<Flaw>,
        mut random: Rng,
    ) -> Self {
        Self {
            hardware,
            process: None,
            starts_at: Duration::from_millis(random.u64(..300)),
            is_paused: false,
            is_disk_stalled: false,
            is_disk_flaky: false,
            may_fail: false,
            is_stopping: false,
            most_work_us: USUAL_WORK_US,
            runs_at: Duration::ZERO,
            number,
            settings,
            network,
            flaw,
            clock_rate: random.u32(980..=1020),
            timer_grain: Duration::from_millis(random.u64(3..16)),
            random,
        }
    }

    pub(crate) fn member(&self) -> Option<&Member> {
        self.process.as_ref().map(|process| &*process.member)
    }

    pub(crate) fn overview(&self) -> Option<Overview> {
        self.process.as_ref().map(Process::overview)
    }

    pub(crate) fn next_run(&self) -> Option<Duration> {
        let Some(process) = &self.process else { return Some(self.starts_at) };
        let work = process.next_work().filter(|_| !self.is_disk_stalled);
        (!self.is_paused).then(|| work.map_or(self.runs_at, |at| at.min(self.runs_at)))
    }

    /// Tells it and its engines the time.
    pub(crate) fn set_time(&mut self, now: Duration, engines: &mut Engines) {
        self.hardware.elapsed = now;
        for Engine { machine, .. } in engines.of(self.number) {
            (machine.hardware.elapsed, machine.hardware.offset_ms) = (now, self.hardware.offset_ms);
            machine.hardware.is_disk_short = self.hardware.is_disk_short;
            machine.hardware.is_memory_short = self.hardware.is_memory_short;
            (machine.is_frozen, machine.is_disk_stalled) = (self.is_paused, self.is_disk_stalled);
            machine.read_clock();
            if machine.is_journal_woken {
                self.runs_at = now;
            }
        }
    }

    pub(crate) fn run(&mut self, engines: &mut Engines) -> Checked {
        let (now, wall) = (self.hardware.elapsed, Timestamp(self.hardware.wall_ms()));
        events::enter(now, self.number);
        let Some(process) = &mut self.process else { return self.start(engines) };
        let mut is_busy = false;
        for engine in engines.of(self.number) {
            is_busy |= engine.work(&mut self.random)?;
            promise!(
                self.is_disk_stalled || !engine.is_retired() || engine.machine.have_workers_exited(),
                "a worker outlives its engine"
            );
            engine.lend();
        }
        let passed = (now - std::mem::replace(&mut process.ran_at, now)) * self.clock_rate / 1000;
        process.run(passed, wall, (!self.is_disk_stalled).then_some(now));
        process.schedule_work(now, self.most_work_us, &mut self.random);
        for engine in engines.of(self.number) {
            engine.take_back()?;
            is_busy |= !engine.has_clients && engine.machine.can_work();
        }
        is_busy |= self.adopt_engines(engines);
        self.runs_at = now + if is_busy { BUSY_PAUSE } else { self.timer_grain };
        events::take_panic().map_or(Ok(()), |panic| Err(format!("panic: {panic}")))
    }

    fn start(&mut self, engines: &mut Engines) -> Checked {
        let Hardware { disk, elapsed: now, .. } = self.hardware.clone();
        let host = FakeHost::new(self.number, self.network.clone(), self.flaw, Timestamp(self.hardware.wall_ms()));
        self.network.0.lock().powerless.remove(&self.number);
        (self.may_fail, self.is_stopping) = (self.may_fail || self.is_disk_flaky, false);
        match Process::start(self.settings.clone(), disk.clone(), host, now) {
            Ok(process) => self.process = Some(process),
            Err(weirmq_cluster::Error::Store(error)) if error.is_damage() => return Err(error.to_string()),
            Err(_) if self.may_fail => self.kill(true, engines),
            // Only a node that has a journal has set room aside with which to start.
            Err(weirmq_cluster::Error::Store(error)) if error.is_full() && !has_journal(&disk) => {
                self.kill(true, engines)
            }
            Err(error) => return Err(format!("n{} cannot start: {error}", self.number)),
        }
        self.adopt_engines(engines);
        self.runs_at = now;
        Ok(())
    }

    /// Returns whether there were any.
    fn adopt_engines(&mut self, engines: &mut Engines) -> bool {
        let (new, before) = (self.process.iter().flat_map(Process::take_new_engines), engines.started);
        for handle in new {
            engines.started += 1;
            engines.all.insert(engines.started, Engine::new(handle, self.number, self.hardware.clone()));
        }
        engines.started > before
    }

    /// Ends a process that has exited, or failed, or lost its power. Returns whether it has stopped cleanly.
    pub(crate) fn reap(&mut self, engines: &mut Engines) -> Result<Option<bool>, String> {
        let Some(process) = &self.process else { return Ok(None) };
        let failure = engines.of(self.number).find_map(|engine| match engine.machine.status() {
            Status::Failed(cause) => Some(Err(cause.clone())),
            _ => None,
        });
        let (exit, is_down) = (process.exit().or(failure), self.hardware.disk.is_down());
        match &exit {
            None if !is_down => return Ok(None),
            Some(Err(cause)) if !self.may_fail || cause.contains("is damaged") => {
                return Err(format!("n{} has failed: {cause}", self.number));
            }
            Some(Ok(())) if !self.is_stopping => return Err(format!("n{} has stopped unasked", self.number)),
            _ => events::trace(format_args!("n{} has ended: {exit:?}", self.number)),
        }
        let loses_power = is_down || self.random.bool();
        self.kill(loses_power, engines);
        Ok(Some(exit == Some(Ok(()))))
    }

    /// As SIGTERM does.
    pub(crate) fn stop(&mut self) {
        if let Some(member) = self.member() {
            member.stop();
            (self.is_stopping, self.runs_at) = (true, self.hardware.elapsed);
        }
    }

    /// Cuts the power, or else acts as `kill -9`. Another process starts after a while.
    pub(crate) fn kill(&mut self, loses_power: bool, engines: &mut Engines) {
        if loses_power {
            self.network.0.lock().powerless.insert(self.number);
            self.hardware.disk.crash();
        } else {
            self.hardware.disk.revive();
        }
        for engine in engines.of(self.number) {
            (engine.is_alive, engine.machine.is_frozen) = (false, true);
        }
        (self.process, self.is_paused, self.may_fail) = (None, false, self.random.u8(..5) == 0);
        // The power may go again, during the recovery or soon after.
        if self.may_fail {
            self.hardware.disk.crash_after(self.random.u64(..12));
        }
        let most_ms = if self.random.bool() { 200 } else { 2000 };
        self.starts_at = self.hardware.elapsed + Duration::from_millis(self.random.u64(1..most_ms));
    }

    pub(crate) fn heal(&mut self) {
        self.hardware.heal();
        (self.is_paused, self.is_disk_stalled, self.is_disk_flaky) = (false, false, false);
        (self.most_work_us, self.hardware.offset_ms) = (USUAL_WORK_US, 0);
        self.starts_at = self.starts_at.min(self.hardware.elapsed + Duration::from_millis(100));
    }
}

fn has_journal(disk: &FakeDisk) -> bool {
    disk.files().keys().any(|name| name.starts_with("journal-"))
}
