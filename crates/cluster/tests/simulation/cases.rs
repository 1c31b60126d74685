//! What random histories come to too seldom, or never.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use weirmq_cluster::{FEATURE_LEVEL, Survivor};
use weirmq_simulator::Hardware;
use weirmq_store::fake::FakeDisk;

use crate::cluster::{Cluster, RECOVERY_TIME};

/// Without clients, so that the nodes run all the engines themselves.
fn formed(feature_level: u32) -> Cluster {
    let mut cluster = Cluster::new(3, 0, Hardware::new(0), None, Rng::with_seed(0));
    cluster.nodes.iter_mut().for_each(|node| node.settings.feature_level = feature_level);
    cluster.form().unwrap();
    cluster.engines.all.values_mut().for_each(|engine| engine.has_clients = false);
    cluster
}

impl Cluster {
    fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.step(end).unwrap();
        }
    }

    #[track_caller]
    fn run_until(&mut self, mut holds: impl FnMut(&mut Self) -> bool) {
        let deadline = self.now + RECOVERY_TIME;
        while !holds(self) {
            assert!(self.now < deadline, "it has not come to that in {RECOVERY_TIME:?}");
            self.step(deadline).unwrap();
        }
    }

    /// As `kill -9` does, and with no further fault at the next start.
    fn kill(&mut self, number: usize) {
        let node = &mut self.nodes[number];
        node.kill(false, &mut self.engines);
        node.heal();
        node.may_fail = false;
    }

    /// Returns its new disk as soon as it has opened that.
    fn start_empty(&mut self, node: usize) -> FakeDisk {
        let disk = FakeDisk::new(self.random.u64(..));
        self.kill(node);
        self.nodes[node].hardware.disk = disk.clone();
        self.run_until(|cluster| cluster.nodes[node].process.is_some());
        disk
    }

    fn free_disk_and_recover(&mut self, node: usize) {
        self.nodes[node].heal();
        self.run_until(|cluster| {
            let id = cluster.nodes[node].overview().and_then(|own| own.members.get(node)?.id);
            let leaders =
                cluster.serving().and_then(|engine| cluster.nodes[cluster.engines.all[&engine].node].overview());
            leaders.is_some_and(|view| view.members[node].id == id) && cluster.is_whole().unwrap()
        });
    }

    fn count_logged(&self, text: &str) -> usize {
        self.log.iter().flatten().filter(|line| line.contains(text)).count()
    }

    /// Kills a node, and opens its disk as `weirmq cluster recover` does.
    fn recover(&mut self, node: usize) -> Result<String, String> {
        self.kill(node);
        let Hardware { disk, options, .. } = self.nodes[node].hardware.clone();
        Survivor::open(Arc::new(disk), &options).map(|survivor| survivor.name).map_err(|error| error.to_string())
    }
}

#[test]
fn an_idle_leaders_checkpoint_is_compared_however_long_the_next_heartbeat_takes() {
    let mut cluster = formed(FEATURE_LEVEL);
    for offset_ms in [0, 16, 32, 48] {
        cluster.run_for(Duration::from_millis(500 + offset_ms));
        let leader = cluster.engines.all.get_mut(&cluster.front).unwrap();
        let old_note = leader.machine.storage().note();
        leader.machine.want_checkpoint();
        cluster.run_until(|cluster| cluster.front().machine.storage().note() != old_note);
        let written_at = cluster.now;
        cluster.run_for(Duration::from_millis(300));
        assert!(cluster.agreement.unanimous_at > Some(written_at), "at an offset of {offset_ms} ms");
    }
}

#[test]
fn a_node_whose_disk_is_full_says_so_once_and_joins_when_there_is_room() {
    let mut cluster = formed(FEATURE_LEVEL);
    let node = (cluster.front().node + 1) % 3;
    cluster.log = Some(Vec::new());
    cluster.start_empty(node).set_capacity(Some(0));
    cluster.run_for(Duration::from_secs(1));
    assert_eq!(cluster.nodes[node].member().unwrap().cluster_id(), None);
    assert_eq!(cluster.count_logged("until the disk has room"), 1);
    cluster.free_disk_and_recover(node);
    assert_eq!(cluster.count_logged("joining a cluster"), 1);
}

#[test]
fn a_founder_whose_disk_is_full_forms_the_cluster_when_there_is_room() {
    let mut cluster = Cluster::new(3, 0, Hardware::new(0), None, Rng::with_seed(0));
    cluster.log = Some(Vec::new());
    cluster.start_empty(0).set_capacity(Some(0));
    cluster.run_for(Duration::from_millis(1500));
    assert_eq!(cluster.count_logged("until the disk has room"), 1);
    cluster.free_disk_and_recover(0);
    assert_eq!(cluster.count_logged("forming a cluster"), 1);
}

#[test]
fn a_node_whose_disk_fills_as_a_snapshot_arrives_goes_on() {
    let mut cluster = formed(FEATURE_LEVEL);
    let node = (cluster.front().node + 1) % 3;
    let disk = cluster.start_empty(node);
    cluster.run_until(|_| disk.files().get("incoming-manifest").is_some_and(|bytes| !bytes.is_empty()));
    disk.set_capacity(Some(disk.used_bytes()));
    cluster.run_for(Duration::from_millis(300));
    cluster.free_disk_and_recover(node);
}

#[test]
fn a_survivor_refuses_a_checkpoint_of_a_higher_feature_level() {
    assert_eq!(formed(FEATURE_LEVEL).recover(1).unwrap(), "n1");
    let refusal = formed(FEATURE_LEVEL + 1).recover(1).unwrap_err();
    assert!(refusal.contains(&format!("at feature level {}", FEATURE_LEVEL + 1)), "{refusal}");
}

#[test]
fn a_survivor_refuses_a_log_in_which_the_feature_level_rises_too_high() {
    let mut cluster = formed(FEATURE_LEVEL);
    cluster.log = Some(Vec::new());
    for node in 0..3 {
        cluster.nodes[node].settings.feature_level += 1;
        cluster.kill(node);
    }
    cluster.run_until(|cluster| cluster.count_logged("which is now in force") > 0);
    // A majority has the entry by then.
    let refusals = (0..3).filter_map(|node| cluster.recover(node).err());
    let wanted = format!("at feature level {}", FEATURE_LEVEL + 1);
    assert!(refusals.filter(|refusal| refusal.contains(&wanted)).count() >= 2);
}

#[test]
fn a_node_whose_vote_waits_for_a_full_disk_still_stops() {
    let mut cluster = formed(FEATURE_LEVEL);
    let full = (cluster.front().node + 1) % 3;
    cluster.nodes[full].hardware.disk.set_capacity(Some(0));
    // This is more than its journal has room for.
    for number in 0..400 {
        cluster.engines.all.get_mut(&cluster.front).unwrap().machine.add_vhost(&format!("{number:0200}"));
        cluster.run_for(Duration::from_millis(5));
    }
    let leader = cluster.front().node;
    cluster.kill(leader);
    cluster.run_for(Duration::from_secs(2));
    cluster.nodes[full].stop();
    cluster.run_until(|cluster| cluster.nodes[full].member().is_none());
    cluster.free_disk_and_recover(full);
}
