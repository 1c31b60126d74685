//! The two methods that come with every message, coded by hand.
//!
//! [`Method`](crate::Method) covers them too, but going through that large enum took about a sixth of
//! the broker's time.

use crate::frame::{FRAME_END, frame_head};
use crate::{FrameKind, Short};

/// `basic.publish`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the specification documents each field")]
pub struct Publish<'a> {
    pub exchange: Short<'a>,
    pub routing_key: Short<'a>,
    pub mandatory: bool,
    pub immediate: bool,
}

impl<'a> Publish<'a> {
    /// Reads the payload of a method frame, unless it is another method or malformed.
    #[inline(always)]
    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        let [0, 60, 0, 40, _, _, length, rest @ ..] = payload else { return None };
        let (exchange, [length, rest @ ..]) = rest.split_at_checked((*length).into())? else { return None };
        let (routing_key, [flags]) = rest.split_at_checked((*length).into())? else { return None };
        let (mandatory, immediate) = (flags & 1 != 0, flags & 2 != 0);
        Some(Self { exchange: Short(exchange), routing_key: Short(routing_key), mandatory, immediate })
    }
}

/// `basic.deliver`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the specification documents each field")]
pub struct Deliver<'a> {
    pub consumer_tag: Short<'a>,
    pub delivery_tag: u64,
    pub redelivered: bool,
    pub exchange: Short<'a>,
    pub routing_key: Short<'a>,
}

impl Deliver<'_> {
    /// Appends the method as a whole frame.
    #[inline(always)]
    pub fn write_frame(self, out: &mut Vec<u8>, channel: u16) {
        let (tag, exchange, key) = (self.consumer_tag.cut(), self.exchange.cut(), self.routing_key.cut());
        let payload_bytes = 16 + tag.len() + exchange.len() + key.len();
        let [h0, h1, h2, h3, h4, h5, h6] = frame_head(FrameKind::Method, channel, payload_bytes);
        out.extend_from_slice(&[h0, h1, h2, h3, h4, h5, h6, 0, 60, 0, 60, tag.len() as u8]);
        out.extend_from_slice(tag);
        out.extend_from_slice(&self.delivery_tag.to_be_bytes());
        out.extend_from_slice(&[self.redelivered.into(), exchange.len() as u8]);
        out.extend_from_slice(exchange);
        out.push(key.len() as u8);
        out.extend_from_slice(key);
        out.push(FRAME_END);
    }
}
