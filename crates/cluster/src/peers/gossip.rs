//! Each node asks each peer how it is, several times a second. Nothing that is confirmed rests on the answers.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use weirmq_core::Timestamp;

use super::client::Dialer;
use super::link::{Link, within};
use super::message::{Purpose, Report, Target};
use crate::identity::ClusterId;
use crate::member::Member;

const ASK_EVERY: Duration = Duration::from_millis(200);
/// A peer that has not answered for so long is not running.
const SILENCE: Duration = Duration::from_millis(1500);
/// A slower answer says too little about the peer's clock.
const MAX_ROUND_TRIP: Duration = Duration::from_millis(100);
/// Clocks that differ by less agree, as far as can be told.
const CLOCK_TOLERANCE_MS: u64 = 100;
/// A greater skew is logged.
const NOTABLE_SKEW_MS: u64 = 500;

#[derive(Default)]
pub(crate) struct Gossip {
    heard: Mutex<BTreeMap<String, Heard>>,
    /// How often each peer has stopped answering.
    losses: watch::Sender<BTreeMap<String, u64>>,
    /// The last member of a cluster that has asked how this node is, and when.
    caller: Mutex<Option<(String, ClusterId, Instant)>>,
}

/// The last that a peer has said.
#[derive(Clone)]
pub(crate) struct Heard {
    pub(crate) report: Report,
    at: Instant,
    is_connected: bool,
    /// What its clock said, and when.
    clock: Option<(Timestamp, Instant)>,
}

impl Heard {
    pub(crate) fn is_running(&self) -> bool {
        self.is_connected && self.at.elapsed() < SILENCE
    }

    /// What its clock says now.
    pub(crate) fn wall(&self) -> Option<Timestamp> {
        self.clock.map(|(wall, at)| Timestamp(wall.0.saturating_add(at.elapsed().as_millis() as u64)))
    }
}

impl Gossip {
    /// Runs `look` on what each peer has last said, by its name.
    pub(crate) fn look<T>(&self, look: impl FnOnce(&BTreeMap<String, Heard>) -> T) -> T {
        look(&self.heard.lock())
    }

    /// The reports of the peers that are running.
    pub(crate) fn running(&self) -> BTreeMap<String, Report> {
        let heard = self.heard.lock();
        let running = heard.iter().filter(|(_, heard)| heard.is_running());
        running.map(|(name, heard)| (name.clone(), heard.report.clone())).collect()
    }

    /// The median of the members' clocks, so that one wrong clock makes nothing early or late. Of two middle ones it
    /// takes the later, since the cluster's time cannot go back.
    pub(crate) fn cluster_time(&self, local: Timestamp) -> Timestamp {
        let mut clocks: Vec<_> = self.heard.lock().values().filter_map(Heard::wall).chain([local]).collect();
        clocks.sort_unstable();
        let median = clocks[clocks.len() / 2];
        if median.0.abs_diff(local.0) <= CLOCK_TOLERANCE_MS { local } else { median }
    }

    /// Returns when this peer next stops answering.
    pub(crate) fn until_lost(&self, name: String) -> impl Future<Output = ()> + use<> {
        let mut losses = self.losses.subscribe();
        let so_far = losses.borrow().get(&name).copied();
        async move { _ = losses.wait_for(|losses| losses.get(&name).copied() != so_far).await }
    }

    /// A member of a cluster that is asking for this node, whether or not it is among this node's peers.
    pub(crate) fn caller(&self) -> Option<(String, ClusterId)> {
        self.caller.lock().clone().filter(|(.., at)| at.elapsed() < SILENCE).map(|(name, cluster, _)| (name, cluster))
    }

    pub(super) fn note_caller(&self, name: &str, cluster: ClusterId) {
        *self.caller.lock() = Some((name.to_owned(), cluster, Instant::now()));
    }

    fn count_loss(&self, name: String) {
        self.losses.send_modify(|losses| *losses.entry(name).or_default() += 1);
    }

