//! From committed entries to whole batches. Every member comes to the same ones.

use bytes::Bytes;
use weirmq_core::Timestamp;

use crate::entry::{Entry, Payload, next_index};
use crate::position::Position;

pub(crate) struct Assembler {
    /// After the last whole batch, or after a later entry that left none unfinished.
    position: Position,
    next_index: u64,
    /// The number of the last part that has counted.
    part: u64,
    unfinished: Vec<Bytes>,
}

impl Assembler {
    pub(crate) fn new(position: Position) -> Self {
        Self { position, next_index: next_index(position.entry), part: position.part, unfinished: Vec::new() }
    }

    /// Where a checkpoint may be cut, once the batches so far are applied.
    pub(crate) fn position(&self) -> Position {
        self.position
    }

    pub(crate) fn next_index(&self) -> u64 {
        self.next_index
    }

    /// The number of a new leader's first part.
    pub(crate) fn next_part(&self) -> u64 {
        self.part + 1
    }

    /// Takes the next entry. Returns the batch that it ends, with the leader's time.
    pub(crate) fn take(&mut self, Entry { id, payload }: Entry) -> Option<(Bytes, Timestamp)> {
        self.next_index = id.index + 1;
        let mut batch = None;
        match payload {
            Payload::Part(part) if part.term == id.term && part.number == self.part + 1 => {
                self.part = part.number;
                // A leader that has gone may have left only the beginning of a batch.
                if part.is_first {
                    self.unfinished.clear();
                }
                if part.is_first && part.is_last {
                    batch = Some((part.records, part.at));
                } else {
                    self.unfinished.push(part.records);
                    batch = part.is_last.then(|| (std::mem::take(&mut self.unfinished).concat().into(), part.at));
                }
            }
            Payload::Part(_) | Payload::Blank | Payload::Members(_) => {}
        }
        if self.unfinished.is_empty() {
            let at = batch.as_ref().map_or(self.position.at, |(_, at)| *at);
            self.position = Position { entry: Some(id), part: self.part, at };
        }
        batch
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::{EntryId, Part, Term};

    /// Each part is its entry's term, the term that it was made for, its number, and its text. A batch begins with a
    /// capital and ends with a full stop.
    fn assemble(parts: &[(u64, u64, u64, &'static str)]) -> (Vec<Bytes>, Position) {
        let (mut assembler, term) = (Assembler::new(Position::default()), |number| Term { number, leader: 1 });
        let batches = (0..).zip(parts).filter_map(|(index, &(stands_in, made_for, number, text))| {
            let (is_first, is_last) = (text.starts_with(char::is_uppercase), text.ends_with('.'));
            let part = Part { term: term(made_for), number, is_first, is_last, at: Timestamp(0), records: text.into() };
            assembler.take(Entry { id: EntryId { term: term(stands_in), index }, payload: Payload::Part(part) })
        });
        (batches.map(|(records, _)| records).collect(), assembler.position())
    }

    #[test]
    fn a_part_after_a_refused_one_counts_only_when_it_is_proposed_again() {
        let (batches, _) =
            assemble(&[(1, 1, 1, "A."), (1, 1, 3, "C."), (1, 1, 2, "B."), (1, 1, 3, "C."), (1, 1, 3, "C.")]);
        assert_eq!(batches, ["A.", "B.", "C."]);
    }

    #[test]
    fn a_part_that_reaches_the_log_in_a_later_term_does_not_count() {
        assert_eq!(assemble(&[(2, 1, 1, "Late."), (2, 2, 1, "New.")]).0, ["New."]);
    }

    #[test]
    fn a_new_leaders_batch_voids_an_unfinished_one() {
        assert_eq!(assemble(&[(1, 1, 1, "Half"), (2, 2, 2, "Who"), (2, 2, 3, "le.")]).0, ["Whole."]);
    }

    #[test]
    fn no_checkpoint_is_cut_inside_a_batch() {
        let (_, position) = assemble(&[(1, 1, 1, "A."), (1, 1, 2, "Half")]);
        assert_eq!((position.entry.map(|entry| entry.index), position.part), (Some(0), 1));
    }
}
