//! The one budget for memory that clients hold: bodies on their way in, transactions, and whatever is on its way out.
//!
//! A share is taken before the memory is. When the budget is full, requests wait in order of arrival, and it cannot
//! deadlock: the oldest holder on the way in may always finish, and a direction that holds nothing may always begin.
//!
//! A message gives its share back when it is published, and is in memory until it is stored. While the disk is far
//! behind, those messages take room from the way in, and nobody overdraws there. That ends without any client's help.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::ConnectionId;
use crate::invariants::{Checked, invariant};
use crate::time::Uptime;
use crate::wait::Waiter;

/// Which way memory is going.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    /// From a client.
    In,
    /// To a client.
    Out,
}

/// Who has a share, or waits for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holder {
    /// What a connection has received and not yet published, its transactions included.
    Input(ConnectionId),
    /// What a connection has yet to send.
    Output(ConnectionId),
    /// What a waiter has set aside for its next step.
    Step(Waiter, Direction),
}

impl Holder {
    fn direction(self) -> Direction {
        match self {
            Self::Input(_) => Direction::In,
            Self::Output(_) => Direction::Out,
            Self::Step(_, direction) => direction,
        }
    }

    /// Who is woken when its share is granted.
    pub(crate) fn waiter(self) -> Waiter {
        match self {
            Self::Input(connection) | Self::Output(connection) => Waiter::Command(connection),
            Self::Step(waiter, _) => waiter,
        }
    }
}

struct Share {
    bytes: usize,
    /// Orders the shares by age.
    ticket: u64,
    progress_at: Uptime,
}

/// The holders of one direction, and those who wait, by ticket.
#[derive(Default)]
struct Side {
    holders: BTreeSet<(u64, Holder)>,
    line: BTreeSet<(u64, Holder)>,
}

pub(crate) struct MemoryBudget {
    limit_bytes: usize,
    used_bytes: usize,
    /// What the published messages take of the way in.
    unstored_bytes: usize,
    shares: BTreeMap<Holder, Share>,
    /// The size that each waiting holder wants its share to have, and its ticket.
    wanted: BTreeMap<Holder, (usize, u64)>,
    sides: [Side; 2],
    next_ticket: u64,
    /// Since when somebody has been waiting without a break.
    contended_since: Uptime,
    /// Holders whose wait has ended, and who are yet to be woken.
    granted: Vec<Holder>,
}

