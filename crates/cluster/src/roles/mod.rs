//! The life of a member's engines. Each starts from the last checkpoint and follows, may come to lead, and is retired.
//!
//! A leader's engine runs ahead of the log. So it never follows again: another one starts in its place.

mod assembler;
mod follower;
mod leader;
mod proposals;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use weirmq_core::Checkpoint;
use weirmq_engine::Driver;

pub(crate) use self::assembler::Assembler;
pub(crate) use self::leader::successors;
use crate::entry::{MemberId, Term, encode, next_index};
use crate::group::Group;
use crate::host::Replica;
use crate::member::{EngineState, Error, Member};
use crate::position::{Note, Position};
use crate::state_machine::Install;

/// How long a leader that hands over waits for its successor.
const HANDOVER_TIME: Duration = Duration::from_secs(1);

/// Why an engine is retired.
enum End {
    /// Another may be leading.
    Deposed,
    /// A leader gives up this term, in favour of this member if there is one.
    Resigned(Term, Option<MemberId>),
    Install(Install),
    Stopped,
}

/// One engine, with what its roles share.
struct RoleContext<'a> {
    member: &'a Arc<Member>,
    group: &'a Group,
    engine: Arc<dyn Replica>,
    /// The cut that waits for this member's own log.
    cuts: JoinSet<()>,
}

/// Owns the member's engines until it is stopped.
pub(crate) async fn run(
    member: Arc<Member>,
    mut engine: Arc<dyn Replica>,
    mut installs: mpsc::Receiver<Install>,
) -> Result<(), Error> {
    let group = member.group().ok_or_else(|| io::Error::other("it has not joined"))?;
    let mut resigned = None;
    loop {
        let mut context = RoleContext { member: &member, group, engine: engine.clone(), cuts: JoinSet::new() };
        let end = follower::follow(&mut context, &mut installs, resigned).await?;
        drop(context);
        member.is_serving.send_replace(false);
        engine.drive(Driver::retire);
        // Only now, since a transfer ends the followers' promise and with it the lease.
        if let End::Resigned(term, Some(successor)) = end {
            resigned = Some(term);
            hand_over(group, term, successor).await?;
        }
        member.host.run(move || engine.join()).await;

        let is_stopping = *member.is_stopping.borrow();
        engine = match end {
            End::Install(install) => install_snapshot(&member, group, install).await?,
            _ if is_stopping => return Ok(()),
            _ => restart(&member).await?,
        };
    }
}

async fn restart(member: &Arc<Member>) -> Result<Arc<dyn Replica>, Error> {
    let starting = member.clone();
    member.host.run(move || starting.start_engine()).await
}

async fn install_snapshot(member: &Arc<Member>, group: &Group, install: Install) -> Result<Arc<dyn Replica>, Error> {
    let Install { files, next_index, done } = install;
    let (storage, mark) = (member.storage.clone(), group.log.mark_before(next_index).await);
    member.host.run(move || storage.install(files, mark)).await?;
    tracing::info!("a snapshot has been installed");
    let _ = done.send(());
    restart(member).await
}

async fn hand_over(group: &Group, term: Term, successor: MemberId) -> io::Result<()> {
    group.raft.trigger().transfer_leader(successor).await.map_err(io::Error::other)?;
    let deadline = Instant::now() + HANDOVER_TIME;
    // Its own vote may be needed.
    let has_successor = || group.look(|metrics| metrics.current_leader.is_some_and(|leader| leader != term.leader));
    while !has_successor() && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Ok(())
}

impl RoleContext<'_> {
    /// Acts on the driver, and keeps it and the member informed of each other's disk.
    fn drive<T>(&self, act: impl FnOnce(&mut Driver) -> T) -> T {
        let health = self.group.log.health();
        self.engine.drive(|driver| {
            driver.note_log(health);
            let (resources, usage) = (driver.resources(), driver.usage());
            // A new engine has measured nothing yet.
            if resources.measured.memory_limit_bytes > 0 {
                let stored_bytes = usage.table_bytes + usage.key_bytes + usage.manifest_bytes;
                *self.member.engine_state.lock() = EngineState { resources, stored_bytes };
            }
            act(driver)
        })
    }

    /// Has a cut written that was made at a committed position, once this member's own log has come so far.
    fn write_cut(&mut self, cut: Box<Checkpoint>, position: Position) -> io::Result<()> {
        let in_log = position.entry.and_then(|entry| self.group.log.members_at(entry.index));
        let members = in_log.into_iter().chain(Note::stored(&self.member.storage)?.members);
        let note = encode(&Note { position, members: members.max_by_key(|(named_by, _)| named_by.index) });
        let (log, engine) = (self.group.log.clone(), self.engine.clone());
        while self.cuts.try_join_next().is_some() {}
        self.cuts.spawn(async move {
            let mark = log.mark_before(next_index(position.entry)).await;
            engine.drive(|driver| driver.write_cut(cut, mark, note));
        });
        Ok(())
    }
}