    /// The others count as lost.
    fn keep_only(&self, contacts: &BTreeMap<String, String>) {
        for (name, _) in self.heard.lock().extract_if(.., |name, _| !contacts.contains_key(name)) {
            self.count_loss(name);
        }
    }

    fn hear(&self, name: &str, report: Report, asked: Instant) -> Option<Timestamp> {
        let (mut heard, round_trip) = (self.heard.lock(), asked.elapsed());
        let clock = (round_trip <= MAX_ROUND_TRIP).then_some((report.wall, asked + round_trip / 2));
        let clock = clock.or(heard.get(name).and_then(|heard| heard.clock));
        let latest = Heard { report, at: Instant::now(), is_connected: true, clock };
        let wall = latest.wall();
        heard.insert(name.to_owned(), latest);
        wall
    }
}

/// Asks each of the member's contacts, whoever those come to be.
pub(crate) async fn keep_in_touch(member: &Member) -> Infallible {
    loop {
        let contacts = member.contacts();
        member.gossip.keep_only(&contacts);
        let polls = contacts.iter().map(|(name, address)| poll(&member.gossip, &member.dialer, name, address));
        let change = async {
            while member.contacts() == contacts {
                tokio::time::sleep(ASK_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            _ = join_all(polls), if !contacts.is_empty() => {}
            _ = change => {}
        }
    }
}

/// Asks a node that may be none of the contacts.
pub(crate) async fn ask_once(dialer: &Dialer, name: &str, address: &str) -> io::Result<Report> {
    let mut link = dialer.open(Target { name: name.to_owned(), id: None }, address, Purpose::Reports).await?;
    next_report(dialer, &mut link).await
}

async fn next_report(dialer: &Dialer, link: &mut Link) -> io::Result<Report> {
    let report: Report = within(SILENCE, link.call(&())).await?;
    // Either may have joined a cluster since the connection was opened.
    if report.cluster.zip(dialer.identity.get().cluster).is_some_and(|(theirs, ours)| theirs != ours) {
        return Err(io::Error::other("the two nodes belong to different clusters"));
    }
    Ok(report)
}

/// Asks one peer for ever, and logs each change of what is wrong with it.
async fn poll(gossip: &Gossip, dialer: &Dialer, name: &str, address: &str) {
    let mut last_trouble = None;
    loop {
        let Err(error) = ask(gossip, dialer, name, address, &mut last_trouble).await;
        if let Some(heard) = gossip.heard.lock().get_mut(name).filter(|heard| heard.is_connected) {
            heard.is_connected = false;
            gossip.count_loss(name.to_owned());
        }
        let trouble = Some(error.to_string());
        if last_trouble != trouble {
            tracing::warn!("cannot reach {name}: {error}");
            last_trouble = trouble;
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
}

async fn ask(
    gossip: &Gossip,
    dialer: &Dialer,
    name: &str,
    address: &str,
    last_trouble: &mut Option<String>,
) -> io::Result<Infallible> {
    let mut link = dialer.open(Target { name: name.to_owned(), id: None }, address, Purpose::Reports).await?;
    if last_trouble.take().is_some() {
        tracing::info!("{name} answers");
    }
    let mut was_skewed = false;
    loop {
        let asked = Instant::now();
        let report = next_report(dialer, &mut link).await?;
        let skew_ms = gossip.hear(name, report, asked).map_or(0, |wall| wall.0.abs_diff(dialer.host.wall().0));
        if !was_skewed && skew_ms > NOTABLE_SKEW_MS {
            tracing::warn!("the clock of {name} is skewed by {skew_ms} ms against this node's; keep both in time");
        }
        was_skewed = skew_ms > if was_skewed { CLOCK_TOLERANCE_MS } else { NOTABLE_SKEW_MS };
        tokio::time::sleep(ASK_EVERY).await;
    }
}
