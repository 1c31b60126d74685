//! Calling a peer, for Raft and for others.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream};
use openraft::RaftNetworkFactory;
use openraft::alias::SnapshotOf;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use tokio::sync::Semaphore;
use weirmq_engine::Storage;

use super::appends::Appends;
use super::calls::Calls;
use super::link::{Link, within};
use super::message::{Ballot, Call, Candidacy, Hello, PROTOCOL_VERSION, Purpose, Target, Welcome};
use super::snapshots;
use crate::entry::{MemberId, Node};
use crate::group::Acknowledgements;
use crate::host::Host;
use crate::identity::IdentityFile;
use crate::log::Log;
use crate::raft_types::{RaftVote, Types};
use crate::state_machine::Files;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A peer that comes back hears from its leader before it would call an election.
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub(crate) struct Dialer {
    pub(crate) host: Arc<dyn Host>,
    pub(crate) identity: Arc<IdentityFile>,
    /// Each peer's `host:port`, by its name.
    pub(crate) addresses: BTreeMap<String, String>,
}

impl Dialer {
    /// `address` counts only for a peer that is not among those that were given.
    pub(crate) async fn open(&self, to: Target, address: &str, purpose: Purpose) -> io::Result<Link> {
        let (identity, address) = (self.identity.get(), self.addresses.get(&to.name).map_or(address, String::as_str));
        let hello = Hello { version: PROTOCOL_VERSION, from: identity.name, cluster: identity.cluster, to, purpose };
        let opening = async {
            let mut link = Link::new(self.host.dial(address).await?);
            let welcome: Welcome = link.call(&hello).await?;
            welcome.map(|()| link).map_err(|reason| io::Error::new(io::ErrorKind::PermissionDenied, reason))
        };
        within(CONNECT_TIMEOUT, opening).await
    }
}

/// One member, as Raft calls it.
#[derive(Clone)]
pub(super) struct Peer {
    pub(super) dialer: Arc<Dialer>,
    pub(super) id: MemberId,
    pub(super) node: Node,
}

impl Peer {
    pub(super) async fn open(&self, purpose: Purpose) -> io::Result<Link> {
        let target = Target { name: self.node.name.clone(), id: Some(self.id) };
        self.dialer.open(target, &self.node.address, purpose).await
    }
}

type VoteResult = Result<VoteResponse<Types>, RPCError<Types>>;

pub(super) fn unreachable<E: From<Unreachable<Types>>>(error: io::Error) -> E {
    Unreachable::new(&error).into()
}

pub(crate) struct Network {
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) storage: Arc<Storage>,
    pub(crate) log: Arc<Log>,
    pub(crate) calls: Calls,
    pub(crate) spare: Arc<Semaphore>,
    pub(crate) acknowledgements: Arc<Acknowledgements>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, id: MemberId, node: &Node) -> Client {
        let peer = Peer { dialer: self.dialer.clone(), id, node: node.clone() };
        Client {
            appends: Appends::new(peer.clone(), self.acknowledgements.clone(), self.log.clone(), self.spare.clone()),
            peer,
            calls: self.calls.clone(),
            storage: self.storage.clone(),
        }
    }
}

pub(crate) struct Client {
    peer: Peer,
    appends: Appends,
    calls: Calls,
    storage: Arc<Storage>,
}

impl Client {
    async fn ask(&mut self, kind: fn(Candidacy) -> Call, request: VoteRequest<Types>) -> VoteResult {
        let (vote, last) = (request.vote.into(), request.last_log_id.map(Into::into));
        let call = kind(Candidacy { vote, last, is_transfer: request.leadership_transfer });
        let ballot: Ballot = self.calls.make(&self.peer, call).await.map_err(unreachable::<RPCError<Types>>)?;
        Ok(VoteResponse::new(RaftVote::from(ballot.vote), ballot.last.map(Into::into), ballot.is_granted))
    }
}

impl NetBackoff<Types> for Client {
    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(RETRY_AFTER)))
    }
}

impl NetStreamAppend<Types> for Client {
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<StreamAppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        self.appends.stream(Box::pin(requests)).boxed()
    }
}

impl NetVote<Types> for Client {
    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> VoteResult {
        self.ask(Call::Vote, request).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> VoteResult {
        self.ask(Call::PreVote, request).await
    }
}

impl NetTransferLeader<Types> for Client {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (from, last) = ((*request.from_leader()).into(), request.last_log_id().map(|id| (*id).into()));
        let call = Call::Transfer { from, to: *request.to_node_id(), last };
        let welcome: Welcome = self.calls.make(&self.peer, call).await.map_err(unreachable::<RPCError<Types>>)?;
        welcome.map(Ok).map_err(|reason| unreachable(io::Error::other(reason)))
    }
}

impl NetSnapshot<Types> for Client {
    type SnapshotData = Files;

    /// It sends the last checkpoint, which may be later than the one that openraft knows of.
    async fn full_snapshot(
        &mut self,
        vote: RaftVote,
        _: SnapshotOf<Types, Files>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            sent = snapshots::send(&self.peer, &self.storage, vote.into()) => {
                sent.map(|vote| SnapshotResponse::new(vote.into())).map_err(unreachable)
            }
        }
    }
}
