//! The messages that wait behind one key, at a few bytes each, and at none if they stand in a row.

use std::collections::VecDeque;
use std::ops::Range;

/// Ascending sequence numbers, as runs.
#[derive(Default)]
pub(super) struct KeyLine {
    first: Range<u64>,
    /// The runs in between. Each is its distance from the one before, doubled, plus one if its length follows.
    packed: VecDeque<u8>,
    packed_end: u64,
    last: Range<u64>,
    len: u64,
}

impl KeyLine {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn insert(&mut self, sequence: u64) {
        if sequence >= self.last.end {
            return self.append(sequence..sequence + 1);
        }
        // Only a message that was out when the queue began to keep order comes out of turn.
        let (mut old, mut is_placed) = (std::mem::take(self), false);
        while let Some(run) = old.pop_run() {
            if !is_placed && sequence < run.start {
                self.append(sequence..sequence + 1);
            }
            is_placed |= sequence < run.end;
            self.append(run);
        }
        if !is_placed {
            self.append(sequence..sequence + 1);
        }
    }

    /// It is quick to ask again.
    #[inline]
    pub(super) fn first(&mut self) -> Option<u64> {
        if self.first.is_empty() {
            self.first = self.pop_run()?;
        }
        Some(self.first.start)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = u64> {
        let (mut bytes, mut end) = (self.packed.iter().copied(), self.first.end);
        let packed = std::iter::from_fn(move || unpack_run(&mut bytes, end).inspect(|run| end = run.end));
        self.first.clone().chain(packed.flatten()).chain(self.last.clone())
    }

    pub(super) fn pop(&mut self) -> Option<u64> {
        self.first()?;
        self.len -= 1;
        self.first.next()
    }

    /// Drops the members below `end`.
    pub(super) fn skip_to(&mut self, end: u64) {
        while self.first.end <= end {
            self.len -= self.first.end - self.first.start;
            self.first.start = self.first.end;
            let Some(run) = self.pop_run() else { return };
            self.first = run;
        }
        self.len -= end.saturating_sub(self.first.start);
        self.first.start = self.first.start.max(end);
    }

    fn append(&mut self, run: Range<u64>) {
        self.len += run.end - run.start;
        if run.start == self.last.end {
            self.last.end = run.end;
            return;
        }
        let Range { start, end } = std::mem::replace(&mut self.last, run);
        if start < end {
            self.write((start - self.packed_end) << 1 | u64::from(end - start > 1));
            if end - start > 1 {
                self.write(end - start);
            }
            self.packed_end = end;
        }
    }

    /// Takes the first run, and leaves `len` as it is.
    fn pop_run(&mut self) -> Option<Range<u64>> {
        let run = if !self.first.is_empty() {
            self.first.clone()
        } else if let Some(run) = unpack_run(&mut std::iter::from_fn(|| self.packed.pop_front()), self.first.end) {
            run
        } else if !self.last.is_empty() {
            self.packed_end = self.last.end;
            std::mem::replace(&mut self.last, self.packed_end..self.packed_end)
        } else {
            return None;
        };
        self.first = run.end..run.end;
        Some(run)
    }

    /// Seven bits to a byte, the lowest first.
    fn write(&mut self, mut number: u64) {
        if self.packed.capacity() - self.packed.len() < 10 {
            self.packed.reserve_exact(16 + self.packed.len() / 4);
        }
        while number >= 0x80 {
            self.packed.push_back(number as u8 | 0x80);
            number >>= 7;
        }
        self.packed.push_back(number as u8);
    }
}

/// The run that follows one which ends at `after`.
fn unpack_run(bytes: &mut impl Iterator<Item = u8>, after: u64) -> Option<Range<u64>> {
    let distance = read(bytes)?;
    let start = after + (distance >> 1);
    Some(start..start + if distance & 1 == 1 { read(bytes)? } else { 1 })
}

fn read(bytes: &mut impl Iterator<Item = u8>) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = bytes.next()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    Some(number)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn behaves_like_a_plain_set() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut line, mut model, mut next) = (KeyLine::default(), BTreeSet::new(), random.u64(..1 << 40));
            for _ in 0..300 {
                let sequence = match random.u8(..10) {
                    0..3 => {
                        assert_eq!(line.pop(), model.pop_first());
                        continue;
                    }
                    3 if random.bool() => {
                        let end = next.saturating_sub(random.u64(..50));
                        line.skip_to(end);
                        model = model.split_off(&end);
                        continue;
                    }
                    3 => next.saturating_sub(random.u64(..50)),
                    4..7 => next + 1,
                    _ => next + random.u64(1..=1 << (seed % 30)),
                };
                next = next.max(sequence);
                line.insert(sequence);
                model.insert(sequence);
                assert_eq!(line.len(), model.len() as u64);
                assert!(line.iter().eq(model.iter().copied()));
                if random.bool() {
                    assert_eq!(line.first(), model.first().copied());
                }
            }
            assert!(std::iter::from_fn(|| line.pop()).eq(model));
        }
    }

    #[test]
    fn messages_in_a_row_take_no_memory_and_scattered_ones_a_few_bytes() {
        let (mut row, mut scattered) = (KeyLine::default(), KeyLine::default());
        for number in 0..1000 {
            row.insert(number);
            scattered.insert(number * 100_000);
        }
        assert_eq!((row.packed.len(), scattered.packed.len()), (0, 3 * 998 + 1));
    }
}