impl MemoryBudget {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            used_bytes: 0,
            unstored_bytes: 0,
            shares: BTreeMap::new(),
            wanted: BTreeMap::new(),
            sides: Default::default(),
            next_ticket: 0,
            contended_since: Uptime(0),
            granted: Vec::new(),
        }
    }

    pub(crate) fn used_bytes(&self) -> usize {
        self.used_bytes
    }

    /// Whether so much more can be taken without overtaking anybody.
    #[inline]
    pub(crate) fn fits(&self, bytes: usize) -> bool {
        !self.is_contended() && self.used_bytes + bytes <= self.limit_bytes
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        !self.fits(1)
    }

    #[inline]
    pub(crate) fn is_contended(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// Whether at least half of it is free.
    pub(crate) fn is_ample(&self) -> bool {
        self.fits(self.limit_bytes / 2)
    }

    #[inline]
    pub(crate) fn has_unstored(&self) -> bool {
        self.unstored_bytes > 0
    }

    pub(crate) fn set_unstored(&mut self, bytes: usize, now: Uptime) {
        if std::mem::replace(&mut self.unstored_bytes, bytes) > bytes {
            self.grant(now);
        }
    }

    fn unstored_bytes_against(&self, holder: Holder) -> usize {
        if holder.direction() == Direction::In { self.unstored_bytes } else { 0 }
    }

    pub(crate) fn is_waiting(&self, holder: Holder) -> bool {
        self.wanted.contains_key(&holder)
    }

    fn share_of(&self, holder: Holder) -> usize {
        self.shares.get(&holder).map_or(0, |share| share.bytes)
    }

    /// Makes the holder's share at least this large. If it returns false, the holder waits and will be granted that.
    pub(crate) fn reserve(&mut self, holder: Holder, bytes: usize, now: Uptime) -> bool {
        let missing_bytes = bytes.saturating_sub(self.share_of(holder));
        if missing_bytes == 0 && !self.wanted.contains_key(&holder) {
            return true;
        } else if self.fits(missing_bytes + self.unstored_bytes_against(holder)) {
            self.resize(holder, bytes, now);
            return true;
        }
        if !self.is_contended() {
            self.contended_since = now;
        }
        self.next_ticket += 1;
        let (wanted_bytes, ticket) = self.wanted.entry(holder).or_insert((bytes, self.next_ticket));
        *wanted_bytes = bytes;
        self.sides[holder.direction() as usize].line.insert((*ticket, holder));
        self.grant(now);
        self.granted.retain(|granted| *granted != holder);
        !self.wanted.contains_key(&holder)
    }

    /// Says what the holder really holds. It never waits, and any wait of the holder's goes on.
    pub(crate) fn set(&mut self, holder: Holder, bytes: usize, now: Uptime) {
        self.resize(holder, bytes, now);
        self.grant(now);
    }

    /// The holder holds nothing, and waits for nothing.
    pub(crate) fn release(&mut self, holder: Holder, now: Uptime) {
        self.leave_line(holder);
        self.set(holder, 0, now);
    }

    pub(crate) fn note_progress(&mut self, holder: Holder, now: Uptime) {
        if let Some(share) = self.shares.get_mut(&holder) {
            share.progress_at = now;
        }
    }

    #[inline]
    pub(crate) fn pop_granted(&mut self) -> Option<Holder> {
        self.granted.pop()
    }

    /// The holders that do not wait for more, each with since when it has kept others waiting without progress.
    pub(crate) fn obstacles(&self) -> impl Iterator<Item = (Holder, Uptime)> {
        let holding = self.shares.iter().filter(|(holder, _)| self.is_contended() && !self.wanted.contains_key(holder));
        holding.map(|(holder, share)| (*holder, share.progress_at.max(self.contended_since)))
    }

    fn resize(&mut self, holder: Holder, bytes: usize, now: Uptime) {
        let holders = &mut self.sides[holder.direction() as usize].holders;
        if bytes == 0 {
            if let Some(share) = self.shares.remove(&holder) {
                self.used_bytes -= share.bytes;
                holders.remove(&(share.ticket, holder));
            }
            return;
        }
        let share = self.shares.entry(holder).or_insert_with(|| {
            self.next_ticket += 1;
            holders.insert((self.next_ticket, holder));
            Share { bytes: 0, ticket: self.next_ticket, progress_at: now }
        });
        self.used_bytes = self.used_bytes - share.bytes + bytes;
        share.bytes = bytes;
    }

    /// Returns the size that it wanted.
    fn leave_line(&mut self, holder: Holder) -> Option<usize> {
        let (bytes, ticket) = self.wanted.remove(&holder)?;
        self.sides[holder.direction() as usize].line.remove(&(ticket, holder));
        Some(bytes)
    }

    fn grant(&mut self, now: Uptime) {
        while let Some(holder) = self.next_to_grant()
            && let Some(bytes) = self.leave_line(holder)
        {
            self.resize(holder, bytes.max(self.share_of(holder)), now);
            self.note_progress(holder, now);
            self.granted.push(holder);
        }
    }

    fn next_to_grant(&self) -> Option<Holder> {
        let &(_, first) = self.sides.iter().filter_map(|side| side.line.first()).min()?;
        let missing_bytes = self.wanted.get(&first)?.0.saturating_sub(self.share_of(first));
        // What is larger than the whole budget need not wait for every small holder.
        let counted_bytes = if self.unstored_bytes_against(first) > 0 {
            missing_bytes + self.unstored_bytes
        } else {
            missing_bytes.min(self.limit_bytes / 2)
        };
        if self.used_bytes + counted_bytes <= self.limit_bytes {
            return Some(first);
        }
        let mut overdrawing = self.sides.iter().filter_map(|side| match side.holders.first() {
            Some((_, oldest)) => self.wanted.contains_key(oldest).then_some(*oldest),
            None => side.line.first().map(|(_, holder)| *holder),
        });
        overdrawing.find(|holder| self.unstored_bytes_against(*holder) == 0)
    }

    /// Every holder, the waiting ones included.
    pub(crate) fn holders(&self) -> impl Iterator<Item = Holder> {
        self.shares.keys().chain(self.wanted.keys()).copied()
    }

    pub(crate) fn check(&self) -> Checked {
        let sum: usize = self.shares.values().map(|share| share.bytes).sum();
        invariant!(sum == self.used_bytes, "the shares add up to {sum}, and the budget says {}", self.used_bytes);
        let count = |of: fn(&Side) -> usize| self.sides.iter().map(of).sum::<usize>();
        invariant!(count(|side| side.holders.len()) == self.shares.len(), "a share has no age");
        invariant!(count(|side| side.line.len()) == self.wanted.len(), "a waiting holder is not in line");
        invariant!(self.next_to_grant().is_none(), "the budget is stuck before {:?}", self.next_to_grant());
        Ok(())
    }
}

#[cfg(test)]
mod tests;
