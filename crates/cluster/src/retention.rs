//! How much of the log is kept past the last checkpoint, for members that are behind.

use std::io;

use crate::entry::next_index;
use crate::group::Group;
use crate::member::Member;
use crate::peers::Heard;
use crate::position::Note;

/// A follower keeps nothing for a peer that the leader reports to be this close behind.
const IN_STEP_BYTES: u64 = 16 << 20;
/// At most this share of a small disk is spent on members that are behind.
const DISK_SHARE: u64 = 16;

/// Tells openraft of a new checkpoint, and has it purge what nobody needs.
pub(crate) async fn purge(member: &Member, group: &Group) -> io::Result<()> {
    let checkpoint_end = next_index(Note::stored(&member.storage)?.position.entry);
    let snapshot_end = group.look(|metrics| next_index(metrics.snapshot.map(Into::into)));
    // While one is being installed, the note runs ahead of what openraft has applied.
    if checkpoint_end > snapshot_end && group.snapshot_turn.try_lock().is_ok() {
        group.raft.trigger().snapshot().await.map_err(io::Error::other)?;
    }
    let start = group.log.held().start;
    if snapshot_end > start {
        let end = first_needed(member, group, start).map_or(snapshot_end, |needed| needed.min(snapshot_end));
        if end > start {
            group.raft.trigger().purge_log(end - 1).await.map_err(io::Error::other)?;
        }
    }
    Ok(())
}

/// The first entry that is kept for another member, in a log that begins at `start`.
fn first_needed(member: &Member, group: &Group, start: u64) -> Option<u64> {
    let engine = *member.engine_state.lock();
    if engine.resources.has_disk_alarm() {
        return None;
    }
    let base_bytes = member.settings.log_retention_bytes.min(member.disk.capacity_bytes() / DISK_SHARE);
    let (members, matched_ends) = (group.members(), group.matched_ends());
    let others = members.nodes.iter().filter(|(_, node)| node.name != member.name());
    member.gossip.look(|heard| {
        let leader = heard.values().find(|heard| heard.is_running() && heard.report.is_serving);
        let is_in_step =
            |id| leader.and_then(|leader| leader.report.lag_bytes.get(id)).is_some_and(|lag| *lag < IN_STEP_BYTES);
        let needs = others.filter_map(|(id, node)| {
            let heard = heard.get(&node.name).filter(|heard| heard.report.id == *id);
            let is_running = heard.is_some_and(Heard::is_running);
            if matched_ends.is_empty() && is_running && is_in_step(id) {
                return None;
            }
            // A new leader knows nothing yet of a member that is down, and one that has just started has heard nothing.
            let matched_end = matched_ends.get(id).copied().filter(|end| *end > 0);
            let end = matched_end.or(heard.map(|heard| heard.report.synced_end)).unwrap_or(start);
            // The log must last through a snapshot's transfer, and is cheaper to send than another snapshot.
            let most_bytes = base_bytes + if is_running { 2 * engine.stored_bytes } else { 0 };
            ((is_running || end >= start) && group.log.bytes_from(end) <= most_bytes).then_some(end.max(start))
        });
        needs.min()
    })
}
