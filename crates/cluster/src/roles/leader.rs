//! An engine that serves the clients. Its batches count as synced once they are committed.

use std::cmp::Reverse;
use std::io;
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior};
use weirmq_engine::{Driver, Job, Next, Outcome, Worker};

use super::proposals::{Committed, ProposalOutcome, Proposals};
use super::{End, RoleContext};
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

/// Promotes an engine that has replayed the whole log, and leads until the term ends or is given up.
pub(super) async fn lead(context: &mut RoleContext<'_>, term: Term, next_part: u64) -> Result<End, Error> {
    promote(context).await?;
    context.group.note_replayed(u64::MAX);
    let mut proposals =
        Proposals::new(term, next_part, context.member.settings.entry_bytes, context.group.log.buffers.clone());
    let (mut ticks, mut committed) = (tokio::time::interval(TICK), None);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut monitor = Monitor { last_lease: Instant::now(), stop_by: None, wanted_successor: None };
    loop {
        let may_propose = proposals.has_room() && context.group.log.has_room();
        let Some((next, at)) = context.drive(|driver| {
            step(context, driver, term, committed.as_ref())?;
            driver.plan_batch(proposals.least_bytes(), || proposals.buffer());
            Some((may_propose.then(|| driver.next(Worker::Journal)), driver.broker().hub().now().wall))
        }) else {
            return Ok(End::Deposed);
        };
        if let Some(Committed { cut, position, took, .. }) = committed.take() {
            context.engine.record_commit(took);
            context.member.is_serving.send_if_modified(|is_serving| !std::mem::replace(is_serving, true));
            cut.map_or(Ok(()), |cut| context.write_cut(cut, position))?;
        }
        let has_taken = matches!(next, Some(Next::Run(Job::Write(_))));
        match next {
            Some(Next::Run(Job::Write(batch))) => proposals.push(batch, at),
            Some(Next::Run(Job::Seal)) if proposals.is_empty() => {
                // After a transfer, the clients are told of that instead.
                if *context.member.is_stopping.borrow() {
                    context.drive(|driver| driver.finish(Outcome::Seal(Ok(()))));
                }
                tokio::time::sleep(GOODBYE_TIME).await;
                return Ok(resign(context, term, monitor.wanted_successor));
            }
            _ => {}
        }
        proposals.submit(&context.group.raft).await?;
        if has_taken && proposals.has_room() {
            continue;
        }
        tokio::select! {
            biased;
            _ = ticks.tick() => {
                if let Some(end) = monitor.look(context, term) {
                    return Ok(end);
                }
            }
            outcome = proposals.next_outcome() => match outcome? {
                ProposalOutcome::Committed(batch) => committed = Some(batch),
                ProposalOutcome::Refused => {}
                ProposalOutcome::TermEnded => return Ok(End::Deposed),
            },
            _ = context.engine.journal_is_due() => {}
        }
    }
}

async fn promote(context: &RoleContext<'_>) -> io::Result<()> {
    let (member, engine) = (context.member.clone(), context.engine.clone());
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
    context.member.host.run(promote).await
}

/// Renews the lease, and tells the engine of a commit. `None` if the term has ended.
fn step(context: &RoleContext<'_>, driver: &mut Driver, term: Term, committed: Option<&Committed>) -> Option<()> {
    // The driver's clock has been read before this one, which makes the lease shorter if anything.
    driver.set_lease(context.group.lease(term)?);
    if let Some(batch) = committed {
        driver.committed(batch.index, batch.bytes);
        driver.broker_mut().work();
    }
    Some(())
}

/// What a leader looks at on each tick.
struct Monitor {
    last_lease: Instant,
    stop_by: Option<Instant>,
    wanted_successor: Option<MemberId>,
}

impl Monitor {
    fn look(&mut self, context: &RoleContext<'_>, term: Term) -> Option<End> {
        let (member, now) = (context.member, Instant::now());
        let local = member.host.wall();
        let cluster = member.gossip.cluster_time(local);
        context.drive(|driver| driver.set_time(local, cluster));
        if context.group.lease(term).is_some_and(|left| !left.is_zero()) {
            self.last_lease = now;
        }
        let lapse = now - self.last_lease;
        if lapse > GIVE_UP_AFTER || (lapse > CUT_OFF_AFTER && !reaches_majority(context)) {
            tracing::warn!("closing all connections, since no majority has answered for {lapse:.1?}");
            return Some(End::Deposed);
        }
        let transfer = member.transfer.lock().take_if(|transfer| transfer.at <= now);
        if let Some(transfer) = transfer.filter(|transfer| transfer.term == term) {
            tracing::info!("handing over, as an operator has asked");
            self.wanted_successor = Some(transfer.to);
        }
        if self.wanted_successor.is_none()
            && !context.group.keeps_vote(term.leader)
            && let Some(successor) = successors(member, context.group).first()
        {
            tracing::info!("handing over, since this node is about to lose its vote");
            self.wanted_successor = Some(*successor);
        }
        if *member.is_stopping.borrow() || self.wanted_successor.is_some() {
            context.drive(Driver::stop);
            let stop_by = *self.stop_by.get_or_insert(now + DRAIN_TIME);
            return (now > stop_by).then(|| resign(context, term, self.wanted_successor));
        }
        let successor = if member.is_fit() { None } else { successors(member, context.group).first().copied() }?;
        tracing::warn!("handing over, since this node's disk is full or has stalled");
        Some(End::Resigned(term, Some(successor)))
    }
}

fn reaches_majority(context: &RoleContext<'_>) -> bool {
    let running = context.member.running();
    context.group.members().voters.iter().all(|voters| has_majority(voters, &running))
}

/// In favour of the `wanted` member if that can lead, and otherwise of the best.
pub(super) fn resign(context: &RoleContext<'_>, term: Term, wanted: Option<MemberId>) -> End {
    let successors = successors(context.member, context.group);
    End::Resigned(term, wanted.filter(|wanted| successors.contains(wanted)).or(successors.first().copied()))
}

/// The other voters that are fit and in step, the furthest ahead first.
pub(crate) fn successors(member: &Member, group: &Group) -> Vec<MemberId> {
    let (members, ends) = (group.members(), group.in_step(Member::MAX_LAG_BYTES));
    let may_lead = |id| members.votes(id) && members.nodes.get(&id).is_some_and(|node| !node.is_standby);
    let fit = member.gossip.running().into_values().filter(|report| report.is_fit).map(|report| report.id);
    let mut ids: Vec<_> = fit.filter(|id| may_lead(*id) && ends.contains_key(id)).collect();
    ids.sort_by_key(|id| Reverse(ends.get(id)));
    ids
}
