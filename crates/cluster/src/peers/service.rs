//! Answering peers.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use openraft::raft::{TransferLeaderRequest, VoteRequest, VoteResponse};
use tokio::sync::mpsc;

use super::link::{Link, within};
use super::message::{Append, Appended, Ballot, Call, Candidacy, Hello, PROTOCOL_VERSION, Purpose, Welcome};
use super::snapshots;
use crate::group::Group;
use crate::host::Stream;
use crate::identity::ClusterId;
use crate::member::Member;
use crate::raft_types::Types;

const HELLO_TIMEOUT: Duration = Duration::from_secs(5);
/// A leader sends something far more often, unless the connection is one for entries and there are none.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// A follower may know of an election's result a little before its winner takes clients.
const PROMOTION_TIME: Duration = Duration::from_millis(500);

/// A client that a follower relays to this member.
pub struct Relayed<S> {
    /// What is left on it is the client's own.
    pub stream: S,
    /// The follower's name.
    pub from: String,
    /// What the follower's server says of the client.
    pub client: Vec<u8>,
}

impl Member {
    /// Serves a peer's connection, unless that relays a client.
    pub async fn accept<S: Stream + 'static>(&self, stream: S) -> io::Result<Option<Relayed<S>>> {
        let mut link = Link::new(stream);
        let hello: Hello = within(HELLO_TIMEOUT, link.receive()).await?;
        if let Err(reason) = self.admit(&hello) {
            link.send(&Welcome::Err(reason.clone())).await?;
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("{:?}: {reason}", hello.from)));
        }
        let is_ready = match hello.purpose {
            Purpose::Reports => true,
            Purpose::Relay(_) => self.is_serving_within(PROMOTION_TIME).await,
            Purpose::Appends | Purpose::Calls | Purpose::Snapshot => self.group().is_some_and(|_| self.is(&hello.to)),
        };
        link.send(&if is_ready { Welcome::Ok(()) } else { Err("it is not ready for that".to_owned()) }).await?;
        let stream = link.into_stream();
        let boxed = |stream| Link::new(Box::new(stream) as Box<dyn Stream>);
        match (hello.purpose, self.group()) {
            _ if !is_ready => {}
            (Purpose::Relay(client), _) => return Ok(Some(Relayed { stream, from: hello.from, client })),
            (Purpose::Reports, _) => self.send_reports(boxed(stream), &hello.from, hello.cluster).await?,
            (Purpose::Appends, Some(group)) => serve_appends(group, Box::new(stream)).await?,
            (Purpose::Calls, Some(group)) => answer_calls(group, boxed(stream)).await?,
            (Purpose::Snapshot, Some(group)) => snapshots::receive(self, group, boxed(stream)).await?,
            (_, None) => {}
        }
        Ok(None)
    }

    /// Refuses a caller that has been configured wrongly.
    fn admit(&self, hello: &Hello) -> Welcome {
        let own = self.identity.get();
        if hello.version != PROTOCOL_VERSION {
            Err(format!("one speaks version {} of the peer protocol, and one {PROTOCOL_VERSION}", hello.version))
        } else if hello.to.name != own.name {
            Err(format!("the address of {:?} leads to {:?}", hello.to.name, own.name))
        } else if hello.cluster.zip(own.cluster).is_some_and(|(theirs, ours)| theirs != ours) {
            Err("the two nodes belong to different clusters".to_owned())
        } else if hello.cluster.is_none() && !matches!(hello.purpose, Purpose::Reports) {
            Err("the caller belongs to no cluster".to_owned())
        } else if matches!(hello.purpose, Purpose::Relay(_)) && !self.roster().has(&hello.from) {
            Err("the caller is no member".to_owned())
        } else {
            Ok(())
        }
    }

    async fn send_reports(&self, mut link: Link, caller: &str, cluster: Option<ClusterId>) -> io::Result<()> {
        loop {
            within(IDLE_TIMEOUT, link.receive::<()>()).await?;
            if let Some(cluster) = cluster {
                self.gossip.note_caller(caller, cluster);
            }
            within(IDLE_TIMEOUT, link.send(&self.report())).await?;
        }
    }
}

/// The box has it compiled with this crate, which is optimised further than its callers are.
fn serve_appends(group: &Group, stream: Box<dyn Stream>) -> BoxFuture<'_, io::Result<()>> {
    Box::pin(take_appends(group, stream))
}

async fn take_appends(group: &Group, stream: Box<dyn Stream>) -> io::Result<()> {
    let mut link = Link::with_buffers(stream, group.log.buffers.clone());
    let (requests, mut received) = mpsc::channel(1);
    let mut answers = pin!(group.raft.stream_append(stream::poll_fn(move |context| received.poll_recv(context))));
    let mut next: Option<Append> = None;
    loop {
        // Entries wait in the socket while the disk or the engine is behind. Heartbeats do not.
        let is_heartbeat = next.as_ref().is_some_and(Append::is_heartbeat);
        let turn = async {
            group.room_for_requests().await;
            if !is_heartbeat {
                group.room_for_entries().await;
            }
            requests.reserve().await.map_err(|_| io::Error::from(io::ErrorKind::ConnectionAborted))
        };
        tokio::select! {
            biased;
            answer = answers.next() => {
                let Some(answer) = answer else { return Ok(()) };
                within(IDLE_TIMEOUT, link.send(&Appended::from(answer.map_err(io::Error::other)?))).await?;
            }
            permit = turn, if next.is_some() => {
                if let Some(append) = next.take() {
                    permit?.send(append.into());
                }
            }
            message = link.receive_encoded(), if next.is_none() => next = Some(Append::decode(&message?)?),
            // Without this, each connection that the leader has given up on would stay until there is room.
            _ = tokio::time::sleep(HELLO_TIMEOUT), if next.is_some() => return Ok(()),
        }
    }
}

async fn answer_calls(group: &Group, mut link: Link) -> io::Result<()> {
    loop {
        let call = within(IDLE_TIMEOUT, link.receive()).await?;
        within(HELLO_TIMEOUT, answer_call(group, &mut link, call)).await?;
    }
}

async fn answer_call(group: &Group, link: &mut Link, call: Call) -> io::Result<()> {
    let request = |Candidacy { vote, last, is_transfer }| VoteRequest::<Types> {
        vote: vote.into(),
        last_log_id: last.map(Into::into),
        leadership_transfer: is_transfer,
    };
    let ballot = |response: VoteResponse<Types>| Ballot {
        vote: response.vote.into(),
        is_granted: response.vote_granted,
        last: response.last_log_id.map(Into::into),
    };
    let response = match call {
        Call::PreVote(candidacy) | Call::Vote(candidacy) if candidacy.vote.is_won => {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "it asks for a vote that it has won"));
        }
        Call::PreVote(candidacy) => group.raft.pre_vote(request(candidacy)).await,
        Call::Vote(candidacy) => group.raft.vote(request(candidacy)).await,
        Call::Transfer { from, to, last } => {
            let request = TransferLeaderRequest::new(from.into(), to, last.map(Into::into));
            let response = group.raft.handle_transfer_leader(request).await.map_err(io::Error::other)?;
            return link.send(&response.map_err(|error| error.to_string())).await;
        }
    };
    link.send(&ballot(response.map_err(io::Error::other)?)).await
}
