//! The two priorities of a quorum queue: the high lane goes first, and the normal one gets every third delivery.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Backlog, Lane, Queue};
use crate::context::Context;
use crate::ids::Position;
use crate::message::Message;

const NORMAL_LANE: u8 = 0;
const HIGH_LANE: u8 = 1;
const HIGHEST_NORMAL_PRIORITY: u8 = 4;
const HIGH_TURNS: u8 = 2;
/// High messages before so many changes of lane count as younger than any normal one, and so do recovered ones.
const MAX_LANE_SWITCHES: usize = 256;

/// Where the arrivals changed to the high lane.
#[derive(Clone, Copy)]
struct LaneSwitch {
    high: u64,
    /// The normal messages from this one on came later than the high ones up to the next switch.
    next_normal: u64,
}

/// Whose turn it is.
#[derive(Default)]
pub(super) struct PriorityTurns {
    /// The deliveries since the normal lane's last turn.
    taken: u8,
    switches: VecDeque<LaneSwitch>,
}

impl PriorityTurns {
    #[inline]
    pub(super) fn count_delivery(&mut self) {
        self.taken = if self.taken == HIGH_TURNS { 0 } else { self.taken + 1 };
    }

    fn note_high_arrival(&mut self, backlog: &Backlog) {
        let [next_normal, high] = [NORMAL_LANE, HIGH_LANE].map(|lane| backlog.find_lane(lane).map_or(0, Lane::next));
        if self.switches.back().is_none_or(|last| last.next_normal != next_normal) {
            if self.switches.len() == MAX_LANE_SWITCHES {
                self.switches.pop_front();
            }
            self.switches.push_back(LaneSwitch { high, next_normal });
        }
    }

    /// A normal message takes its turn only from a high one that came after it.
    fn favours_normal(&self, normal: &Lane, high: &Lane, context: &Context) -> bool {
        if self.taken < HIGH_TURNS {
            return false;
        }
        let (Some(first), Some(first_high)) = (normal.first_ready(), high.first_ready()) else { return false };
        let known = self.switches.partition_point(|switch| switch.high <= first_high);
        let switch = known.checked_sub(1).and_then(|index| self.switches.get(index));
        switch.is_none_or(|switch| first < switch.next_normal) && normal.awaited_sync(first, context).is_none()
    }
}

impl Queue {
    /// The lane that a new message enters.
    #[inline(always)]
    pub(super) fn choose_lane(&mut self, message: &Message) -> u8 {
        if self.is_high(message) {
            self.turns.get_or_insert_default().note_high_arrival(&self.backlog);
            return HIGH_LANE;
        }
        message.priority().min(self.settings.max_priority)
    }

    #[inline(always)]
    fn is_high(&self, message: &Message) -> bool {
        self.settings.has_two_priorities && message.priority() > HIGHEST_NORMAL_PRIORITY
    }

    /// Where the message will be, if it is the next to come.
    pub(crate) fn position_for(&self, message: &Message) -> Position {
        let lane = if self.is_high(message) { HIGH_LANE } else { message.priority().min(self.settings.max_priority) };
        Position::new(lane, self.backlog.find_lane(lane).map_or(0, Lane::next))
    }

    /// Which of its several lanes the next delivery may come from.
    pub(super) fn open_lanes(&mut self, context: &mut Context) -> Range<usize> {
        let all = 0..self.backlog.lanes().len();
        let [normal, high] = self.backlog.lanes() else { return all };
        match &self.ordering {
            // Keys are tracked in one lane. So a queue that got its ordering key late first finishes the high lane.
            Some(ordering) if ordering.lane() == HIGH_LANE => {
                if !high.has_unsettled() {
                    self.restart_keys(context);
                    return all;
                }
                if normal.out() > 0 { 0..0 } else { 1..2 }
            }
            None if self.settings.has_two_priorities => {
                if self.turns.get_or_insert_default().favours_normal(normal, high, context) { 0..1 } else { all }
            }
            _ => all,
        }
    }
}
