//! Sending entries and heartbeats to one follower, several at a time.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use openraft::errors::RPCError;
use openraft::raft::{AppendEntriesRequest, StreamAppendResult};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{Instant, Sleep, sleep_until};

use super::client::{Peer, unreachable};
use super::link::{Link, no_answer, within};
use super::message::{Append, Appended, Purpose};
use super::pause::Pause;
use crate::entry::Term;
use crate::group::Acknowledgements;
use crate::log::Log;
use crate::raft_types::Types;

/// No more is sent while so much is unanswered.
const WINDOW_BYTES: usize = 8 << 20;
const WINDOW_REQUESTS: usize = 32;
/// A connection that leaves a request unanswered for so long is replaced. TCP alone would take far longer to notice
/// that a partition has ended.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// A follower that is catching up gets larger requests, and is not [paused](Pause).
const SMALL_BYTES: usize = 256 << 10;

type Requests = BoxStream<'static, AppendEntriesRequest<Types>>;
type Answers<'a> = BoxStream<'a, Result<StreamAppendResult<Types>, RPCError<Types>>>;

/// openraft gives each heartbeat a stream of its own, and drops that after one interval. The connection outlasts it.
pub(super) struct Appends {
    peer: Peer,
    acknowledgements: Arc<Acknowledgements>,
    log: Arc<Log>,
    /// The permit for a pause, which all followers share.
    spare: Arc<Semaphore>,
    connecting: Option<JoinHandle<io::Result<Link>>>,
    link: Option<Link>,
    unanswered: VecDeque<Sent>,
    /// Whether the present stream has.
    has_sent_entries: bool,
    /// Nothing is sent while it lasts.
    pause: Option<Pause>,
}

struct Sent {
    term: Term,
    at: Instant,
    bytes: usize,
    /// Whether the stream that it came from has been dropped.
    is_orphan: bool,
}

impl Appends {
    pub(super) fn new(
        peer: Peer,
        acknowledgements: Arc<Acknowledgements>,
        log: Arc<Log>,
        spare: Arc<Semaphore>,
    ) -> Self {
        Self {
            peer,
            acknowledgements,
            log,
            spare,
            connecting: None,
            link: None,
            unanswered: VecDeque::new(),
            has_sent_entries: false,
            pause: None,
        }
    }

    pub(super) async fn stream(&mut self, requests: Requests) -> Result<Answers<'_>, RPCError<Types>> {
        self.connect().await.map_err(unreachable::<RPCError<Types>>)?;
        for sent in &mut self.unanswered {
            sent.is_orphan = true;
        }
        (self.has_sent_entries, self.pause) = (false, None);
        let answers = stream::try_unfold((self, Some(requests)), |(appends, mut requests)| async move {
            let answer = appends.next_answer(&mut requests).await;
            if !matches!(answer, Ok(Some(Appended::Synced(_)) | None)) {
                appends.link = None;
            }
            answer.map(|answer| answer.map(|answer| (answer.into(), (appends, requests))))
        });
        Ok(answers.map_err(unreachable).boxed())
    }

    async fn connect(&mut self) -> io::Result<()> {
        if self.link.is_none() {
            let peer = self.peer.clone();
            let open = || tokio::spawn(async move { peer.open(Purpose::Appends).await });
            let opened = self.connecting.get_or_insert_with(open).await;
            self.connecting = None;
            self.unanswered.clear();
            self.link = Some(opened??);
        }
        Ok(())
    }

    /// Sends what it may until an answer comes. `None` once all `requests` are answered, or one has been refused.
    async fn next_answer(&mut self, requests: &mut Option<Requests>) -> io::Result<Option<Appended>> {
        loop {
            let Some(link) = &mut self.link else { return Ok(None) };
            let deadline = self.unanswered.front().map(|sent| sent.at + ANSWER_TIMEOUT);
            let next_look = self.pause.as_ref().map(Pause::next_look);
            let has_room = self.pause.is_none()
                && self.unanswered.len() < WINDOW_REQUESTS
                && self.unanswered.iter().map(|sent| sent.bytes).sum::<usize>() < WINDOW_BYTES;
            if requests.is_none() && self.unanswered.iter().all(|sent| sent.is_orphan) {
                return Ok(None);
            }
            let next_request = OptionFuture::from(requests.as_mut().filter(|_| has_room).map(StreamExt::next));
            tokio::select! {
                biased;
                answer = link.receive() => {
                    if let Some(answer) = self.take_answer(answer?)? {
                        return Ok(Some(answer));
                    }
                }
                Some(()) = until(deadline) => return Err(no_answer()),
                Some(()) = until(next_look) => {
                    self.pause = self.pause.take().and_then(|pause| pause.look(Instant::now(), self.log.growth()));
                }
                Some(request) = next_request => match request {
                    Some(request) => self.send(request.into()).await?,
                    None => *requests = None,
                },
            }
        }
    }

    async fn send(&mut self, append: Append) -> io::Result<()> {
        // openraft follows each commit with a request that only tells of it. The next entries or heartbeat do too.
        if append.is_heartbeat() && self.has_sent_entries {
            return Ok(());
        }
        self.has_sent_entries = !append.is_heartbeat();
        // A send that is cancelled takes the link with it.
        let mut link = self.link.take().ok_or(io::ErrorKind::NotConnected)?;
        let (term, bytes) = (append.vote.term, append.bytes());
        self.unanswered.push_back(Sent { term, at: Instant::now(), bytes, is_orphan: false });
        within(ANSWER_TIMEOUT, link.send_encoded(&append.encode())).await?;
        self.link = Some(link);
        Ok(())
    }

    /// Returns the answer unless nobody waits for it.
    fn take_answer(&mut self, answer: Appended) -> io::Result<Option<Appended>> {
        let sent = self.unanswered.pop_front().ok_or_else(|| io::Error::other("it answers what was not asked"))?;
        if !matches!(answer, Appended::HigherVote(_)) {
            self.acknowledgements.note(self.peer.id, sent.term, sent.at);
        }
        if let Appended::Synced(last) = answer
            && (1..SMALL_BYTES).contains(&sent.bytes)
            && self.pause.is_none()
            && last <= self.log.committed()
        {
            self.pause = Pause::begin(&self.spare, sent.at, self.log.growth());
        }
        match answer {
            // That holds for every request, and the follower has ended the connection.
            Appended::HigherVote(_) => Ok(Some(answer)),
            _ if !sent.is_orphan => Ok(Some(answer)),
            Appended::Synced(_) => Ok(None),
            Appended::Conflict(_) => Err(io::ErrorKind::ConnectionReset.into()),
        }
    }
}

fn until(moment: Option<Instant>) -> OptionFuture<Sleep> {
    moment.map(sleep_until).into()
}

impl Drop for Appends {
    fn drop(&mut self) {
        if let Some(connecting) = &self.connecting {
            connecting.abort();
        }
    }
}
