//! How a cluster stands. The console, `weirmq status`, the health checks and the metrics all take it from here.

use weirmq_cluster::{Member, MemberRow, Overview, Role};

/// Only a node that is `Ok` can be relied on for a majority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NodeState {
    Ok,
    Down,
    /// It has no vote yet.
    Joining,
    Behind,
    /// It cannot reach another node that runs.
    CutOff,
}

impl NodeState {
    pub(super) fn of(row: &MemberRow) -> Self {
        if !row.is_running {
            Self::Down
        } else if row.role == Role::Learner && !row.is_standby {
            Self::Joining
        } else if row.lag_bytes.is_some_and(|lag| lag > Member::MAX_LAG_BYTES) {
            Self::Behind
        } else if !row.unreached.is_empty() {
            Self::CutOff
        } else {
            Self::Ok
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Down => "down",
            Self::Joining => "joining",
            Self::Behind => "behind",
            Self::CutOff => "cut_off",
        }
    }
}

/// Those of whom a majority is needed. One that has come back empty stands for its old self, which still has a vote.
fn voters(overview: &Overview) -> impl Iterator<Item = &MemberRow> {
    overview.members.iter().filter(|row| !row.is_standby || row.role != Role::Learner)
}

/// By how many the sound voters other than `without` exceed a majority. `None` if they make none.
fn surplus(overview: &Overview, without: Option<&str>) -> Option<usize> {
    let sound = voters(overview).filter(|row| Some(&*row.name) != without && NodeState::of(row) == NodeState::Ok);
    sound.count().checked_sub(voters(overview).count() / 2 + 1)
}

/// How many more nodes can be lost, whichever they are.
pub(super) fn spare_nodes(overview: &Overview) -> usize {
    surplus(overview, None).filter(|_| overview.leader.is_some()).unwrap_or(0)
}

/// Whether the others could not go on without this node.
pub(super) fn is_critical(overview: &Overview, name: &str) -> bool {
    overview.leader.is_none() || surplus(overview, Some(name)).is_none()
}

/// The names of those that are down or have yet to join.
pub(super) fn missing(overview: &Overview) -> Vec<&str> {
    let is_missing = |row: &&MemberRow| matches!(NodeState::of(row), NodeState::Down | NodeState::Joining);
    overview.members.iter().filter(is_missing).map(|row| &*row.name).collect()
}

/// `ok`, `degraded` or `no_leader`.
pub(super) fn state(overview: &Overview) -> &'static str {
    match overview.leader {
        None => "no_leader",
        Some(_) if overview.members.iter().all(|row| NodeState::of(row) == NodeState::Ok) => "ok",
        Some(_) => "degraded",
    }
}

/// Why this node could not take another's share of the work yet, whether or not the others reach it.
pub(super) fn unready_reason(overview: &Overview, name: &str) -> Option<&'static str> {
    let own = overview.members.iter().find(|row| row.name == name);
    match own.map(|row| (NodeState::of(row), row.lag_bytes)) {
        _ if overview.leader.is_none() => Some("the cluster has no leader"),
        None | Some((NodeState::Joining, _)) => Some("this node has not joined the cluster yet"),
        Some((NodeState::Behind, _) | (_, None)) => Some("this node is catching up"),
        Some(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `n0` leads, and `spoil` changes the last nodes.
    fn cluster(size: usize, spoilt: usize, spoil: fn(&mut MemberRow)) -> Overview {
        let row = |number| MemberRow {
            role: if number == 0 { Role::Leader } else { Role::Follower },
            lag_bytes: Some(Member::MAX_LAG_BYTES),
            ..super::super::cluster::single_row(&format!("n{number}"))
        };
        let mut members: Vec<_> = (0..size).map(row).collect();
        members[size - spoilt..].iter_mut().for_each(spoil);
        Overview { leader: Some("n0".to_owned()), members, ..Overview::default() }
    }

    #[test]
    fn any_trouble_takes_a_node_out_of_the_majority() {
        let troubles: [(_, fn(&mut MemberRow)); 4] = [
            ("down", |row| row.is_running = false),
            ("joining", |row| row.role = Role::Learner),
            ("behind", |row| row.lag_bytes = Some(Member::MAX_LAG_BYTES + 1)),
            ("cut_off", |row| row.unreached = vec!["n0".to_owned()]),
        ];
        for (name, spoil) in troubles {
            let three = cluster(3, 1, spoil);
            assert_eq!((NodeState::of(&three.members[2]).name(), state(&three)), (name, "degraded"));
            assert_eq!(["n0", "n1", "n2"].map(|node| is_critical(&three, node)), [true, true, false], "{name}");
            let spare = [(3, 0), (3, 1), (4, 0), (5, 0), (5, 1), (5, 3)];
            assert_eq!(spare.map(|(size, spoilt)| spare_nodes(&cluster(size, spoilt, spoil))), [1, 0, 1, 2, 1, 0]);
        }
    }

    #[test]
    fn a_standby_is_sound_and_counts_for_no_majority() {
        let four = cluster(4, 1, |row| (row.role, row.is_standby) = (Role::Learner, true));
        assert_eq!((state(&four), spare_nodes(&four), is_critical(&four, "n3")), ("ok", 1, false));
        assert!(is_critical(&cluster(3, 1, |row| (row.role, row.is_standby) = (Role::Learner, true)), "n1"));
    }

    #[test]
    fn a_node_is_ready_once_it_votes_and_has_caught_up_whatever_ails_the_others() {
        let reasons =
            |spoil| ["n1", "n2"].map(|name| unready_reason(&cluster(3, 1, spoil), name).unwrap_or_default().to_owned());
        assert_eq!(reasons(|row| row.role = Role::Learner), ["", "this node has not joined the cluster yet"]);
        assert_eq!(reasons(|row| row.lag_bytes = Some(1 << 30)), ["", "this node is catching up"]);
        assert_eq!(reasons(|row| row.lag_bytes = None), ["", "this node is catching up"]);
        assert_eq!(reasons(|row| row.unreached = vec!["n1".to_owned()]), ["", ""]);
        let leaderless = Overview { leader: None, ..cluster(3, 0, |_| {}) };
        assert_eq!((state(&leaderless), spare_nodes(&leaderless)), ("no_leader", 0));
        assert_eq!(unready_reason(&leaderless, "n1"), Some("the cluster has no leader"));
    }
}
