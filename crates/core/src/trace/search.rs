//! Going through a trace for one id: all the summaries, and only the blocks that those point to.
//!
//! Ask for [the next page](TraceSearch::next_page) with the broker. Read it and [take it in](TraceSearch::take)
//! without.

use std::collections::VecDeque;
use std::ops::Range;

use super::summary::{SearchKey, Summary};
use super::tracker::MessageTracker;
use super::{MessageLocation, Trace, TraceEvent, TraceResult};
use crate::access::{Actor, Right};
use crate::hub::Hub;
use crate::ids::{Position, QueueId};
use crate::queue::{Browsed, Extent, Page, Queue, State};
use crate::routing::Destination;
use crate::schedule;
use crate::storage::Item;
use crate::time::Timestamp;

/// No block gives more events than fit these.
const ORDINAL_BITS: u32 = 20;
/// Further gaps are joined to the last.
const MAX_GAPS: usize = 100;
/// So many of the messages with one id are looked up at the end.
const MAX_WHEREABOUTS: usize = 100;

/// An event's place among those of its id.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TraceCursor(pub u64);

/// What is asked of a trace.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct TraceQuery<'a> {
    /// A message id, a correlation id, a schedule id or a deduplication id.
    pub id: &'a [u8],
    /// The [`TraceResult::next`] of the page before.
    pub from: TraceCursor,
    /// The most events.
    pub limit: usize,
}

/// A search that is under way.
#[doc(hidden)]
pub struct TraceSearch {
    events: QueueId,
    summaries: QueueId,
    from: TraceCursor,
    limit: usize,
    tracker: MessageTracker,
    keys: Vec<SearchKey>,
    /// The offsets of the summaries that are yet to be fetched, and those that are yet to be looked at.
    unread: Range<u64>,
    fetched: VecDeque<Browsed>,
    /// The offset of the block that has to be read before the next summary.
    wanted: Option<u64>,
    /// When the last block was sealed, and whether the broker stopped with it.
    previous: Option<(Timestamp, bool)>,
    /// Those of which it is not known yet whether the user may see them.
    unchecked: Vec<(TraceCursor, TraceEvent)>,
    result: TraceResult,
}

impl TraceSearch {
    pub(crate) fn new(trace: &Trace, query: TraceQuery<'_>, hub: &Hub) -> Self {
        let [events, summaries] = trace.spec.streams;
        let [blocks, unread] = [events, summaries].map(|id| hub.queue(id).map_or(0..0, Queue::offsets));
        let (tracker, kept_from) =
            (MessageTracker::new(query.id), hub.now().wall.0.saturating_sub(trace.settings().keep_ms));
        let reaches_back_to = trace.since().max(Timestamp(kept_from));
        Self {
            events,
            summaries,
            from: query.from,
            limit: query.limit,
            keys: tracker.search_keys(),
            tracker,
            unread: unread.start.max(blocks.start)..unread.end,
            fetched: VecDeque::new(),
            wanted: None,
            previous: None,
            unchecked: Vec::new(),
            result: TraceResult {
                events: Vec::new(),
                next: None,
                now: Vec::new(),
                reaches_back_to,
                gaps: Vec::new(),
                is_partial: false,
            },
        }
    }

    /// What it has to see next, or `None` when it can [finish](Self::finish).
    pub fn next_page(&mut self, hub: &Hub, actor: Actor<'_>) -> Option<Page> {
        self.check_permissions(hub, actor);
        while self.result.next.is_none() {
            let Some(block) = self.wanted else {
                let end = Extent::before(Position::at_offset(self.unread.end));
                return hub.queue(self.summaries)?.page(Position::at_offset(self.unread.start), &end);
            };
            let end = Extent::before(Position::at_offset(block + 1));
            match hub.queue(self.events)?.page(Position::at_offset(block), &end) {
                Some(page) => return Some(page),
                None => self.take_block(block, None),
            }
        }
        None
    }

    /// Takes in a page, with the answer to its read.
    pub fn take(&mut self, page: Page, read: Vec<Item>) {
        let (messages, next) = page.complete(read);
        match self.wanted {
            Some(block) => self.take_block(block, messages.first()),
            None => {
                (self.unread.start, self.fetched) = (next.offset(), messages.into());
                self.look_at_summaries();
            }
        }
    }

