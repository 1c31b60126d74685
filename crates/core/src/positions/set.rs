//! A set of positions in several lanes of one queue.

use smallvec::SmallVec;

use super::{Positions, Runs};
use crate::ids::Position;

#[derive(Default)]
pub(crate) struct PositionSet {
    /// The lowest priority first. None is empty.
    lanes: SmallVec<[(u8, Positions); 1]>,
}

impl PositionSet {
    pub(crate) fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    pub(crate) fn len(&self) -> u64 {
        self.lanes.iter().map(|(_, lane)| lane.len()).sum()
    }

    pub(crate) fn contains(&self, position: Position) -> bool {
        self.find(position.lane()).is_ok_and(|index| self.lanes[index].1.contains(position.sequence()))
    }

    /// About what it takes in memory.
    pub(crate) fn heap_bytes(&self) -> usize {
        let bytes = |lane: &Positions| size_of::<Positions>() + lane.rest().map_or(0, Runs::heap_bytes);
        self.lanes.iter().map(|(_, lane)| bytes(lane)).sum()
    }

    fn find(&self, priority: u8) -> Result<usize, usize> {
        self.lanes.binary_search_by_key(&priority, |(own, _)| *own)
    }

    pub(crate) fn insert(&mut self, position: Position) {
        let index = self.find(position.lane()).unwrap_or_else(|index| {
            self.lanes.insert(index, (position.lane(), Positions::EMPTY));
            index
        });
        self.lanes[index].1.insert(position.sequence());
    }

    /// Gives it the members of a lane of which it has none.
    pub(crate) fn add_lane(&mut self, priority: u8, sequences: Positions) {
        if let (Err(index), false) = (self.find(priority), sequences.is_empty()) {
            self.lanes.insert(index, (priority, sequences));
        }
    }

    pub(crate) fn remove(&mut self, position: Position) {
        if let Ok(index) = self.find(position.lane())
            && self.lanes[index].1.remove(position.sequence())
            && self.lanes[index].1.is_empty()
        {
            self.lanes.remove(index);
        }
    }

    /// The first in queue order, with the members of its lane.
    pub(crate) fn first(&self) -> Option<(Position, &Positions)> {
        let (priority, lane) = self.lanes.last()?;
        Some((Position::new(*priority, lane.first()?), lane))
    }
}
