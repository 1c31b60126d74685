//! Handing a queue's messages to its consumers.

use crate::agenda::Task;
use crate::context::Context;
use crate::ids::{ConnectionId, Map};
use crate::queue::{ALONE_FOR, Pacers, Queue, QueueType, Seat};
use crate::session::{Connection, Deliveries, Link};

type Connections = Map<ConnectionId, Box<Connection>>;

#[inline]
fn occupant(connections: &mut Connections, seat: Seat) -> (&mut Deliveries, &mut Link) {
    let connection = connections.get_mut(&seat.connection).and_then(|connection| connection.deliveries(seat.channel));
    connection.expect("a consumer leaves its queue before its channel ends")
}

/// Why a consumer's turn has ended.
#[derive(PartialEq, Eq)]
enum Turn {
    /// Another consumer may go on.
    Passed,
    /// The next message needs a consumer that holds nothing.
    Lonely,
    Over,
}

/// Delivers until the messages, the consumers, the rate or the slice run out. Returns whether anything has changed.
#[inline]
pub(super) fn dispatch(
    queue: &mut Queue,
    pacers: &mut Pacers,
    connections: &mut Connections,
    context: &mut Context,
) -> bool {
    let (now, single_active, steps) = (context.now.uptime, queue.settings.single_active, context.steps);
    while let Some(seat) = queue.consumers.pop_secluded(now) {
        occupant(connections, seat).0.end_seclusion(seat.index, queue, context);
    }
    let hands_over = single_active
        && queue.spec.kind == QueueType::Quorum
        && !queue.consumers.promote(queue.depth().unacknowledged == 0);
    if hands_over || queue.consumers.orphaned > 0 {
        return false;
    }
    let mut turn = Turn::Passed;
    while turn != Turn::Over {
        let is_fit =
            |seat: &Seat| turn == Turn::Passed || occupant(connections, *seat).0.consumer(seat.index).unacked == 0;
        let Some(seat) = queue.consumers.candidates(single_active).find(is_fit) else { break };
        let (deliveries, link) = occupant(connections, seat);
        turn = take_turn(queue, pacers, (seat, deliveries, link), context);
        link.signal(context);
    }
    if let Some(moment) = queue.consumers.wake_at(now) {
        context.agenda.by_uptime(moment, Task::Serve(queue.id));
    }
    context.steps != steps
}

#[inline]
fn take_turn(
    queue: &mut Queue,
    pacers: &mut Pacers,
    (seat, deliveries, link): (Seat, &mut Deliveries, &mut Link),
    context: &mut Context,
) -> Turn {
    let (now, mut pacer) = (context.now.uptime, pacers.get_mut(queue.pacer));
    while deliveries.can_take(seat.index, link) {
        let offer = match if queue.is_held() { Ok(None) } else { queue.offer(context) } {
            Ok(Some(offer)) => offer,
            Ok(None) => {
                pacer.into_iter().for_each(|pacer| pacer.rest());
                queue.consumers.seeking_since = None;
                return Turn::Over;
            }
            Err(_) => return Turn::Over,
        };
        if offer.alone
            && deliveries.consumer(seat.index).unacked > 0
            && now < *queue.consumers.seeking_since.get_or_insert(now) + ALONE_FOR
        {
            return Turn::Lonely;
        }
        if let Some(pacer) = &mut pacer {
            if !pacer.admits(queue.id, now) {
                pacer.enlist(queue.id, context);
                return Turn::Over;
            }
            pacer.spend(now);
        }
        queue.consumers.seeking_since = None;
        deliveries.deliver(seat.index, offer, queue, link, context);
        if !queue.settings.single_active && queue.consumers.rotate(seat) {
            return Turn::Passed;
        }
    }
    queue.consumers.leave_line(seat);
    Turn::Passed
}
