//! A queue's consumers, and whose turn it is.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use crate::ids::ConnectionId;
use crate::time::Uptime;

/// How long a message that may have crashed its consumer is kept apart, and how long it waits to be.
pub(crate) const ALONE_FOR: Duration = Duration::from_secs(10);

/// Where to find a consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seat {
    pub(crate) connection: ConnectionId,
    pub(crate) channel: u16,
    pub(crate) index: u32,
}

#[derive(Clone, Copy)]
struct Member {
    seat: Seat,
    priority: i64,
}

#[derive(Default)]
pub(crate) struct Consumers {
    /// In order of arrival.
    members: Vec<Member>,
    /// Those that could take a message when last asked, highest priority first.
    line: VecDeque<Member>,
    exclusive: bool,
    /// The one that counts if the queue has a single active consumer.
    active: Option<Seat>,
    /// Consumers that hold a message alone, and until when.
    secluded: VecDeque<(Uptime, Seat)>,
    /// Since when the next message has waited for a consumer that holds nothing.
    pub(crate) seeking_since: Option<Uptime>,
    /// How many messages of closed channels are yet to be put back. Nothing may overtake them.
    pub(crate) orphaned: u64,
}

impl Consumers {
    pub(crate) fn len(&self) -> usize {
        self.members.len()
    }

    pub(crate) fn seats(&self) -> impl Iterator<Item = Seat> {
        self.members.iter().map(|member| member.seat)
    }

    pub(crate) fn admits(&self, exclusive: bool) -> bool {
        self.members.is_empty() || !(exclusive || self.exclusive)
    }

    pub(crate) fn add(&mut self, seat: Seat, priority: i64, exclusive: bool) {
        self.members.push(Member { seat, priority });
        self.exclusive = exclusive;
        self.active.get_or_insert(seat);
    }

    pub(crate) fn remove(&mut self, seat: Seat) {
        self.members.retain(|member| member.seat != seat);
        self.leave_line(seat);
        self.secluded.retain(|(_, secluded)| *secluded != seat);
        if self.active == Some(seat) {
            self.active = self.members.first().map(|member| member.seat);
        }
    }

    /// The consumer, which is not in line, can take a message.
    #[inline]
    pub(crate) fn join_line(&mut self, seat: Seat, priority: i64) {
        let place = self.line.partition_point(|member| member.priority >= priority);
        self.line.insert(place, Member { seat, priority });
    }

    #[inline]
    pub(crate) fn leave_line(&mut self, seat: Seat) {
        if let Some(place) = self.line.iter().position(|member| member.seat == seat) {
            self.line.remove(place);
        }
    }

    /// Those who may be offered the next message, in turn.
    #[inline]
    pub(crate) fn candidates(&self, single_active: bool) -> impl Iterator<Item = Seat> {
        self.line.iter().map(|member| member.seat).filter(move |seat| !single_active || self.active == Some(*seat))
    }

    /// Sends a consumer that has had a message behind its equals. Returns false if it is still in front.
    #[inline]
    pub(crate) fn rotate(&mut self, seat: Seat) -> bool {
        if self.line.len() > 1
            && let Some(first) = self.line.pop_front_if(|first| first.seat == seat)
        {
            self.join_line(first.seat, first.priority);
        }
        self.line.front().is_none_or(|first| first.seat != seat)
    }

    pub(super) fn active(&self) -> Option<Seat> {
        self.active
    }

    /// Makes the consumer of the highest priority the active one, if nothing is out. Returns false while that waits.
    pub(crate) fn promote(&mut self, nothing_is_out: bool) -> bool {
        let best =
            self.members.iter().min_by_key(|member| (Reverse(member.priority), Some(member.seat) != self.active));
        let best = best.map(|member| member.seat);
        if nothing_is_out {
            self.active = best;
        }
        self.active == best
    }

    pub(crate) fn seclude(&mut self, seat: Seat, until: Uptime) {
        self.secluded.retain(|(_, secluded)| *secluded != seat);
        self.secluded.push_back((until, seat));
    }

    /// A consumer whose time alone is over.
    #[inline]
    pub(crate) fn pop_secluded(&mut self, now: Uptime) -> Option<Seat> {
        self.secluded.pop_front_if(|(until, _)| *until <= now).map(|(_, seat)| seat)
    }

    /// The next end of a time alone, or of the wait for one.
    pub(crate) fn wake_at(&self, now: Uptime) -> Option<Uptime> {
        let seeking_until = self.seeking_since.map(|since| since + ALONE_FOR).filter(|until| *until > now);
        self.secluded.front().map(|(until, _)| *until).into_iter().chain(seeking_until).min()
    }
}
