//! An AMQP connection: frames become commands outside the broker's lock, and commands become replies inside it.

mod channel;
mod connection;
mod consumer;
mod deliveries;
mod handshake;
mod intake;
mod leftovers;
mod link;
mod moving;
mod outbox;
mod output;
mod publisher;
mod recipients;
mod replies;
mod retry_after;
mod run;
mod share;
mod topology;
mod transaction;
mod unacked;

pub use channel::Channel;
pub use connection::Connection;
pub(crate) use connection::Step;
pub use consumer::Consumer;
pub(crate) use deliveries::Deliveries;
pub use handshake::{Client, Login, Peer, RABBITMQ_VERSION};
pub use intake::Intake;
pub(crate) use leftovers::Leftovers;
pub use link::KEEP_SHARE_FOR;
pub(crate) use link::Link;
pub(crate) use moving::authorize_claims;
pub use output::{Outgoing, Output};
pub(crate) use recipients::Connections;
pub(crate) use retry_after::RETRY_AFTER;

/// The pseudo-queue of direct reply-to.
const REPLY_TO: &str = "amq.rabbitmq.reply-to";
