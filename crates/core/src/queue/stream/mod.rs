//! A stream: a queue whose messages stay until they are too old or too many, and whose consumers each have a place in
//! it.
//!
//! It has one lane, in which a message's sequence number is its offset. No message is ever out, and a reader sees one
//! only when it is synced, so a crash can give no offset to another message.

mod milestones;
mod readers;
mod start;

pub(crate) use self::milestones::Milestones;
pub(super) use self::milestones::Span;
pub(super) use self::readers::Readers;
use self::readers::{Cursor, TurnEnd};
pub use self::start::TimeSearch;
pub(crate) use self::start::{Filter, Start};
use super::dispatch::Stamp;
use super::{Delivery, Leaving, Queue, Recipient, Recipients};
use crate::agenda::Task;
use crate::context::{Context, SLICE_STEPS};
use crate::error::{Error, refuse};
use crate::ids::{ConsumerId, Position};
use crate::settings::{Resolved, parse_age_ms};
use crate::time::Timestamp;
use crate::wait::{Wait, Waiter};

const LANE: u8 = 0;
/// A reader looks at so many messages before the next has its turn.
const TURN_MESSAGES: u32 = 256;
/// Messages that have grown too old are dropped this much later, many at once. Readers skip them meanwhile.
const DROP_TOGETHER_MS: u64 = 200;

/// What a stream keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Retention {
    pub(crate) max_age_ms: Option<u64>,
    pub(crate) max_bytes: Option<u64>,
}

impl Retention {
    pub(super) fn new(given: &Resolved<'_>) -> Self {
        Self { max_age_ms: given.text("max-age").and_then(parse_age_ms), max_bytes: given.count("max-length-bytes") }
    }

    #[inline]
    fn deadline(self, enqueued: Timestamp) -> Timestamp {
        self.max_age_ms.map_or(Timestamp::NEVER, |max_age_ms| enqueued.after(max_age_ms))
    }
}

impl Position {
    /// The place of this offset in a stream.
    #[doc(hidden)]
    pub fn at_offset(offset: u64) -> Self {
        Self::new(LANE, offset.min(u64::MAX >> 8))
    }

    /// The offset of this place in a stream.
    #[doc(hidden)]
    pub fn offset(self) -> u64 {
        self.sequence()
    }
}

impl Queue {
    /// Whether it is a stream.
    #[doc(hidden)]
    #[inline]
    pub fn is_stream(&self) -> bool {
        self.readers.is_some()
    }

    /// Refuses what would take a message out of a stream.
    #[doc(hidden)]
    pub fn require_removable(&self, act: &str) -> Result<(), Error> {
        if self.is_stream() {
            let name = &self.spec.name;
            refuse!(
                NotImplemented,
                "{act} not supported by stream queues: '{name}' keeps its messages for all readers"
            );
        }
        Ok(())
    }

    /// The offsets of a stream's messages. The end is that of its next one.
    #[doc(hidden)]
    pub fn offsets(&self) -> std::ops::Range<u64> {
        self.backlog.find_lane(LANE).map_or(0..0, |lane| lane.members().first().unwrap_or(lane.next())..lane.next())
    }

    /// The offset of the next message that a reader is sent, once its start has been found.
    #[doc(hidden)]
    pub fn reader_offset(&self, id: ConsumerId) -> Option<u64> {
        Some(self.readers.as_ref()?.offset_of(id)?.max(self.offsets().start))
    }

    /// Says where a consumer of a stream begins. It has yet to be [added](Self::add_consumer).
    pub(crate) fn add_reader(&mut self, id: ConsumerId, start: Start, filter: Option<Filter>) {
        let next = self.offsets().end;
        if let Some(readers) = &mut self.readers {
            readers.add(id, start, filter, next);
        }
    }

    /// The offset that a search comes to.
    pub(crate) fn find_offset(&mut self, search: &mut TimeSearch, context: &mut Context) -> Result<u64, Wait> {
        if self.backlog.lanes().is_empty() {
            return Ok(0);
        }
        let lane = self.backlog.lane(LANE);
        search.advance(lane, &mut context.steps).map_err(|needed| {
            lane.fetch_from(needed, 1, context);
            Wait::Read(lane.series())
        })
    }

    /// Drops what is beyond its retention and serves its readers, for one slice.
    pub(super) fn serve_stream(&mut self, recipients: &mut impl Recipients, context: &mut Context) {
        if self.backlog.lanes().is_empty() {
            return;
        }
        // The answer to a read puts the stream on the agenda, and so does a share of memory.
        let retained = self.retain(context);
        let served = if self.controls.paused { Ok(()) } else { self.serve_readers(recipients, context) };
        let lane = self.backlog.lane(LANE);
        lane.open_gate(context);
        let Some(readers) = &mut self.readers else { return };
        let can_go_on = readers.begin_reads(lane, context);
        if readers.has_any_at_end()
            && let Some((batch, _)) = lane.first_unsynced(context)
            && let Err(wait) = context.journal.require_synced(batch)
        {
            context.wait(Waiter::Task(Task::Serve(self.id)), wait);
        }
        if served.is_ok() && !readers.is_reading() {
            self.release_output_share(context);
        }
        if can_go_on || [retained, served].contains(&Err(Wait::Slice)) {
            context.agenda.soon(Task::Serve(self.id));
        }
    }

