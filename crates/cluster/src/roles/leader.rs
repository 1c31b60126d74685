//! An engine that serves the clients. Its batches count as synced once they are committed.

use std::cmp::Reverse;
use std::io;
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior};
use weirmq_engine::{Driver, Job, Next, Outcome, Worker};

use super::proposals::{Committed, Fate, Proposals};
use super::{End, Life};
use crate::entry::{MemberId, Term};
use crate::group::Group;
use crate::member::{Error, Member};
use crate::membership::has_majority;

/// How often the lease is renewed when nothing else happens.
const TICK: Duration = Duration::from_millis(15);
/// A leader that has no lease for so long, and reaches no majority, sends its clients to look for another.
const CUT_OFF_AFTER: Duration = Duration::from_secs(2);
/// The same if the others answer and still commit nothing.
const GIVE_UP_AFTER: Duration = Duration::from_secs(10);
/// How long a stop waits for its last batches, and then for the clients' last confirms to be sent.
const DRAIN_TIME: Duration = Duration::from_secs(1);
const GOODBYE_TIME: Duration = Duration::from_millis(10);
/// A successor is at most this far behind.
const SUCCESSOR_LAG_BYTES: u64 = 32 << 20;

/// Promotes an engine that has replayed the whole log, and leads until the term ends or is given up.
pub(super) async fn lead(life: &mut Life<'_>, term: Term, next_part: u64) -> Result<End, Error> {
    promote(life).await?;
    life.group.note_replayed(u64::MAX);
    let mut proposals = Proposals::new(term, next_part, life.member.settings.entry_bytes);
    let (mut ticks, mut committed) = (tokio::time::interval(TICK), None);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut watch = Watch { last_lease: Instant::now(), stop_by: None, wanted_successor: None };
    loop {
        let may_propose = proposals.has_room() && life.group.log.has_room();
        let Some((next, at)) = life.drive(|driver| {
            step(life, driver, term, committed.as_ref())?;
            Some((may_propose.then(|| driver.next(Worker::Journal)), driver.broker().hub().now().wall))
        }) else {
            return Ok(End::Deposed);
        };
        if let Some(Committed { cut, position, took, .. }) = committed.take() {
            life.engine.record_commit(took);
            life.member.is_serving.send_if_modified(|is_serving| !std::mem::replace(is_serving, true));
            cut.map_or(Ok(()), |cut| life.write_cut(cut, position))?;
        }
        let has_taken = matches!(next, Some(Next::Run(Job::Write(_))));
        match next {
            Some(Next::Run(Job::Write(batch))) => proposals.push(batch, at),
            Some(Next::Run(Job::Seal)) if proposals.is_empty() => {
                // After a transfer, the clients are told of that instead.
                if *life.member.is_stopping.borrow() {
                    life.drive(|driver| driver.finish(Outcome::Seal(Ok(()))));
                }
                tokio::time::sleep(GOODBYE_TIME).await;
                return Ok(resign(life, term, watch.wanted_successor));
            }
            _ => {}
        }
        proposals.submit(&life.group.raft).await?;
        if has_taken && proposals.has_room() {
            continue;
        }
        tokio::select! {
            biased;
            _ = ticks.tick() => {
                if let Some(end) = watch.look(life, term) {
                    return Ok(end);
                }
            }
            fate = proposals.next_fate() => match fate? {
                Fate::Committed(batch) => committed = Some(batch),
                Fate::Refused => {}
                Fate::TermEnded => return Ok(End::Deposed),
            },
            _ = life.engine.journal_is_due() => {}
        }
    }
}

async fn promote(life: &Life<'_>) -> io::Result<()> {
    let (member, engine) = (life.member.clone(), life.engine.clone());
    let promote = move || {
        engine.drive(|driver| {
            let local = member.host.wall();
            let is_first = driver.lead(local, member.gossip.cluster_time(local));
            member.host.prepare(driver.broker_mut().hub_mut(), is_first)?;
            // No client comes in before this first batch is committed.
            driver.broker_mut().hub_mut().barrier();
            Ok(())
        })
    };
    life.member.host.run(promote).await
}

/// Renews the lease, and tells the engine of a commit. `None` if the term has ended.
fn step(life: &Life<'_>, driver: &mut Driver, term: Term, committed: Option<&Committed>) -> Option<()> {
    // The driver's clock has been read before this one, which makes the lease shorter if anything.
    driver.set_lease(life.group.lease(term)?);
    if let Some(batch) = committed {
        driver.committed(batch.index, batch.bytes);
        driver.broker_mut().work();
    }
    Some(())
}

/// What a leader looks at on each tick.
struct Watch {
    last_lease: Instant,
    stop_by: Option<Instant>,
    wanted_successor: Option<MemberId>,
}

impl Watch {
    fn look(&mut self, life: &Life<'_>, term: Term) -> Option<End> {
        let (member, now) = (life.member, Instant::now());
        let local = member.host.wall();
        let cluster = member.gossip.cluster_time(local);
        life.drive(|driver| driver.set_time(local, cluster));
        if life.group.lease(term).is_some_and(|left| !left.is_zero()) {
            self.last_lease = now;
        }
        let lapse = now - self.last_lease;
        if lapse > GIVE_UP_AFTER || (lapse > CUT_OFF_AFTER && !reaches_majority(life)) {
            tracing::warn!("closing all connections, since no majority has answered for {lapse:.1?}");
            return Some(End::Deposed);
        }
        let transfer = member.transfer.lock().take_if(|transfer| transfer.at <= now);
        if let Some(transfer) = transfer.filter(|transfer| transfer.term == term) {
            tracing::info!("handing over, as an operator has asked");
            self.wanted_successor = Some(transfer.to);
        }
        if self.wanted_successor.is_none()
            && !life.group.keeps_vote(term.leader)
            && let Some(successor) = successors(member, life.group).first()
        {
            tracing::info!("handing over, since this node is about to lose its vote");
            self.wanted_successor = Some(*successor);
        }
        if *member.is_stopping.borrow() || self.wanted_successor.is_some() {
            life.drive(Driver::stop);
            let stop_by = *self.stop_by.get_or_insert(now + DRAIN_TIME);
            return (now > stop_by).then(|| resign(life, term, self.wanted_successor));
        }
        let successor = if member.is_fit() { None } else { successors(member, life.group).first().copied() }?;
        tracing::warn!("handing over, since this node's disk is full or has stalled");
        Some(End::Resigned(term, Some(successor)))
    }
}

fn reaches_majority(life: &Life<'_>) -> bool {
    let running = life.member.running();
    life.group.members().voters.iter().all(|voters| has_majority(voters, &running))
}

/// In favour of the `wanted` member if that can lead, and otherwise of the best.
pub(super) fn resign(life: &Life<'_>, term: Term, wanted: Option<MemberId>) -> End {
    let successors = successors(life.member, life.group);
    End::Resigned(term, wanted.filter(|wanted| successors.contains(wanted)).or(successors.first().copied()))
}

/// The other voters that are fit and in step, the furthest ahead first.
pub(crate) fn successors(member: &Member, group: &Group) -> Vec<MemberId> {
    let (members, ends) = (group.members(), group.in_step(SUCCESSOR_LAG_BYTES));
    let may_lead = |id| members.votes(id) && members.nodes.get(&id).is_some_and(|node| !node.is_standby);
    let fit = member.gossip.running().into_values().filter(|report| report.is_fit).map(|report| report.id);
    let mut ids: Vec<_> = fit.filter(|id| may_lead(*id) && ends.contains_key(id)).collect();
    ids.sort_by_key(|id| Reverse(ends.get(id)));
    ids
}
