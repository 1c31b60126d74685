//! This member's part of the Raft group: how that is tuned, who leads, and for how long no other can.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use openraft::alias::WatchReceiverOf;
use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, Config, Instant as _, RaftMetrics, SnapshotPolicy};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::Instant;

use crate::entry::{MemberId, Members, Node, Term, next_index};
use crate::log::{Log, LogStorage};
use crate::member::Member;
use crate::peers::{Calls, Network};
use crate::position::Note;
use crate::raft_types::{Raft, Types};
use crate::state_machine::{Install, StateMachine};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(50);
const MIN_ELECTION_TIMEOUT: Duration = Duration::from_millis(150);
/// A follower votes for no other for this long after hearing from its leader. A failover takes that and one time-out.
pub(crate) const MAX_ELECTION_TIMEOUT: Duration = Duration::from_millis(300);
/// For clocks that run at different speeds, and for the moment between a look at the lease and a write to a socket.
const LEASE_MARGIN: Duration = Duration::from_millis(30);
/// A follower takes no more entries while its engine is this far behind what is committed.
const MAX_UNREPLAYED_BYTES: u64 = 96 << 20;
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(5);

/// For each follower, when the last request that it has accepted was sent, and in which term.
///
/// openraft keeps this too, but credits an answer to every request that ends at the same entry, also to a later one
/// that never arrives.
#[derive(Default)]
pub(crate) struct Acknowledgements(Mutex<BTreeMap<MemberId, (Term, Instant)>>);

impl Acknowledgements {
    pub(crate) fn note(&self, member: MemberId, term: Term, sent: Instant) {
        let mut all = self.0.lock();
        let latest = all.entry(member).or_insert((term, sent));
        *latest = (term, sent).max(*latest);
    }

    /// How long ago a majority of these voters is known to have followed the leader of this term.
    fn age(&self, term: Term, voters: impl Iterator<Item = MemberId>) -> Duration {
        let all = self.0.lock();
        let age_of = |voter| match all.get(&voter) {
            _ if voter == term.leader => Duration::ZERO,
            Some((followed, sent)) if *followed == term => sent.elapsed(),
            _ => Duration::MAX,
        };
        let mut ages: Vec<_> = voters.map(age_of).collect();
        ages.sort_unstable();
        ages.get(ages.len() / 2).copied().unwrap_or(Duration::MAX)
    }
}

pub(crate) struct Group {
    pub(crate) raft: Raft,
    pub(crate) log: Arc<Log>,
    /// Held while a snapshot is being received.
    pub(crate) snapshot_turn: tokio::sync::Mutex<()>,
    /// Held while a change of the members is decided on and made.
    pub(crate) membership_turn: tokio::sync::Mutex<()>,
    metrics: WatchReceiverOf<Types, RaftMetrics<Types>>,
    acknowledgements: Arc<Acknowledgements>,
    /// The index of the next entry that the engine needs.
    replayed_end: AtomicU64,
}

impl Group {
    pub(crate) async fn start(member: &Member, installs: mpsc::Sender<Install>) -> io::Result<Self> {
        let (storage, host, cache_bytes) =
            (member.storage.clone(), member.host.clone(), member.settings.log_cache_bytes);
        let purged = Note::stored(&storage)?.position.entry;
        let log = member.host.run(move || Log::open(storage, purged, cache_bytes, host)).await?;
        let acknowledgements = Arc::<Acknowledgements>::default();
        let network = Network {
            dialer: member.dialer.clone(),
            storage: member.storage.clone(),
            log: log.clone(),
            calls: Calls::default(),
            spare: Arc::new(Semaphore::new(1)),
            acknowledgements: acknowledgements.clone(),
        };
        let log_storage = LogStorage { log: log.clone(), identity: member.identity.clone() };
        let state_machine = StateMachine::new(member.storage.clone(), installs)?;
        let config = Arc::new(config().validate().map_err(io::Error::other)?);
        let raft = Raft::new(member.identity.get().id, config, network, log_storage, state_machine);
        let raft = raft.await.map_err(io::Error::other)?;
        Ok(Self {
            metrics: raft.metrics(),
            raft,
            log,
            snapshot_turn: tokio::sync::Mutex::default(),
            membership_turn: tokio::sync::Mutex::default(),
            acknowledgements,
            replayed_end: AtomicU64::new(next_index(purged)),
        })
    }

    /// Runs `look` on what openraft has last published.
    pub(crate) fn look<T>(&self, look: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        look(&self.metrics.borrow_watched())
    }

    /// The term in which Raft has this member as its leader, if it has.
    pub(crate) fn own_term(&self) -> Option<Term> {
        self.look(own_term)
    }

