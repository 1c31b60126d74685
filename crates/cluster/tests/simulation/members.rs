//! An operator who adds and removes members, has the leader hand over, and wipes disks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::sync::oneshot::{self, error::TryRecvError};
use weirmq_cluster::{Change, MemberRow, Refusal, Role};
use weirmq_simulator::{Checked, one_in, promise};
use weirmq_store::fake::FakeDisk;

use crate::cluster::{Cluster, name_of, number_of};
use crate::events::{self, Event};

/// What follows a request's answer, such as a hand-over, has begun by then.
const AFTERMATH: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Voter,
    Standby,
    Outside,
}

struct Request {
    /// The node that it is to put into another place. A transfer has none.
    moves: Option<(usize, Place)>,
    answer: oneshot::Receiver<Result<String, Refusal>>,
}

/// It never takes a step that, with an earlier one, could lose a majority for good.
#[derive(Default)]
pub(crate) struct Operator {
    /// The members, as of the last time that the cluster was whole.
    pub(crate) members: BTreeSet<usize>,
    voters: BTreeSet<usize>,
    /// The node that has been wiped since, and whether a vote may have been taken away.
    wiped: Option<usize>,
    has_shrunk: bool,
    /// Where each node has to be, unless the last request for it has gone unanswered.
    places: BTreeMap<usize, Place>,
    request: Option<Request>,
    busy_until: Duration,
}

impl Operator {
    /// The first `count` nodes form the cluster.
    pub(crate) fn new(count: usize, node_count: usize) -> Self {
        let place = |node| (node, if node < count { Place::Voter } else { Place::Outside });
        Self { places: (0..node_count).map(place).collect(), ..Self::default() }
    }

    pub(crate) fn is_busy(&self, now: Duration) -> bool {
        self.request.is_some() || now < self.busy_until
    }

    /// Whether the cluster can lose a voter.
    pub(crate) fn has_spare_voter(&self) -> bool {
        self.voters.len() >= 3 && self.wiped.is_none() && !self.has_shrunk
    }

    /// The cluster is whole, with these members. Fails unless they are those that the answers have promised.
    pub(crate) fn check_members(&mut self, rows: &[MemberRow]) -> Checked {
        let place_of = |node| match rows.iter().find(|row| number_of(&row.name) == node) {
            Some(row) if row.is_standby => Place::Standby,
            Some(_) => Place::Voter,
            None => Place::Outside,
        };
        for (node, promised) in &self.places {
            promise!(place_of(*node) == *promised, "n{node} was made {promised:?}, and is {:?}", place_of(*node));
        }
        self.members = rows.iter().map(|row| number_of(&row.name)).collect();
        self.voters = self.members.iter().copied().filter(|node| place_of(*node) == Place::Voter).collect();
        (self.wiped, self.has_shrunk) = (None, false);
        Ok(())
    }
}

/// Whether a member has the role that it is meant to have. A standby that has been elected keeps its vote meanwhile.
pub(crate) fn has_its_role(row: &MemberRow) -> bool {
    row.role == Role::Leader || (row.role == Role::Learner) == row.is_standby
}

impl Cluster {
    pub(crate) fn wipe(&mut self, number: usize) {
        if self.operator.has_spare_voter() {
            events::trace(format_args!("FAULT: n{number} is wiped"));
            self.operator.wiped = Some(number);
            self.nodes[number].kill(true, &mut self.engines);
            self.nodes[number].hardware.disk = FakeDisk::new(self.random.u64(..));
            self.tally.add(Event::Wipes, 1);
        }
    }

    /// Asks the node that the clients are connected to, which may have ceased to lead.
    pub(crate) fn request_change(&mut self) {
        let (asked, operator) = (self.front().node, &mut self.operator);
        let Some(process) = self.nodes[asked].process.as_ref().filter(|_| operator.request.is_none()) else { return };
        let outsiders: Vec<_> = (0..self.nodes.len()).filter(|node| !operator.voters.contains(node)).collect();
        let outsider = self.random.choice(outsiders).filter(|_| !one_in(&mut self.random, 3));
        let node = outsider.unwrap_or_else(|| self.random.usize(..self.nodes.len()));
        let add = |is_standby| Change::Add { name: name_of(node), address: Some(node.to_string()), is_standby };
        let may_shrink = operator.wiped.is_none_or(|wiped| wiped == node);
        let (change, place) = match self.random.u8(..8) {
            0 if may_shrink => (add(true), Some(Place::Standby)),
            _ if outsider.is_some() => (add(false), Some(Place::Voter)),
            1..4 if may_shrink => (Change::Remove(name_of(node)), Some(Place::Outside)),
            4 => (add(false), Some(Place::Voter)),
            choice => (Change::Transfer((choice != 5).then(|| name_of(node))), None),
        };
        events::trace(format_args!("REQUEST to n{asked}: {change:?}"));
        operator.has_shrunk |= place.is_some_and(|place| place != Place::Voter);
        operator.request = Some(Request { moves: place.map(|place| (node, place)), answer: process.request(change) });
        self.nodes[asked].runs_at = self.now;
    }

    pub(crate) fn hear_answer(&mut self) {
        let operator = &mut self.operator;
        let Some(Request { moves, answer }) = &mut operator.request else { return };
        let answer = match answer.try_recv() {
            Err(TryRecvError::Empty) => return,
            Err(TryRecvError::Closed) => Err(Refusal::Interrupted),
            Ok(answer) => answer,
        };
        events::trace(format_args!("ANSWER: {answer:?}"));
        let event = match (answer, *moves) {
            (Ok(_), None) => Event::Transfers,
            (Ok(_), Some((node, place))) => match (operator.places.insert(node, place), place) {
                (_, Place::Outside) => Event::Removals,
                (_, Place::Standby) => Event::Standbys,
                (Some(Place::Outside), Place::Voter) => Event::Additions,
                (_, Place::Voter) => Event::Promotions,
            },
            (Err(Refusal::Interrupted), Some((node, _))) => {
                operator.places.remove(&node);
                Event::InterruptedRequests
            }
            (Err(_), _) => Event::RefusedRequests,
        };
        self.tally.add(event, 1);
        (operator.request, operator.busy_until) = (None, self.now + AFTERMATH);
    }
}
