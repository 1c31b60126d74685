//! What members say to each other. Each connection has one purpose, so a heartbeat never queues behind a batch.

mod appends;
mod calls;
mod client;
mod gossip;
mod link;
mod message;
mod pause;
mod read_ahead;
mod service;
mod snapshots;
mod tls;

pub(crate) use self::calls::Calls;
pub(crate) use self::client::{Dialer, Network};
pub(crate) use self::gossip::{Gossip, Heard, ask_once, keep_in_touch};
pub use self::message::read_peer_message;
pub(crate) use self::message::{Purpose, Report, Target};
pub use self::service::Relayed;
pub use self::tls::{AcceptedPeer, PeerTls};
