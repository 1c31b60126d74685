//! A compressed map from sequence numbers to small numbers.

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::Positions;

/// A small number for each sequence number, zero for most: one set per binary digit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Numbers(Vec<Positions>);

impl Numbers {
    pub(crate) const EMPTY: Self = Self(Vec::new());

    /// Whether every number is zero.
    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().all(Positions::is_empty)
    }

    #[inline]
    pub(crate) fn get(&self, sequence: u64) -> u32 {
        self.0.iter().rev().fold(0, |number, digit| number << 1 | u32::from(digit.contains(sequence)))
    }

    /// If true, every number from this sequence number on is zero.
    pub(crate) fn ends_before(&self, sequence: u64) -> bool {
        self.0.iter().all(|digit| digit.is_empty() || digit.run.end <= sequence)
    }

    /// Makes the number zero.
    #[inline]
    pub(crate) fn clear(&mut self, sequence: u64) {
        for digit in &mut self.0 {
            digit.remove(sequence);
        }
    }

    pub(crate) fn set(&mut self, sequence: u64, number: u32) {
        let digits = (u32::BITS - number.leading_zeros()) as usize;
        if digits > self.0.len() {
            self.0.resize_with(digits, Positions::default);
        }
        for (place, digit) in self.0.iter_mut().enumerate() {
            if number >> place & 1 == 1 {
                digit.insert(sequence);
            } else {
                digit.remove(sequence);
            }
        }
    }

    pub(crate) fn subtract(&mut self, sequences: &RoaringTreemap) {
        self.0.iter_mut().for_each(|digit| digit.subtract(sequences));
    }
}
