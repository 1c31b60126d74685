//! Going through a queue in order, a page at a time, in flat memory.

use std::collections::VecDeque;
use std::sync::Arc;

use weirmq_core::{Answer, Death, Extent, Position, QueueId, Right, Seen, VhostId};

use super::{SCAN_BYTES, SCAN_MESSAGES};
use crate::http::messages::answer_bytes;
use crate::http::share::Share;
use crate::http::{App, Call, Problem};

/// A message, and for one that Spring's recoverer has parked, the one queue that its headers lead to.
pub(super) struct Found {
    pub(super) seen: Seen,
    routed_origin: Option<String>,
}

impl Found {
    pub(super) fn origin(&self) -> Option<&str> {
        self.routed_origin.as_deref().or_else(|| Death::of(&self.seen.message)?.queue)
    }
}

/// Covers what was in the queue when it began.
pub(super) struct Scan {
    app: Arc<App>,
    vhost: VhostId,
    pub(super) queue: QueueId,
    extent: Extent,
    /// Where the next page begins.
    from: Position,
    ahead: VecDeque<Found>,
    pub(super) scanned: u64,
    scanned_bytes: u64,
    /// In a scan for an answer, this covers the latest page.
    share: Option<Share>,
}

impl Scan {
    /// Of the path's queue, which the user must be allowed to read, from the query's cursor on.
    pub(super) fn begin(call: &Call) -> Result<Self, Problem> {
        let (actor, from) = (call.actor()?, call.parameter("cursor")?.map_or(Position::FRONT, Position));
        let mut broker = call.app.engine.lock();
        broker.work();
        let queue = broker.hub().find_queue(actor, Some(Right::Read), call.path("queue"))?;
        let extent = broker.hub().queue(queue).ok_or_else(Problem::missing)?.extent();
        Ok(Self {
            app: call.app.clone(),
            vhost: actor.vhost,
            queue,
            extent,
            from,
            ahead: VecDeque::new(),
            scanned: 0,
            scanned_bytes: 0,
            share: None,
        })
    }

    /// The same for an answer, which has to be done with each message before it asks for the next.
    pub(super) fn for_answer(call: &Call) -> Result<Self, Problem> {
        Ok(Self { share: Some(Share::Free), ..Self::begin(call)? })
    }

    /// Whether one request has examined all that it may.
    pub(super) fn is_spent(&self) -> bool {
        self.scanned >= SCAN_MESSAGES || self.scanned_bytes >= SCAN_BYTES
    }

    /// Where to go on from, unless the end is reached.
    pub(super) async fn cursor(&mut self) -> Result<Option<String>, Problem> {
        self.fill().await?;
        Ok(self.ahead.front().map(|found| found.seen.position.0.to_string()))
    }

    pub(super) async fn next(&mut self) -> Result<Option<Found>, Problem> {
        self.fill().await?;
        let found = self.ahead.pop_front();
        self.scanned += u64::from(found.is_some());
        self.scanned_bytes += found.as_ref().map_or(0, |found| found.seen.message.body().len() as u64);
        Ok(found)
    }

    async fn fill(&mut self) -> Result<(), Problem> {
        while self.ahead.is_empty() {
            tokio::task::yield_now().await;
            let page = if self.share.take().is_some() {
                let messages = |page: &Option<(Vec<Seen>, _)>| {
                    answer_bytes(page.iter().flat_map(|(seen, _)| seen).map(|seen| &seen.message))
                };
                let (page, share) = self.app.with_share(|| self.read(), messages).await?;
                self.share = Some(share);
                page
            } else {
                self.read().await?
            };
            let Some((seen, from)) = page else { break };
            self.from = from;
            self.ahead =
                seen.into_iter().map(|seen| Found { routed_origin: self.routed_origin(&seen), seen }).collect();
        }
        Ok(())
    }

    /// The next page and the position after it, or `None` at the end.
    async fn read(&self) -> Result<Option<(Vec<Seen>, Position)>, Problem> {
        let page = self.app.engine.lock().hub().queue(self.queue).map(|queue| queue.page(self.from, &self.extent));
        let deleted = || Problem { reason: "the queue has been deleted".to_owned(), ..Problem::missing() };
        let Some(mut page) = page.ok_or_else(deleted)? else { return Ok(None) };
        let items = match page.read.take() {
            Some(read) if let Answer::Items(items) = self.app.read(read.clone()).await? => items,
            _ => Vec::new(),
        };
        Ok(Some(page.complete(items)))
    }

    fn routed_origin(&self, seen: &Seen) -> Option<String> {
        Death::of(&seen.message).filter(|death| death.queue.is_none())?;
        let mut broker = self.app.engine.lock();
        let id = broker.hub_mut().origin_of(self.vhost, &seen.message).ok()?;
        Some(broker.hub().queue(id)?.spec().name.clone())
    }
}
