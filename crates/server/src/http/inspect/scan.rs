//! Going through a queue in order, a page at a time, in flat memory.

use std::collections::VecDeque;
use std::sync::Arc;

use weirmq_core::{Answer, Browsed, Death, Extent, Parked, Position, Queue, QueueId, Right, Seen, VhostId};

use super::filter::{Filter, Source};
use super::{SCAN_BYTES, SCAN_MESSAGES};
use crate::http::message_json::answer_bytes;
use crate::http::share::Share;
use crate::http::{App, Call, Problem};

/// A message, and for one that Spring's recoverer has parked, the one queue that its headers lead to.
pub(super) struct Found {
    pub(super) browsed: Browsed,
    pub(super) source: Arc<Source>,
    routed_origin: Option<String>,
}

impl Found {
    pub(super) fn parked(&self) -> Option<Parked<'_>> {
        self.browsed.parked(&self.source.name, self.routed_origin.as_deref())
    }

    pub(super) fn passes(&self, filter: &Filter) -> bool {
        filter.passes(&self.browsed, self.parked(), &self.source)
    }

    /// The same, where a kept dead letter passes only if it is asked for.
    pub(super) fn is_meant(&self, filter: &Filter) -> bool {
        (self.browsed.kept.is_none() || filter.asks_for_kept()) && self.passes(filter)
    }
}

/// Covers what was in the queue when it began. Be done with each message before asking for the next.
pub(super) struct Scan {
    app: Arc<App>,
    vhost: VhostId,
    pub(super) queue: QueueId,
    source: Arc<Source>,
    extent: Extent,
    /// For a stream, the offset at which it ended.
    next_offset: u64,
    /// Where the next page begins.
    from: Position,
    ahead: VecDeque<Found>,
    pub(super) scanned: u64,
    scanned_bytes: u64,
    /// It covers the latest page.
    share: Share,
}

impl Scan {
    /// Of the path's queue, which the user must be allowed to read, from the query's cursor on.
    pub(super) fn begin(call: &Call) -> Result<Self, Problem> {
        let (actor, from) = (call.actor()?, call.parameter("position")?.or(call.parameter("cursor")?));
        let mut broker = call.app.engine.lock();
        broker.work();
        let id = broker.hub().find_queue(actor, Some(Right::Read), call.path("queue"))?;
        let queue = broker.hub().queue(id).ok_or_else(Problem::missing)?;
        Ok(Self::of(&call.app, queue, from.map_or(Position::FRONT, Position)))
    }

    pub(super) fn of(app: &Arc<App>, queue: &Queue, from: Position) -> Self {
        Self {
            app: app.clone(),
            vhost: queue.spec().vhost,
            queue: queue.id(),
            source: Arc::new(Source::of(queue)),
            extent: queue.extent(),
            next_offset: queue.offsets().end,
            from,
            ahead: VecDeque::new(),
            scanned: 0,
            scanned_bytes: 0,
            share: Share::Free,
        }
    }

    /// The same as [`narrow`](Self::narrow), for a filter that is meant for this queue alone.
    pub(super) async fn apply(&mut self, call: &Call, filter: &Filter) -> Result<(), Problem> {
        filter.check_fit(&self.source)?;
        self.narrow(call, filter).await
    }

    /// Leaves out the parts of a stream that are outside the filter's offsets and times.
    pub(super) async fn narrow(&mut self, call: &Call, filter: &Filter) -> Result<(), Problem> {
        if let Some(offsets) = filter.offsets(call, self.queue, &self.source).await? {
            self.from = self.from.max(Position::at_offset(offsets.start));
            self.extent = Extent::before(Position::at_offset(offsets.end.min(self.next_offset)));
        }
        Ok(())
    }

    /// Counts what the request has examined of other queues.
    pub(super) fn after(self, earlier: Option<Self>) -> Self {
        let (scanned, scanned_bytes) = earlier.map_or((0, 0), |earlier| (earlier.scanned, earlier.scanned_bytes));
        Self { scanned, scanned_bytes, ..self }
    }

    /// Whether one request has examined all that it may.
    pub(super) fn is_spent(&self) -> bool {
        self.scanned >= SCAN_MESSAGES || self.scanned_bytes >= SCAN_BYTES
    }

    /// Where to go on from, unless the end is reached.
    pub(super) async fn cursor(&mut self) -> Result<Option<String>, Problem> {
        Ok(self.next_position().await?.map(|position| position.0.to_string()))
    }

    pub(super) async fn next_position(&mut self) -> Result<Option<Position>, Problem> {
        self.fill().await?;
        Ok(self.ahead.front().map(|found| found.browsed.seen.position))
    }

    pub(super) async fn next(&mut self) -> Result<Option<Found>, Problem> {
        self.fill().await?;
        let found = self.ahead.pop_front();
        self.scanned += u64::from(found.is_some());
        self.scanned_bytes += found.as_ref().map_or(0, |found| found.browsed.seen.message.body().len() as u64);
        Ok(found)
    }

    async fn fill(&mut self) -> Result<(), Problem> {
        while self.ahead.is_empty() {
            tokio::task::yield_now().await;
            self.share = Share::Free;
            let messages = |page: &Option<(Vec<Browsed>, _)>| {
                answer_bytes(page.iter().flat_map(|(found, _)| found).map(|found| &found.seen.message))
            };
            let (page, share) = self.app.with_share(|| self.read(), messages).await?;
            let Some((page, from)) = page else { break };
            let found = |browsed: Browsed| Found {
                routed_origin: self.routed_origin(&browsed.seen),
                source: self.source.clone(),
                browsed,
            };
            self.ahead = page.into_iter().map(found).collect();
            (self.from, self.share) = (from, share);
        }
        Ok(())
    }

    /// The next page and the position after it, or `None` at the end.
    async fn read(&self) -> Result<Option<(Vec<Browsed>, Position)>, Problem> {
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
