//! A cluster as the place of a history. Its clients connect to whichever node serves.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use fastrand::Rng;
use weirmq_engine::Status;
use weirmq_simulator::{Checked, Client, Counter, Disturbance, Machine, Plan, Site, Tally, history, one_in, promise};

use crate::cluster::Cluster;
use crate::events::Event;
use crate::replica::Flaw;

/// What a history has come to.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Summary {
    pub(crate) clients: Tally,
    pub(crate) cluster: Tally<Event>,
    pub(crate) longest_failover: Duration,
}

struct Served {
    cluster: Cluster,
    /// From when on no fault has come, or will.
    calm_since: Option<Duration>,
    /// How many engines had led when the clients came to the front.
    leaders: usize,
}

pub(crate) fn run(seed: u64, flaw: Option<Flaw>) -> Result<Summary, String> {
    let mut random = Rng::with_seed(seed);
    let plan = Plan::draw(&mut random);
    let hardware = history::draw_hardware(seed, &plan, &mut random);
    let (count, has_data) = (if one_in(&mut random, 4) { 5 } else { 3 }, one_in(&mut random, 3));
    if has_data {
        let mut single = Machine::boot(hardware.clone()).unwrap();
        plan.declare(&mut single);
        single.want_sync();
        single.run_to_rest();
    }
    let mut cluster = Cluster::new(count, one_in(&mut random, 3).into(), hardware, flaw, random.fork());
    cluster.tally.add(Event::FiveNodes, (count == 5).into());
    cluster.tally.add(Event::FormedFromData, has_data.into());
    cluster.faults.are_active = one_in(&mut random, 3);
    let mut served = Served { cluster, calm_since: None, leaders: 0 };
    let clients = served.form().and_then(|()| {
        if !has_data {
            plan.declare(&mut served);
        }
        history::run(random, plan, &mut served)
    });
    let Cluster { now, mut tally, faults, .. } = served.cluster;
    let clients = clients.map_err(|broken| format!("at {now:?}: {broken}"))?;
    tally.add(Event::VirtualSeconds, now.as_secs());
    Ok(Summary { clients, cluster: tally, longest_failover: faults.longest_failover })
}

impl Served {
    fn form(&mut self) -> Checked {
        self.cluster.form()?;
        self.leaders = self.cluster.leases.count();
        Ok(())
    }
}

impl Deref for Served {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.cluster.front().machine
    }
}

impl DerefMut for Served {
    fn deref_mut(&mut self) -> &mut Machine {
        &mut self.cluster.engines.all.get_mut(&self.cluster.front).expect("the front is kept").machine
    }
}

impl Site for Served {
    fn is_cluster(&self) -> bool {
        true
    }

    fn begin(&mut self) {}

    fn pass_some(&mut self, time: Duration) -> Result<Duration, String> {
        let (start, node, was_serving) = (self.cluster.now, self.cluster.front().node, self.is_serving());
        loop {
            let has_run = self.cluster.step(start + time)?.contains(&node);
            promise!(self.calm_since.is_none() || self.is_serving(), "the leader stops serving without a fault");
            if has_run || self.cluster.now == start + time || self.is_serving() != was_serving || self.is_lost() {
                return Ok(self.cluster.now - start);
            }
        }
    }

    fn disturb(&mut self, _: &mut Rng) -> Result<Disturbance, String> {
        let disturbance = self.cluster.disturb_any();
        self.cluster.set_time(self.cluster.now).map(|()| disturbance)
    }

    fn heal(&mut self) -> Checked {
        self.cluster.end_faults()
    }

    fn is_lost(&self) -> bool {
        let front = self.cluster.front();
        !front.is_alive || front.is_retired() || self.cluster.leases.latest != Some(self.cluster.front)
    }

    fn end(&mut self) -> Result<Counter, String> {
        Ok(match self.status() {
            _ if self.cluster.front().told().has_stopped_cleanly => Counter::CleanStops,
            Status::Failed(_) => Counter::FailedSyncs,
            _ => Counter::Crashes,
        })
    }

    fn replace(&mut self, clients: Vec<Client>, _: &mut Rng) -> Result<bool, String> {
        let old = self.cluster.engines.all.get_mut(&self.cluster.front).expect("the front is kept");
        old.has_clients = false;
        // Whoever has closed its clients cannot be asked for more.
        if old.is_alive && old.machine.is_running() {
            self.cluster.tally.add(Event::LeftBehind, clients.len() as u64);
            old.left_behind = clients;
        }
        self.cluster.await_leader()?;
        let leaders = self.cluster.leases.count();
        Ok(std::mem::replace(&mut self.leaders, leaders) + 1 == leaders)
    }

    fn is_waiting(&self) -> bool {
        let (taken, committed) = self.broker().batches();
        !self.is_serving() || self.is_journal_woken || self.is_checkpointing() || taken > committed
    }

    fn has_recovered(&mut self) -> Result<bool, String> {
        self.cluster.end_faults()?;
        self.cluster.check_progress()?;
        let is_whole = self.cluster.is_whole()?;
        if is_whole {
            let faults = &mut self.cluster.faults;
            (faults.healed_at, faults.is_well) = (None, true);
        }
        Ok(is_whole)
    }

    fn expect_calm(&mut self) {
        self.calm_since = Some(self.cluster.now);
    }

    fn check_end(&self) -> Checked {
        let has_agreed = self.cluster.agreement.unanimous_at > self.calm_since;
        let running = self.cluster.engines.all.values().filter(|engine| engine.is_alive);
        let notes: Vec<_> = running.map(|engine| (engine.node, engine.machine.storage().note())).collect();
        promise!(has_agreed, "the members never come to a checkpoint at the same index: {notes:02x?}");
        Ok(())
    }
}
