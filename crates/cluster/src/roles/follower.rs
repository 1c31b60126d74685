//! An engine that replays the committed log, and cuts checkpoints of its own, until its member is elected.

use std::io;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::mpsc;
use weirmq_engine::{Job, Next, Worker};

use super::assembler::Assembler;
use super::{End, Life, leader};
use crate::entry::{EntryId, Term, next_index};
use crate::member::Error;
use crate::position::Note;
use crate::state_machine::Install;

/// Replaying what has gathered over this time costs far less than waking for each batch.
const BUSY_PAUSE: Duration = Duration::from_millis(4);
const IDLE_PAUSE: Duration = Duration::from_millis(15);

/// The entry with which an elected member makes sure that it knows the whole log.
enum Barrier<'a> {
    None,
    /// It gives `None` if Raft refuses, as it does until a majority has heard of the election.
    Proposed(BoxFuture<'a, Option<EntryId>>),
    Committed(EntryId),
}

/// It does not lead again in the term that it has `resigned`.
pub(super) async fn follow(
    life: &mut Life<'_>,
    installs: &mut mpsc::Receiver<Install>,
    resigned: Option<Term>,
) -> Result<End, Error> {
    let (member, group) = (life.member, life.group);
    let mut assembler = Assembler::new(Note::stored(&member.storage)?.position);
    let (mut barrier, mut pause) = (Barrier::None, BUSY_PAUSE);
    loop {
        group.note_replayed(assembler.next_index());
        let has_replayed = replay_some(life, &mut assembler).await?;
        let term = group.own_term().filter(|term| Some(*term) != resigned && has_enough_voters(life));
        barrier = match (barrier, term) {
            (_, None) => Barrier::None,
            (Barrier::Committed(entry), Some(term)) if entry.term == term => {
                if assembler.next_index() > entry.index {
                    return leader::lead(life, term, assembler.next_part()).await;
                }
                Barrier::Committed(entry)
            }
            (Barrier::Proposed(proposed), _) => Barrier::Proposed(proposed),
            _ => Barrier::Proposed(group.raft.write_blank().map(|written| Some(written.ok()?.log_id.into())).boxed()),
        };
        let wait = if has_replayed { Duration::ZERO } else { pause };
        pause = if has_replayed || term.is_some() { BUSY_PAUSE } else { IDLE_PAUSE };
        let proposed = if let Barrier::Proposed(proposed) = &mut barrier { Some(proposed) } else { None };
        tokio::select! {
            biased;
            _ = member.stopping() => return Ok(group.own_term().map_or(End::Stopped, |term| leader::resign(life, term))),
            Some(install) = installs.recv() => return Ok(End::Install(install)),
            Some(committed) = OptionFuture::from(proposed) => {
                barrier = committed.map_or(Barrier::None, Barrier::Committed);
                if committed.is_none() {
                    tokio::time::sleep(BUSY_PAUSE).await;
                }
            }
            _ = async { if !wait.is_zero() { tokio::time::sleep(wait).await } } => {}
        }
    }
}

/// While a cluster forms, its first member is the only voter, and could commit what no other node has.
fn has_enough_voters(life: &Life<'_>) -> bool {
    life.group.members().voters.iter().all(|voters| 2 * voters.len() > life.member.settings.peers.len())
}

/// Returns whether more may be waiting.
async fn replay_some(life: &mut Life<'_>, assembler: &mut Assembler) -> Result<bool, Error> {
    let (next, has_room) = life.drive(|driver| (driver.next(Worker::Journal), driver.broker().has_room_to_replay()));
    if let Next::Run(Job::Write(batch)) = next
        && let Some(cut) = batch.cut
    {
        life.write_cut(cut, assembler.position())?;
    }
    let committed_end = next_index(life.group.log.committed());
    let entries = if has_room { life.group.log.read(assembler.next_index()..committed_end).await? } else { Vec::new() };
    if entries.is_empty() {
        return Ok(false);
    }
    let batches: Vec<_> = entries.into_iter().filter_map(|entry| assembler.take(entry)).collect();
    let engine = life.engine.clone();
    let replay =
        move || engine.drive(|driver| batches.iter().try_for_each(|(records, at)| driver.replay(records, *at)));
    life.member.host.run(replay).await.map_err(io::Error::other)?;
    Ok(true)
}
