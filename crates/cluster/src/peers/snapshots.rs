//! Sending the last checkpoint to a member that the log cannot bring up to date, and receiving one.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use openraft::alias::SnapshotOf;
use weirmq_engine::Storage;
use weirmq_store::{Incoming, Pinned};

use super::client::Peer;
use super::link::{Link, within};
use super::message::{Offer, Piece, Progress, Purpose, Welcome};
use crate::entry::Vote;
use crate::group::Group;
use crate::host::Host;
use crate::member::Member;
use crate::position::Note;
use crate::raft_types::Types;
use crate::state_machine::Files;

const PIECE_BYTES: usize = 256 << 10;
const PIECE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often the receiver says that it is still installing. One that has lost its power would not say that it is not.
const PROGRESS_EVERY: Duration = Duration::from_secs(1);
/// The receiver is given up on if it checks and installs slower than this.
const LEAST_BYTES_PER_S: u64 = 5 << 20;
/// What has refused one snapshot most likely refuses the next, which costs as much to send.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(3);

/// Returns the receiver's vote.
pub(super) async fn send(peer: &Peer, storage: &Arc<Storage>, vote: Vote) -> io::Result<Vote> {
    let (mut link, host) = (peer.open(Purpose::Snapshot).await?, &*peer.dialer.host);
    let storage = storage.clone();
    let (pinned, note) = host.run(move || storage.pin()).await.map_err(io::Error::other)?;
    let (pinned, note) = (Arc::new(pinned), Note::decode(note)?);
    let bytes = pinned.files().iter().map(|(_, bytes)| bytes).sum();
    let welcome: Welcome = within(PIECE_TIMEOUT, link.call(&Offer { vote, note, bytes })).await?;
    let answer = match welcome {
        Ok(()) => {
            tracing::info!("sending a snapshot of {bytes} bytes to {}", peer.node.name);
            send_files(&mut link, &pinned, host).await?;
            drop(pinned);
            within(PIECE_TIMEOUT * 6 + Duration::from_secs(bytes / LEAST_BYTES_PER_S), end(&mut link)).await?
        }
        Err(reason) => Err(reason),
    };
    if let Err(reason) = &answer {
        tracing::warn!("{} has refused a snapshot: {reason}", peer.node.name);
        tokio::time::sleep(PAUSE_AFTER_REFUSAL).await;
    }
    answer.map_err(io::Error::other)
}

async fn send_files(link: &mut Link, pinned: &Arc<Pinned>, host: &dyn Host) -> io::Result<()> {
    for (file, (name, bytes)) in pinned.files().into_iter().enumerate() {
        within(PIECE_TIMEOUT, link.send(&Piece::File(name))).await?;
        for offset in (0..bytes).step_by(PIECE_BYTES) {
            let pinned = pinned.clone();
            let piece = host.run(move || pinned.read(file, offset, PIECE_BYTES)).await.map_err(io::Error::other)?;
            within(PIECE_TIMEOUT, link.send(&Piece::Bytes(piece.into()))).await?;
        }
    }
    Ok(())
}

async fn end(link: &mut Link) -> io::Result<Result<Vote, String>> {
    within(PIECE_TIMEOUT, link.send(&Piece::End)).await?;
    loop {
        if let Progress::Done(answer) = within(PIECE_TIMEOUT, link.receive()).await? {
            return Ok(answer);
        }
    }
}

pub(super) async fn receive(member: &Member, group: &Group, mut link: Link) -> io::Result<()> {
    let Offer { vote, note, bytes } = within(PIECE_TIMEOUT, link.receive()).await?;
    let Ok(_turn) = group.snapshot_turn.try_lock() else {
        return link.send(&Welcome::Err("it is taking another".to_owned())).await;
    };
    let free_bytes = member.free_disk_bytes();
    if bytes > free_bytes {
        return link.send(&Welcome::Err(format!("it takes {bytes} bytes, and {free_bytes} are free there"))).await;
    } else if !vote.is_won || note.position.entry.is_some_and(|last| last.term > vote.term) {
        return link.send(&Welcome::Err("it is not a leader's".to_owned())).await;
    }
    link.send(&Welcome::Ok(())).await?;

    let install = async |incoming: Incoming| {
        let files = Files::Received(member.host.run(move || incoming.finish()).await.map_err(io::Error::other)?);
        let snapshot = SnapshotOf::<Types, Files> { meta: note.into_meta(), snapshot: files };
        let response = group.raft.install_full_snapshot(vote.into(), snapshot).await.map_err(io::Error::other)?;
        io::Result::Ok(Vote::from(response.vote))
    };
    let installed = match stage(member, &mut link, bytes).await {
        Ok(incoming) => with_progress(&mut link, install(incoming)).await,
        Err(error) => Err(error),
    };
    let (answer, disk) = (installed.map_err(|error| error.to_string()), member.disk.clone());
    if let Err(reason) = &answer {
        tracing::warn!("a snapshot has not been installed: {reason}");
    }
    // It is left over unless it was installed.
    member.host.run(move || Incoming::discard(disk)).await.map_err(io::Error::other)?;
    link.send(&Progress::Done(answer)).await
}

/// The work goes on even if the sender has gone, since Raft may have the files already.
async fn with_progress<T>(link: &mut Link, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        match tokio::time::timeout(PROGRESS_EVERY, &mut work).await {
            Ok(done) => return done,
            Err(_) if within(PIECE_TIMEOUT, link.send(&Progress::Installing)).await.is_err() => return work.await,
            Err(_) => {}
        }
    }
}

async fn stage(member: &Member, link: &mut Link, mut bytes_left: u64) -> io::Result<Incoming> {
    let disk = member.disk.clone();
    let mut incoming = member.host.run(move || Incoming::begin(disk)).await.map_err(io::Error::other)?;
    loop {
        let staged = match within(PIECE_TIMEOUT, link.receive()).await? {
            Piece::File(name) => member.host.run(move || incoming.next_file(&name).map(|()| incoming)).await,
            Piece::Bytes(bytes) => {
                let too_long = || io::Error::other("it is larger than was announced");
                bytes_left = bytes_left.checked_sub(bytes.len() as u64).ok_or_else(too_long)?;
                member.host.run(move || incoming.write(&bytes).map(|()| incoming)).await
            }
            Piece::End => return Ok(incoming),
        };
        incoming = staged.map_err(io::Error::other)?;
    }
}
