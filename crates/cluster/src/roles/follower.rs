//! An engine that replays the committed log, and cuts checkpoints of its own, until its member is elected.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::mpsc;
use weirmq_engine::{Driver, Job, Next, Worker};

use super::assembler::Assembler;
use super::{End, RoleContext, leader};
use crate::entry::{EntryId, Payload, Term, next_index};
use crate::member::Error;
use crate::position::Note;
use crate::state_machine::Install;

/// Replaying what has gathered over this time costs far less than waking for each batch.
const BUSY_PAUSE: Duration = Duration::from_millis(4);
const IDLE_PAUSE: Duration = Duration::from_millis(15);
/// After less than this, the longer pause lets little gather.
const LITTLE_BYTES: usize = 64 << 10;

/// The entry with which an elected member makes sure that it knows the whole log.
enum Barrier<'a> {
    None,
    /// It gives `None` if Raft refuses, as it does until a majority has heard of the election.
    Proposed(BoxFuture<'a, Option<EntryId>>),
    Committed(EntryId),
}

/// How much of what is committed.
enum Replayed {
    Part,
    /// All that the engine has room for, which was so many bytes.
    All(usize),
}

/// It does not lead again in the term that it has `resigned`.
pub(super) async fn follow(
    context: &mut RoleContext<'_>,
    installs: &mut mpsc::Receiver<Install>,
    resigned: Option<Term>,
) -> Result<End, Error> {
    let (member, group) = (context.member, context.group);
    let mut assembler = Assembler::new(Note::stored(&member.storage)?.position);
    let mut barrier = Barrier::None;
    loop {
        let replayed = replay_some(context, &mut assembler).await?;
        group.note_replayed(assembler.next_index());
        let term = group.own_term().filter(|term| Some(*term) != resigned && has_enough_voters(context, &assembler));
        barrier = match (barrier, term) {
            (_, None) => Barrier::None,
            (Barrier::Committed(entry), Some(term)) if entry.term == term => {
                if assembler.next_index() > entry.index {
                    return leader::lead(context, term, assembler.next_part()).await;
                }
                Barrier::Committed(entry)
            }
            (Barrier::Proposed(proposed), _) => Barrier::Proposed(proposed),
            _ => Barrier::Proposed(group.raft.write_blank().map(|written| Some(written.ok()?.log_id.into())).boxed()),
        };
        let pause = async {
            match replayed {
                Replayed::Part => tokio::task::yield_now().await,
                Replayed::All(..LITTLE_BYTES) if term.is_none() => tokio::time::sleep(IDLE_PAUSE).await,
                Replayed::All(_) => tokio::time::sleep(BUSY_PAUSE).await,
            }
        };
        let proposed = if let Barrier::Proposed(proposed) = &mut barrier { Some(proposed) } else { None };
        tokio::select! {
            biased;
            _ = member.stopping() => {
                return Ok(group.own_term().map_or(End::Stopped, |term| leader::resign(context, term, None)));
            }
            Some(install) = installs.recv() => return Ok(End::Install(install)),
            Some(committed) = OptionFuture::from(proposed) => {
                barrier = committed.map_or(Barrier::None, Barrier::Committed);
                if committed.is_none() {
                    tokio::time::sleep(BUSY_PAUSE).await;
                }
            }
            _ = pause => {}
        }
    }
}

/// While a cluster forms, its first member is the only voter, and could commit what no other node has.
fn has_enough_voters(context: &RoleContext<'_>, assembler: &Assembler) -> bool {
    let has_served = assembler.position().part > 0;
    has_served || {
        let members = context.group.members();
        let names: BTreeSet<_> = members.nodes.values().map(|node| &node.name).collect();
        members.voters.iter().all(|voters| 2 * voters.len() > names.len())
    }
}

async fn replay_some(context: &mut RoleContext<'_>, assembler: &mut Assembler) -> Result<Replayed, Error> {
    let (next, has_room) = context.drive(|driver| (driver.next(Worker::Journal), driver.broker().has_room_to_replay()));
    if let Next::Run(Job::Write(batch)) = next
        && let Some(cut) = batch.cut
    {
        context.write_cut(cut, assembler.position())?;
    }
    let committed_end = next_index(context.group.log.committed());
    let entries =
        if has_room { context.group.log.read(assembler.next_index()..committed_end).await? } else { Vec::new() };
    if entries.is_empty() {
        context.drive(|driver| driver.broker_mut().finish_replay());
        return Ok(Replayed::All(0));
    }
    for entry in &entries {
        if let Payload::Members(members) = &entry.payload {
            context.member.check_level(members)?;
        }
    }
    let batches: Vec<_> = entries.into_iter().filter_map(|entry| assembler.take(entry)).collect();
    let replay = |driver: &mut Driver| batches.iter().try_for_each(|(records, at)| driver.replay(records, *at));
    context.engine.drive(replay).map_err(io::Error::other)?;
    let bytes = batches.iter().map(|(records, _)| records.len()).sum();
    Ok(if assembler.next_index() < committed_end { Replayed::Part } else { Replayed::All(bytes) })
}
