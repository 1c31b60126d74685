//! What goes wrong with a cluster, and for how long.

use std::time::Duration;

use weirmq_simulator::{Checked, Disturbance, one_in, promise};

use crate::cluster::Cluster;
use crate::events::{self, Event};
use crate::network::USUAL_LATENCY;
use crate::node::USUAL_WORK_US;

/// From the loss of the leader of a cluster that is otherwise well, until another has committed and takes clients.
const FAILOVER_TIME: Duration = Duration::from_secs(1);

/// What happens at a set time: mostly the end of a fault.
#[derive(Clone, Copy, Debug)]
enum Change {
    Join(usize, usize),
    Resume(usize),
    MendDisk(usize),
    SpeedUpNetwork,
    CutSnapshotShort(usize),
    Disturb(usize),
}

#[derive(Default)]
pub(crate) struct Faults {
    /// When they have ended, until the cluster is whole or meets another.
    pub(crate) healed_at: Option<Duration>,
    /// Whether there has been none since the cluster was last whole.
    pub(crate) is_well: bool,
    /// Whether some may come of their own accord, in elections and snapshots.
    pub(crate) are_active: bool,
    /// When the leader of a cluster that was well has been lost.
    pub(crate) failover_since: Option<Duration>,
    pub(crate) longest_failover: Duration,
    changes: Vec<(Duration, Change)>,
}

impl Faults {
    pub(crate) fn next_change(&self) -> Option<Duration> {
        self.changes.iter().map(|(at, _)| *at).min()
    }
}

impl Cluster {
    pub(crate) fn disturb_any(&mut self) -> Disturbance {
        let leader = self.front().node;
        let was_well = std::mem::take(&mut self.faults.is_well);
        self.faults.healed_at = None;
        if was_well && self.operator.has_spare_voter() && self.serving() == Some(self.front) && self.random.bool() {
            self.lose_leader(leader);
            return Disturbance::Wait(2 * FAILOVER_TIME);
        }
        self.faults.are_active = true;
        let node = if one_in(&mut self.random, 3) { leader } else { self.random.usize(..self.nodes.len()) };
        match self.random.u8(..29) {
            0 | 1 => Disturbance::Wait(Duration::from_millis(self.random.u64(..3000))),
            2 | 3 => Disturbance::Compare,
            4..9 => {
                self.disturb_disk(node);
                Disturbance::Lasting
            }
            9..16 => {
                self.disturb_process(node);
                Disturbance::Done
            }
            24.. => {
                self.request_change();
                // A fault may meet the change half-way.
                if self.random.bool() {
                    let at = self.now + Duration::from_micros(self.random.u64(..8_000));
                    self.faults.changes.push((at, Change::Disturb(node)));
                }
                Disturbance::Done
            }
            _ => {
                self.disturb_network(node);
                Disturbance::Done
            }
        }
    }

    /// Now and then, while nobody serves.
    pub(crate) fn disturb_election(&mut self) {
        if self.faults.are_active && self.random.u32(..250) == 0 {
            let node = self.random.usize(..self.nodes.len());
            self.disturb_node(node);
        }
    }

    fn disturb_node(&mut self, node: usize) {
        if self.random.bool() { self.disturb_process(node) } else { self.disturb_network(node) }
    }

    fn lose_leader(&mut self, leader: usize) {
        self.faults.failover_since = Some(self.now);
        let (choice, until) = (self.random.u8(..4), self.now + FAILOVER_TIME + self.draw_time());
        events::trace(format_args!("FAULT: the leader n{leader} is lost in way {choice}"));
        match choice {
            0 => self.pause(leader, until),
            1 => self.cut_off(leader, [true, true], until),
            _ => self.nodes[leader].kill(choice == 2, &mut self.engines),
        }
    }

    pub(crate) fn check_failover(&mut self) -> Checked {
        let Some(since) = self.faults.failover_since else { return Ok(()) };
        promise!(self.now - since <= FAILOVER_TIME, "a failover takes more than {FAILOVER_TIME:?}");
        if self.serving().is_some_and(|id| id != self.front) {
            self.faults.longest_failover = self.faults.longest_failover.max(self.now - since);
            self.faults.failover_since = None;
            self.tally.add(Event::TimedFailovers, 1);
        }
        Ok(())
    }

    /// Around the election time-out, or well beyond it.
    fn draw_time(&mut self) -> Duration {
        let most_ms = self.random.choice([400, 400, 1200, 4000]).unwrap();
        Duration::from_millis(self.random.u64(1..most_ms))
    }

    fn disturb_process(&mut self, number: usize) {
        let (choice, until) = (self.random.u8(..12), self.now + self.draw_time());
        let node = &mut self.nodes[number];
        if node.process.is_none() {
            return;
        }
        events::trace(format_args!("FAULT: process {choice} on n{number}, until {until:?}"));
        match choice {
            0..3 => {
                node.may_fail = true;
                node.hardware.disk.crash_after(self.random.u64(..12));
            }
            3 | 4 => node.kill(choice == 3, &mut self.engines),
            5 | 6 => node.stop(),
            7 => self.wipe(number),
            8 | 9 => {
                node.hardware.offset_ms = self.random.i64(-3000..3000);
                self.tally.add(Event::SkewedClocks, 1);
            }
            _ => self.pause(number, until),
        }
    }

