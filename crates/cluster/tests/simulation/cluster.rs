//! The nodes and their network under one virtual clock, and what is checked after each step.

use std::time::Duration;

use fastrand::Rng;
use weirmq_cluster::{Member, MemberRow, Overview, Settings};
use weirmq_simulator::{Checked, Hardware, Tally, promise};
use weirmq_store::fake::FakeDisk;

use crate::agreement::Agreement;
use crate::events::{self, Event};
use crate::faults::Faults;
use crate::leases::Leases;
use crate::members::{Operator, has_its_role};
use crate::network::Network;
use crate::node::{Engines, Node};
use crate::replica::{Engine, Flaw};

/// From the end of all faults until the cluster is whole.
///
/// A snapshot whose other end has lost its power is given up after 10 s, and one that is refused meanwhile waits 3 s.
pub(crate) const RECOVERY_TIME: Duration = Duration::from_secs(16);

pub(crate) struct Cluster {
    pub(crate) now: Duration,
    pub(crate) nodes: Vec<Node>,
    pub(crate) engines: Engines,
    pub(crate) network: Network,
    pub(crate) faults: Faults,
    pub(crate) operator: Operator,
    pub(crate) leases: Leases,
    pub(crate) agreement: Agreement,
    pub(crate) tally: Tally<Event>,
    pub(crate) random: Rng,
    /// The engine that the clients are connected to.
    pub(crate) front: u64,
    /// What the members log, if a test wants to read that.
    pub(crate) log: Option<Vec<String>>,
}

pub(crate) fn name_of(node: usize) -> String {
    format!("n{node}")
}

pub(crate) fn number_of(name: &str) -> usize {
    name[1..].parse().expect("it is a node's name")
}

impl Cluster {
    /// The last of the `count` nodes that form it has the disk of `hardware`. They do not know of the `spares`.
    pub(crate) fn new(count: usize, spares: usize, hardware: Hardware, flaw: Option<Flaw>, mut random: Rng) -> Self {
        events::listen();
        fastrand::seed(random.u64(..));
        let network = Network::new(random.fork());
        let entry_bytes = random.choice([200, 1000, 4000, 256 << 10]).unwrap();
        let nodes = (0..count + spares).map(|node| {
            let peers = (0..count).chain([node]).map(|peer| (name_of(peer), peer.to_string()));
            let mut hardware = hardware.clone();
            hardware.disk = if node + 1 == count { hardware.disk } else { FakeDisk::new(random.u64(..)) };
            hardware.options.broker.seed = random.u64(..);
            hardware.check_every *= 8;
            let settings = Settings {
                entry_bytes,
                log_cache_bytes: random.choice([0, 2 << 10, 1 << 20]).unwrap(),
                log_retention_bytes: random.choice([0, 0, 64 << 10, 1 << 20]).unwrap(),
                ..Settings::new(name_of(node), peers.collect(), hardware.options.clone())
            };
            Node::new(node, settings, hardware, network.clone(), flaw, random.fork())
        });
        Self {
            now: Duration::ZERO,
            nodes: nodes.collect(),
            engines: Engines::default(),
            network,
            faults: Faults::default(),
            operator: Operator::new(count, count + spares),
            leases: Leases::default(),
            agreement: Agreement::default(),
            tally: Tally::default(),
            random,
            front: 0,
            log: None,
        }
    }

    pub(crate) fn front(&self) -> &Engine {
        &self.engines.all[&self.front]
    }

    /// Goes on to the next thing that happens, but no further than `limit`. Returns the nodes that have run.
    pub(crate) fn step(&mut self, limit: Duration) -> Result<Vec<usize>, String> {
        self.set_time(self.now)?;
        let arrival = self.network.0.lock().next_arrival();
        let next = self.nodes.iter().filter_map(Node::next_run).chain(arrival).chain(self.faults.next_change());
        self.now = next.min().map_or(limit, |next| next.clamp(self.now, limit));
        self.change_faults();
        self.set_time(self.now)?;

        let (opened, woken) = self.network.deliver(self.now);
        for (node, stream) in opened {
            if let Some(process) = &mut self.nodes[node].process {
                process.backlog.push(stream);
            }
        }
        let mut have_run = Vec::new();
        for (number, node) in self.nodes.iter_mut().enumerate() {
            node.runs_at = if woken.contains(&number) { self.now } else { node.runs_at };
            if node.next_run().is_some_and(|at| at <= self.now) {
                node.run(&mut self.engines)?;
                have_run.push(number);
            }
        }
        self.read_logs();
        self.hear_answer();
        self.leases.check(&self.engines, &mut self.tally)?;
        self.agreement.check(
            self.now,
            &mut self.engines,
            &self.operator.members,
            self.leases.latest,
            &mut self.tally,
        )?;
        self.check_failover()?;
        self.engines.all.retain(|id, engine| *id == self.front || engine.is_in_use());
        Ok(have_run)
    }