    /// It takes at most a quarter of a slice, so that readers are served meanwhile.
    fn retain(&mut self, context: &mut Context) -> Result<(), Wait> {
        let (retention, now, end) = (self.settings.retention, context.now.wall, context.steps + SLICE_STEPS / 4);
        self.backlog.drop_excess(|at| retention.deadline(at) <= now, retention.max_bytes, context);
        while let Some(head) = self.backlog.lane(LANE).head(context)? {
            let deadline = retention.deadline(head.enqueued);
            if deadline > now && retention.max_bytes.is_none_or(|max| self.backlog.waiting_bytes() <= max) {
                if deadline < Timestamp::NEVER {
                    context.agenda.by(deadline.after(DROP_TOGETHER_MS), Task::Serve(self.id));
                }
                break;
            } else if context.steps >= end {
                return Err(Wait::Slice);
            }
            context.steps += 1;
            let position = Position::at_offset(head.sequence);
            self.backlog.remove(Leaving { position, bytes: head.bytes, is_out: false }, context);
        }
        Ok(())
    }

    fn serve_readers(&mut self, recipients: &mut impl Recipients, context: &mut Context) -> Result<(), Wait> {
        let lane = self.backlog.lane(LANE);
        let end = lane.first_unsynced(context).map_or(lane.next(), |(_, first)| first);
        let Some(mut readers) = self.readers.take() else { return Ok(()) };
        readers.wake(end, lane, context);
        let served = self.give_turns(&mut readers, end, recipients, context);
        self.readers = Some(readers);
        served
    }

    fn give_turns(
        &mut self,
        readers: &mut Readers,
        end: u64,
        recipients: &mut impl Recipients,
        context: &mut Context,
    ) -> Result<(), Wait> {
        while let Some(reader) = readers.first() {
            context.steps += 1;
            let turn_end = match recipients.get(reader.id) {
                Some(mut recipient) => {
                    let turn_end = self.deliver_to_reader(reader, end, &mut recipient, context);
                    recipient.end_turn(context);
                    turn_end?
                }
                None => TurnEnd::NoCredit,
            };
            readers.end_turn(turn_end);
            context.require_slice()?;
        }
        Ok(())
    }

    /// Sends a reader its next messages below `end`.
    fn deliver_to_reader(
        &mut self,
        reader: &mut readers::Reader,
        end: u64,
        recipient: &mut impl Recipient,
        context: &mut Context,
    ) -> Result<TurnEnd, Wait> {
        for _ in 0..TURN_MESSAGES {
            let lane = self.backlog.lane(LANE);
            let from = match &mut reader.cursor {
                Cursor::At(offset) => *offset,
                Cursor::Searching(search) => match search.advance(lane, &mut context.steps) {
                    Ok(offset) => offset,
                    Err(needed) => return Ok(TurnEnd::NeedsRead(needed)),
                },
            };
            reader.cursor = Cursor::At(from);
            let next = if lane.holds(from) { Some(from) } else { lane.members().iter_from(from).next() };
            let Some(offset) = next.filter(|offset| *offset < end) else { return Ok(TurnEnd::AtEnd) };
            if !recipient.has_credit(context) {
                return Ok(TurnEnd::NoCredit);
            }
            let Some(entry) = lane.get(offset) else { return Ok(TurnEnd::NeedsRead(offset)) };
            context.steps += 1;
            let is_kept = self.settings.retention.deadline(entry.enqueued) > context.now.wall;
            if is_kept && reader.filter.as_ref().is_none_or(|filter| filter.passes(entry.message)) {
                let delivery = Delivery {
                    position: Position::at_offset(offset),
                    bytes: entry.message.body().len() as u32,
                    footprint: entry.message.footprint(),
                    redelivered: false,
                    stamp: Some(Stamp::StreamOffset(offset)),
                    is_isolated: false,
                    timeout: self.settings.consumer_timeout,
                };
                if !self.reserve_for(&delivery, recipient, context)? {
                    return Ok(TurnEnd::NoCredit);
                }
                self.counts.delivered += 1;
                self.send(&delivery, recipient, context)?;
                self.release_output_share(context);
            }
            self.backlog.lane(LANE).release(offset, context);
            reader.cursor = Cursor::At(offset + 1);
            if context.slice_is_over() {
                break;
            }
        }
        Ok(TurnEnd::Passed)
    }
}
