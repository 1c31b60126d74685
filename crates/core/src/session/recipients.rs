//! How a queue reaches its consumers, and what a delivery means to an AMQP channel.

use super::{Connection, Deliveries, Link};
use crate::context::Context;
use crate::ids::{ConnectionId, ConsumerId, Map};
use crate::message::Message;
use crate::queue::{Delivery, Recipient, Recipients};
use crate::trace::Party;

/// Every connection of the broker.
pub(crate) type Connections = Map<ConnectionId, Box<Connection>>;

impl Recipients for Connections {
    #[inline]
    fn get(&mut self, id: ConsumerId) -> Option<impl Recipient> {
        let (deliveries, link) = self.get_mut(&id.connection)?.deliveries(id.channel)?;
        let consumer = deliveries.consumer(id)?;
        Some(Turn { index: id.index, no_ack: consumer.no_ack, deliveries, link })
    }
}

/// One consumer, for the length of its turn.
struct Turn<'a> {
    index: u32,
    no_ack: bool,
    deliveries: &'a mut Deliveries,
    link: &'a mut Link,
}

impl Recipient for Turn<'_> {
    #[inline(always)]
    fn has_credit(&mut self, context: &Context) -> bool {
        self.deliveries.has_credit(self.index, self.link, context)
    }

    fn has_credit_for_large(&mut self) -> bool {
        let has_nothing_to_send = self.link.outbox.held_bytes() == 0;
        if !has_nothing_to_send {
            self.deliveries.wait_for_socket(self.index, self.link);
        }
        has_nothing_to_send
    }

    fn is_idle(&self) -> bool {
        self.deliveries.is_idle(self.index)
    }

    #[inline]
    fn settles_at_once(&self) -> bool {
        self.no_ack
    }

    fn party(&self) -> Party<'_> {
        self.deliveries.party(self.index, self.link)
    }

    #[inline(always)]
    fn deliver(&mut self, message: &Message, delivery: &Delivery, context: &mut Context) {
        self.deliveries.deliver(self.index, message, delivery, self.link, context);
        self.link.charge_output(context);
    }

    #[inline]
    fn end_turn(self, context: &mut Context) {
        self.link.signal(context);
    }
}