    /// For how long no other leader can be elected. `None` once the term has ended.
    pub(crate) fn lease(&self, term: Term) -> Option<Duration> {
        self.look(|metrics| {
            own_term(metrics).filter(|own| *own == term)?;
            // openraft's own figure says for how long this member refuses its vote to others.
            let own_age = metrics.last_quorum_acked.map_or(Duration::MAX, |acked| acked.into_inner().elapsed());
            let voters = metrics.membership_config.get_joint_config();
            let is_alone = voters.iter().flatten().all(|voter| *voter == term.leader);
            let ages = voters.iter().map(|voters| self.acknowledgements.age(term, voters.iter().copied()));
            let age = ages.chain((!is_alone).then_some(own_age)).max()?;
            Some((MAX_ELECTION_TIMEOUT - LEASE_MARGIN).saturating_sub(age))
        })
    }

    /// Whether the member votes once a change that is under way has ended.
    pub(crate) fn keeps_vote(&self, id: MemberId) -> bool {
        self.look(|metrics| metrics.membership_config.get_joint_config().last().is_some_and(|last| last.contains(&id)))
    }

    /// The members that the log names last.
    pub(crate) fn members(&self) -> Members {
        self.look(|metrics| metrics.membership_config.membership().into())
    }

    /// Returns once [`members`](Self::members) shows the change. One that stops voting stays as a learner if it
    /// `retains`.
    pub(crate) async fn change_members(&self, change: ChangeMembers<MemberId, Node>, retains: bool) -> io::Result<()> {
        let entry = self.raft.change_membership(change, retains).await.map_err(io::Error::other)?.log_id;
        while self.look(|metrics| metrics.running_state.is_ok() && *metrics.membership_config.log_id() < Some(entry)) {
            tokio::time::sleep(LOOK_AGAIN_AFTER).await;
        }
        Ok(())
    }

    /// On the leader, below which index each member's log is known to match. It is empty elsewhere.
    pub(crate) fn matched_ends(&self) -> BTreeMap<MemberId, u64> {
        self.look(|metrics| {
            let progress = metrics.replication.iter().flatten();
            progress.map(|(member, matched)| (*member, next_index(matched.map(Into::into)))).collect()
        })
    }

    /// Those of the [matched ends](Self::matched_ends) from which the log goes on, for no more than `most_lag_bytes`.
    pub(crate) fn in_step(&self, most_lag_bytes: u64) -> BTreeMap<MemberId, u64> {
        let (mut ends, start) = (self.matched_ends(), self.log.held().start);
        ends.retain(|_, end| *end > 0 && *end >= start && self.log.bytes_from(*end) <= most_lag_bytes);
        ends
    }

    pub(crate) fn note_replayed(&self, end: u64) {
        self.replayed_end.store(end, Ordering::Relaxed);
    }

    /// Waits while the disk is full or stalled, since Raft would keep every request until it could answer.
    pub(crate) async fn room_for_requests(&self) {
        while let health = self.log.health()
            && (health.is_full || health.is_stalled())
        {
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        }
    }

    /// Waits until a follower's disk and engine are close enough behind its log.
    pub(crate) async fn room_for_entries(&self) {
        self.log.room().await;
        loop {
            let (replayed, committed) = (self.replayed_end.load(Ordering::Relaxed), next_index(self.log.committed()));
            // What is not committed does not count, since only further entries may commit it.
            if self.log.bytes_from(replayed).saturating_sub(self.log.bytes_from(committed)) < MAX_UNREPLAYED_BYTES {
                return;
            }
            tokio::time::sleep(LOOK_AGAIN_AFTER).await;
        }
    }
}

fn own_term(metrics: &RaftMetrics<Types>) -> Option<Term> {
    let leads = metrics.state.is_leader() && metrics.vote.committed && metrics.vote.leader_id.node_id == metrics.id;
    (leads && metrics.current_term == metrics.vote.leader_id.term).then(|| metrics.vote.leader_id.into())
}

fn config() -> Config {
    Config {
        cluster_name: "weirmq".to_owned(),
        heartbeat_interval: HEARTBEAT_INTERVAL.as_millis() as u64,
        election_timeout_min: MIN_ELECTION_TIMEOUT.as_millis() as u64,
        election_timeout_max: MAX_ELECTION_TIMEOUT.as_millis() as u64,
        enable_pre_vote: Some(true),
        // A leader that restarts has lost the end of its term's log, perhaps, and its engine.
        enable_leader_restore: Some(false),
        // A member whose disk has gone back in time catches up again, where it would stop the leader.
        allow_log_reversion: Some(true),
        broadcast_submitted_on_append: Some(true),
        max_payload_entries: 1024,
        // The engine decides on checkpoints, and `retention` on purges.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}