    fn take_block(&mut self, offset: u64, block: Option<&Browsed>) {
        self.wanted = None;
        match block {
            Some(block) => {
                let found = self.tracker.read(block.seen.message.body());
                self.unchecked.extend((offset << ORDINAL_BITS..).map(TraceCursor).zip(found));
                self.keys = self.tracker.search_keys();
            }
            // Retention has overtaken the search.
            None => self.previous = None,
        }
        self.look_at_summaries();
    }

    fn look_at_summaries(&mut self) {
        while let Some(Browsed { seen, .. }) = self.fetched.pop_front_if(|_| self.wanted.is_none()) {
            let Ok(summary) = postcard::from_bytes::<Summary<'_>>(seen.message.body()) else { continue };
            let offset = seen.position.offset();
            match self.previous.replace((summary.covers.end, summary.is_last)) {
                None if offset > 0 => {
                    self.result.reaches_back_to = self.result.reaches_back_to.max(summary.covers.start);
                }
                Some((sealed, false)) if summary.is_first => self.add_gap(sealed..summary.covers.start),
                _ => {}
            }
            if summary.is_first {
                self.tracker.note_restart();
            }
            if self.keys.iter().any(|key| summary.may_have(*key)) {
                self.wanted = Some(offset);
            }
            if let Some(gap) = summary.gap {
                self.add_gap(gap);
            }
        }
    }

    fn add_gap(&mut self, gap: Range<Timestamp>) {
        let is_full = self.result.gaps.len() >= MAX_GAPS;
        match self.result.gaps.last_mut() {
            Some(last) if is_full || gap.start <= last.end.after(1000) => last.end = last.end.max(gap.end),
            _ => self.result.gaps.push(gap),
        }
    }

    fn check_permissions(&mut self, hub: &Hub, actor: Actor<'_>) {
        for (cursor, event) in std::mem::take(&mut self.unchecked) {
            if cursor < self.from || event.at < self.result.reaches_back_to || self.result.next.is_some() {
                continue;
            }
            let is_allowed = may_see(hub, actor, &event);
            if is_allowed && self.result.events.len() < self.limit {
                self.result.events.push(event);
            } else if is_allowed {
                self.result.next = Some(cursor);
            }
        }
    }

    /// What it has found.
    pub fn finish(mut self, hub: &Hub, actor: Actor<'_>) -> TraceResult {
        self.check_permissions(hub, actor);
        let Self { mut result, tracker, .. } = self;
        result.is_partial = tracker.is_partial;
        result.gaps.retain(|gap| gap.end >= result.reaches_back_to);
        if result.next.is_none() {
            let now =
                tracker.followed.into_iter().rev().take(MAX_WHEREABOUTS).filter_map(|((owner, position), followed)| {
                    Some(MessageLocation { state: state_at(hub, owner, position)?, last: followed.last })
                });
            result.now = now.filter(|place| may_see(hub, actor, &place.last)).collect();
            result.now.reverse();
        }
        result
    }
}

fn may_see(hub: &Hub, actor: Actor<'_>, event: &TraceEvent) -> bool {
    hub.vhost(actor.vhost).and_then(|vhost| vhost.authorize(actor, Right::Read, event.subject, &event.name)).is_ok()
}

fn state_at(hub: &Hub, owner: Destination, position: Position) -> Option<&'static str> {
    match owner {
        Destination::Exchange(id) => {
            let timer = schedule::timer(Timestamp(0), position.sequence());
            hub.exchange(id)?.schedule().is_pending(timer).then_some("scheduled")
        }
        Destination::Queue(id) => {
            let queue = hub.queue(id)?;
            match queue.state_of(position) {
                Some(_) if queue.is_stream() => Some("stored"),
                Some(State::Ready) => Some("ready"),
                Some(State::Unacknowledged) => Some("unacknowledged"),
                Some(State::Retrying) => Some("retrying"),
                None => queue.backlog().find_lane(position.lane())?.holds(position.sequence()).then_some("kept"),
            }
        }
    }
}