    /// Also ends the processes that are over.
    pub(crate) fn set_time(&mut self, now: Duration) -> Checked {
        events::enter(now, 0);
        for node in &mut self.nodes {
            node.set_time(now, &mut self.engines);
            let is_down = node.hardware.disk.is_down();
            match node.reap(&mut self.engines)? {
                Some(_) if is_down => self.tally.add(Event::PowerCuts, 1),
                Some(is_clean) => self.tally.add(if is_clean { Event::CleanExits } else { Event::Failures }, 1),
                None => {}
            }
        }
        Ok(())
    }

    fn read_logs(&mut self) {
        for line in events::take_lines() {
            for (text, event) in [
                ("a snapshot has been installed", Event::SnapshotsInstalled),
                ("a snapshot has not been installed", Event::SnapshotsCutShort),
                ("handing over", Event::Handovers),
            ] {
                self.tally.add(event, line.starts_with(text).into());
            }
            if line.starts_with("sending a snapshot")
                && let Some((_, receiver)) = line.trim_end().rsplit_once('n')
            {
                self.maybe_interrupt_snapshot(receiver.parse().unwrap());
            }
            if let Some(log) = &mut self.log {
                log.push(line);
            }
        }
    }

    /// The engine that takes clients, if one does.
    pub(crate) fn serving(&self) -> Option<u64> {
        let (id, engine) = self.engines.all.get_key_value(&self.leases.latest?)?;
        let member = self.nodes[engine.node].member()?;
        let is_announced = member.leader().borrow().as_deref() == Some(member.name());
        (is_announced && engine.machine.is_serving() && engine.machine.activity.batches_synced > 0).then_some(*id)
    }

    /// Whether every member has its role, has caught up, and knows who leads.
    pub(crate) fn is_whole(&mut self) -> Result<bool, String> {
        let leader = self.serving().and_then(|id| self.nodes[self.engines.all[&id].node].overview());
        let Some(Overview { leader, members, .. }) = leader else { return Ok(false) };
        let is_in_step = |row: &MemberRow| {
            let knows_leader = |member: &Member| *member.leader().borrow() == leader;
            row.is_running
                && row.lag_bytes == Some(0)
                && has_its_role(row)
                && self.nodes[number_of(&row.name)].member().is_some_and(knows_leader)
        };
        let has_joined = |node: &Node| !node.is_stopping && node.overview().is_some_and(|own| own.id.is_some());
        if self.operator.is_busy(self.now) || !members.iter().all(is_in_step) || !self.nodes.iter().all(has_joined) {
            return Ok(false);
        }
        self.operator.check_members(&members).map(|()| true)
    }

    /// Fails if the faults have ended too long ago for the cluster to be as it is.
    pub(crate) fn check_progress(&self) -> Checked {
        let rows = || {
            let overviews = self.nodes.iter().map(Node::overview);
            let rows = |overview: Overview| {
                let rows =
                    overview.members.iter().map(|row| (row.name.clone(), row.role, row.is_running, row.lag_bytes));
                (overview.term, rows.collect::<Vec<_>>())
            };
            overviews.map(|overview| overview.map(rows)).collect::<Vec<_>>()
        };
        let is_in_time = self.faults.healed_at.is_none_or(|at| self.now <= at + RECOVERY_TIME);
        promise!(is_in_time, "the cluster is not whole {RECOVERY_TIME:?} after its last fault: {:?}", rows());
        Ok(())
    }

    /// Runs until the cluster is whole, so that what is declared next is not lost.
    pub(crate) fn form(&mut self) -> Checked {
        self.await_leader()?;
        self.end_faults()?;
        self.engines.all.values_mut().for_each(|engine| engine.has_clients = false);
        while !self.is_whole()? {
            self.check_progress()?;
            self.step(Duration::MAX)?;
            self.end_faults()?;
        }
        self.front = 0;
        self.await_leader()
    }

    /// Runs until an engine other than the front serves, and makes that the front. Faults last for some of that time.
    pub(crate) fn await_leader(&mut self) -> Checked {
        let heals_at = self.now + Duration::from_millis(self.random.u64(300..4000));
        loop {
            if let Some(id) = self.serving().filter(|id| *id != self.front) {
                self.front = id;
                self.engines.all.entry(id).and_modify(|engine| engine.has_clients = true);
                return Ok(());
            } else if self.now >= heals_at && self.faults.failover_since.is_none() {
                self.end_faults()?;
            }
            self.check_progress()?;
            self.step(Duration::MAX)?;
            self.disturb_election();
        }
    }
}