    fn pause(&mut self, node: usize, until: Duration) {
        self.nodes[node].is_paused = true;
        self.faults.changes.push((until, Change::Resume(node)));
        self.tally.add(Event::Pauses, 1);
    }

    fn disturb_disk(&mut self, number: usize) {
        let (choice, until) = (self.random.u8(..10), self.now + 2 * self.draw_time());
        let node = &mut self.nodes[number];
        let disk = node.hardware.disk.clone();
        events::trace(format_args!("FAULT: disk {choice} on n{number}, until {until:?}"));
        match choice {
            0 | 1 => node.most_work_us = self.random.u64(5_000..150_000),
            2 | 3 => {
                node.is_disk_stalled = true;
                self.tally.add(Event::StalledDisks, 1);
            }
            4 | 5 => {
                disk.set_capacity(Some(disk.used_bytes() + self.random.u64(..20_000)));
                self.tally.add(Event::FullDisks, 1);
            }
            6 => node.hardware.is_disk_short = true,
            7 => node.hardware.is_memory_short = true,
            _ => {
                (node.is_disk_flaky, node.may_fail) = (true, true);
                if choice == 8 { disk.fail_writes(0.05) } else { disk.fail_syncs(0.05) }
            }
        }
        self.faults.changes.push((until, Change::MendDisk(number)));
    }

    fn disturb_network(&mut self, node: usize) {
        let (choice, until) = (self.random.u8(..12), self.now + self.draw_time());
        events::trace(format_args!("FAULT: network {choice} at n{node}, until {until:?}"));
        match choice {
            0..3 => self.cut_off(node, [choice != 1, choice != 2], until),
            3 | 4 => {
                // Each direction between any two nodes on its own.
                for pair in 0..self.nodes.len().pow(2) {
                    if one_in(&mut self.random, 3) {
                        self.cut(pair / self.nodes.len(), pair % self.nodes.len(), until);
                    }
                }
            }
            5 => {
                self.network.0.lock().latency = self.random.u32(10..400);
                self.faults.changes.push((until, Change::SpeedUpNetwork));
            }
            6..9 => {
                let mut state = self.network.0.lock();
                for call in (0..self.random.u8(1..8)).filter_map(|_| state.any_call()).collect::<Vec<_>>() {
                    state.inject(call);
                    self.tally.add(Event::RepeatedCalls, 1);
                }
            }
            _ => (0..self.random.u8(1..8)).for_each(|_| self.network.0.lock().disturb_connection(Some(node))),
        }
    }

    /// From all others: what it sends, what it is sent, or both.
    fn cut_off(&mut self, node: usize, [is_mute, is_deaf]: [bool; 2], until: Duration) {
        for other in (0..self.nodes.len()).filter(|other| *other != node) {
            if is_mute {
                self.cut(node, other, until);
            }
            if is_deaf {
                self.cut(other, node, until);
            }
        }
        self.tally.add(if is_mute && is_deaf { Event::Partitions } else { Event::OneWayPartitions }, 1);
    }

    fn cut(&mut self, from: usize, to: usize, until: Duration) {
        self.network.0.lock().cuts.insert((from, to));
        self.faults.changes.push((until, Change::Join(from, to)));
    }

    /// A snapshot has begun on its way to this node.
    pub(crate) fn maybe_interrupt_snapshot(&mut self, receiver: usize) {
        if self.faults.are_active && self.random.bool() {
            let at = self.now + Duration::from_micros(self.random.u64(..12_000));
            self.faults.changes.push((at, Change::CutSnapshotShort(receiver)));
        }
    }

    pub(crate) fn change_faults(&mut self) {
        for (_, change) in self.faults.changes.extract_if(.., |(at, _)| *at <= self.now).collect::<Vec<_>>() {
            match change {
                Change::Join(from, to) => _ = self.network.0.lock().cuts.remove(&(from, to)),
                Change::Resume(node) => self.nodes[node].is_paused = false,
                Change::MendDisk(node) => {
                    let node = &mut self.nodes[node];
                    node.hardware.heal();
                    (node.is_disk_stalled, node.is_disk_flaky, node.most_work_us) = (false, false, USUAL_WORK_US);
                }
                Change::SpeedUpNetwork => self.network.0.lock().latency = USUAL_LATENCY,
                Change::Disturb(node) => self.disturb_node(node),
                Change::CutSnapshotShort(node) if self.random.bool() => self.network.0.lock().reset_latest(node),
                Change::CutSnapshotShort(node) => {
                    self.nodes[node].may_fail = true;
                    self.nodes[node].hardware.disk.crash_after(self.random.u64(..40));
                }
            }
        }
    }

    /// It may be called again and again, since a node that restarts may meet a new fault.
    pub(crate) fn end_faults(&mut self) -> Checked {
        self.set_time(self.now)?;
        self.nodes.iter_mut().for_each(|node| node.heal());
        if self.faults.healed_at.is_none() && !self.faults.is_well {
            events::trace(format_args!("FAULTS END"));
            self.network.0.lock().heal();
            self.faults.changes.clear();
            (self.faults.healed_at, self.faults.are_active, self.faults.failover_since) = (Some(self.now), false, None);
        }
        self.set_time(self.now)
    }
}
