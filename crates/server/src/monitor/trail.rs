//! Numbers over time, packed and stored only when they change, so that what is idle takes next to no room.

use std::marker::PhantomData;

/// A value that consists of up to 64 numbers, most of which are small or zero.
pub(super) trait Numbers: Copy + Default + PartialEq {
    type Array: Default + AsRef<[u64]> + AsMut<[u64]>;

    fn to_numbers(&self) -> Self::Array;
    fn from_numbers(numbers: Self::Array) -> Self;
}

/// Entries, newest first. Each is its moment, its length, a mask of the numbers that are not zero, and those numbers.
#[derive(Default)]
pub(super) struct Trail<T> {
    bytes: Box<[u8]>,
    value: PhantomData<T>,
}

struct Entry<'a> {
    moment: u64,
    packed: &'a [u8],
    /// The offset at which the older entries begin.
    end: usize,
}

/// Writes seven bits a byte, with the top bit set on all but the last.
fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn take(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            break;
        }
    }
    Some(number)
}

fn pack(numbers: &[u64]) -> Vec<u8> {
    let mut packed = Vec::with_capacity(64);
    put(&mut packed, numbers.iter().rev().fold(0, |mask, number| mask << 1 | u64::from(*number != 0)));
    for number in numbers.iter().filter(|number| **number != 0) {
        put(&mut packed, *number);
    }
    packed
}

fn unpack<T: Numbers>(mut packed: &[u8]) -> T {
    let (mask, mut numbers) = (take(&mut packed).unwrap_or(0), T::Array::default());
    for (index, number) in numbers.as_mut().iter_mut().enumerate() {
        if mask >> index & 1 == 1 {
            *number = take(&mut packed).unwrap_or(0);
        }
    }
    T::from_numbers(numbers)
}

impl<T: Numbers> Trail<T> {
    fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let (moment, length) = (take(&mut rest)?, take(&mut rest)?);
            let packed = rest.split_off(..length as usize)?;
            Some(Entry { moment, packed, end: self.bytes.len() - rest.len() })
        })
    }

    /// Notes the value from `moment` on, forgets what is not needed to answer for `horizon` or later, and returns
    /// whether the value has changed.
    pub(super) fn set(&mut self, moment: u64, value: T, horizon: u64) -> bool {
        let end = self.entries().find(|entry| entry.moment <= horizon).map_or(self.bytes.len(), |entry| entry.end);
        if value == self.at(u64::MAX) {
            if end < self.bytes.len() {
                self.bytes = self.bytes[..end].into();
            }
            return false;
        }
        let start = self.entries().take_while(|entry| entry.moment >= moment).last().map_or(0, |entry| entry.end);
        let (packed, mut head) = (pack(value.to_numbers().as_ref()), Vec::with_capacity(16));
        put(&mut head, moment);
        put(&mut head, packed.len() as u64);
        self.bytes = [&head, &packed, &self.bytes[start..end.max(start)]].concat().into();
        true
    }

    /// The default, before the first value.
    pub(super) fn at(&self, moment: u64) -> T {
        self.entries().find(|entry| entry.moment <= moment).map(|entry| unpack(entry.packed)).unwrap_or_default()
    }

    /// Each value with the moment from which it held, newest first.
    pub(super) fn changes(&self) -> impl Iterator<Item = (u64, T)> {
        self.entries().map(|entry| (entry.moment, unpack(entry.packed)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Numbers for [u64; 3] {
        type Array = Self;

        fn to_numbers(&self) -> Self {
            *self
        }

        fn from_numbers(numbers: Self) -> Self {
            numbers
        }
    }

    #[test]
    fn a_value_holds_until_the_next_and_is_forgotten_behind_the_horizon() {
        let (mut trail, wide) = (Trail::default(), [u64::MAX, 0, 128]);
        assert!(trail.set(10, wide, 0) && !trail.set(15, wide, 0));
        assert!(trail.set(20, [9; 3], 0) && trail.set(20, [0, 127, 0], 0) && trail.set(30, [0; 3], 0));
        assert_eq!([9, 10, 19, 20, 30].map(|moment| trail.at(moment)), [[0; 3], wide, wide, [0, 127, 0], [0; 3]]);
        trail.set(40, [0; 3], 25);
        assert_eq!(trail.changes().collect::<Vec<_>>(), [(30, [0; 3]), (20, [0, 127, 0])]);
    }
}
