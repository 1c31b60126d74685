//! Retry-After: a consumer says how long a delivery should wait if it comes back, by a publish to a reserved exchange.

use super::publisher::{ChannelParts, Mode, Publisher};
use crate::deduplication::integer_or_digits;
use crate::error::{CommandError, Error, refuse};
use crate::hub::Hub;
use crate::message::Message;
use crate::queue::{HoldScope, RetryAfter};
use crate::settings::Subject;
use crate::storage::BatchIndex;
use crate::time::MAX_DELAY_MS;
use crate::wait::Traffic;

/// It is no exchange: it has no bindings, and needs no permission.
pub(crate) const RETRY_AFTER: &str = "amq.retry-after";

impl Publisher {
    /// It takes effect at once, in a transaction too, since that may well be rolled back.
    #[cold]
    #[inline(never)]
    pub(super) fn retry_after(
        &mut self,
        request: &Message,
        sides: ChannelParts<'_>,
        hub: &mut Hub,
    ) -> Result<(), CommandError> {
        let tag = header(request, "x-delivery-tag", "the tag of a delivery", u64::MAX)?;
        let wait_ms = header(request, "x-retry-after", "whole milliseconds, up to 10 years", MAX_DELAY_MS)?;
        let (id, position) = sides.deliveries.place_of(tag)?;
        if !matches!(request.routing_key(), b"message" | b"key" | b"queue") {
            let scope = String::from_utf8_lossy(request.routing_key());
            refuse!(
                PreconditionFailed,
                "the routing key for {RETRY_AFTER} must be message, key or queue, got {scope:?}"
            );
        }
        hub.context.require_room(Traffic::Move)?;
        hub.context.steps += 8;
        let mut after = BatchIndex::default();
        // A delivery outlives its queue, and then there is nothing to wait in.
        if let Some(queue) = hub.queue(id) {
            let named = hub.vhost(sides.link.vhost)?.named(Subject::Queue, &queue.spec().name);
            let scope = match request.routing_key() {
                _ if queue.is_stream() => refuse!(PreconditionFailed, "{named} is a stream, where nothing is retried"),
                b"queue" => HoldScope::Queue,
                b"key" if queue.fairness_source().is_some() => queue.key_scope(position),
                b"key" => refuse!(PreconditionFailed, "the scope key needs x-fairness-key, which {named} lacks"),
                _ => HoldScope::Message,
            };
            let is_journaled = scope != HoldScope::Message;
            let (user, peer) = (sides.link.client.user.clone(), sides.link.peer.address.to_string());
            hub.retry_after(id, position, RetryAfter { wait_ms, scope, user, peer })?;
            if is_journaled && matches!(self.mode, Mode::Confirm(_)) {
                after = hub.await_sync();
            }
        }
        self.confirm(after, true, sides, hub);
        Ok(())
    }
}

fn header(request: &Message, name: &str, wanted: &str, most: u64) -> Result<u64, Error> {
    let Some(value) = request.headers().get(name) else {
        refuse!(PreconditionFailed, "a message to {RETRY_AFTER} needs the header {name}")
    };
    let rounded_up = || value.as_number().filter(|number| *number >= 0.0).map(|number| number.ceil() as i64);
    match integer_or_digits(value).or_else(rounded_up).and_then(|number| u64::try_from(number).ok()) {
        Some(number) if number <= most => Ok(number),
        _ => refuse!(PreconditionFailed, "the header {name} must be {wanted}, got {value}"),
    }
}
