//! What members say to each other. Each connection has one purpose, so a heartbeat never queues behind a batch.

mod appends;
mod client;
mod gossip;
mod link;
mod message;
mod service;
mod snapshots;
mod tls;

pub(crate) use self::client::{Dialer, Network};
pub(crate) use self::gossip::{Gossip, Heard, poll};
pub use self::message::read_peer_message;
pub(crate) use self::message::{Purpose, Report, Target};
pub use self::service::Relayed;
pub use self::tls::PeerTls;
