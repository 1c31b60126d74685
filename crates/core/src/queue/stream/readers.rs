//! The readers of a stream: where each is, and what it waits for.

use std::collections::{BTreeSet, VecDeque};

use super::start::{Filter, Start, TimeSearch};
use crate::context::Context;
use crate::ids::{ConsumerId, Map};
use crate::queue::Lane;

/// So many readers of one stream wait for the disk at once. The others wait behind them.
const MAX_READING: usize = 8;

/// Where a reader is.
pub(super) enum Cursor {
    /// Before the message with this offset.
    At(u64),
    Searching(TimeSearch),
}

pub(super) struct Reader {
    pub(super) id: ConsumerId,
    pub(super) cursor: Cursor,
    pub(super) filter: Option<Filter>,
    /// Whether it is on one of the lists below. If not, it has no credit.
    is_listed: bool,
}

/// Why a reader's turn has ended.
pub(super) enum TurnEnd {
    Passed,
    NoCredit,
    AtEnd,
    /// The message with this offset is not at hand.
    NeedsRead(u64),
}

/// The lists name readers by their serial numbers.
#[derive(Default)]
pub(in crate::queue) struct Readers {
    readers: Map<u64, Reader>,
    line: VecDeque<u64>,
    /// Those that have had every message below `end`.
    at_end: BTreeSet<u64>,
    end: u64,
    /// Those whose reads are under way, and those whose reads are yet to begin, with the offsets that they need.
    reading: Vec<(u64, u64)>,
    to_read: VecDeque<(u64, u64)>,
}

impl Readers {
    pub(super) fn add(&mut self, id: ConsumerId, start: Start, filter: Option<Filter>, next: u64) {
        let cursor = match start {
            Start::Last => Cursor::At(next.saturating_sub(1)),
            Start::Next => Cursor::At(next),
            Start::Offset(offset) => Cursor::At(offset.min(next)),
            Start::Time(at) => Cursor::Searching(TimeSearch::new(at)),
        };
        self.readers.insert(id.serial, Reader { id, cursor, filter, is_listed: false });
    }

    pub(in crate::queue) fn remove(&mut self, id: ConsumerId) {
        self.readers.remove(&id.serial);
        self.at_end.remove(&id.serial);
        if self.line.len() + self.to_read.len() > 2 * self.readers.len() {
            self.line.retain(|serial| self.readers.contains_key(serial));
            self.to_read.retain(|(serial, _)| self.readers.contains_key(serial));
        }
    }

    /// The reader has credit.
    pub(in crate::queue) fn join_line(&mut self, id: ConsumerId) {
        if let Some(reader) = self.readers.get_mut(&id.serial).filter(|reader| !reader.is_listed) {
            reader.is_listed = true;
            self.line.push_back(id.serial);
        }
    }

    /// The offset of the next message that it gets, once that is known.
    pub(super) fn offset_of(&self, id: ConsumerId) -> Option<u64> {
        if let Cursor::At(offset) = self.readers.get(&id.serial)?.cursor { Some(offset) } else { None }
    }

    pub(super) fn has_any_at_end(&self) -> bool {
        !self.at_end.is_empty()
    }

    pub(super) fn is_reading(&self) -> bool {
        !self.reading.is_empty()
    }

    /// Lines up those whose wait is over, now that readers may see the messages below `end`.
    pub(super) fn wake(&mut self, end: u64, lane: &Lane, context: &mut Context) {
        // What has been read for them stays in memory only for this turn.
        for (serial, _) in self.reading.extract_if(.., |(_, offset)| !lane.is_fetching(*offset)) {
            self.line.push_front(serial);
        }
        if std::mem::replace(&mut self.end, end) != end {
            context.steps += self.at_end.len() as u64 / 16;
            self.line.extend(std::mem::take(&mut self.at_end));
        }
    }

    /// Whose turn it is, until that [ends](Self::end_turn).
    pub(super) fn first(&mut self) -> Option<&mut Reader> {
        while self.line.pop_front_if(|serial| !self.readers.contains_key(serial)).is_some() {}
        self.readers.get_mut(self.line.front()?)
    }

    pub(super) fn end_turn(&mut self, turn_end: TurnEnd) {
        let Some(serial) = self.line.pop_front() else { return };
        match turn_end {
            TurnEnd::Passed => self.line.push_back(serial),
            TurnEnd::NoCredit if let Some(reader) = self.readers.get_mut(&serial) => reader.is_listed = false,
            TurnEnd::NoCredit => {}
            TurnEnd::AtEnd => _ = self.at_end.insert(serial),
            TurnEnd::NeedsRead(offset) => self.to_read.push_back((serial, offset)),
        }
    }

    /// Asks the disk for what the next readers need. Returns whether one of them can go on without that.
    pub(super) fn begin_reads(&mut self, lane: &mut Lane, context: &mut Context) -> bool {
        let (share_bytes, lined) = (context.memory.read_share_bytes(self.readers.len()), self.line.len());
        while self.reading.len() < MAX_READING
            && let Some((serial, offset)) = self.to_read.pop_front()
        {
            context.steps += 1;
            let is_searching = self.readers.get(&serial).is_none_or(|reader| !matches!(reader.cursor, Cursor::At(_)));
            lane.fetch_from(offset, if is_searching { 1 } else { share_bytes }, context);
            if lane.is_fetching(offset) {
                self.reading.push((serial, offset));
            } else if lane.holds(offset) && lane.get(offset).is_none() {
                // The lane has as many reads as it may, and the answer to one brings the next try.
                self.to_read.push_front((serial, offset));
                break;
            } else {
                self.line.push_back(serial);
            }
        }
        self.line.len() > lined
    }
}
