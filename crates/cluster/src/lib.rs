//! Replicates a whole broker with Raft. This crate is internal to WeirMQ, and is no stable API.
//!
//! A [`Member`] keeps the engine's journal as an openraft log, has its engine replay that log or lead, and talks to its
//! peers. It reaches threads, sockets and the calendar through a [`Host`], so that a simulator can run it too.

#![doc(hidden)]

mod buffers;
mod elections;
mod encoded;
mod entry;
mod features;
mod formation;
mod group;
mod host;
mod identity;
mod log;
mod member;
mod membership;
mod overview;
mod peers;
mod position;
mod raft_types;
mod retention;
mod roles;
#[cfg(feature = "seeded")]
mod seeded;
mod state_machine;
mod survivor;

pub use elections::Election;
pub use features::FEATURE_LEVEL;
pub use host::{Host, Replica, Stream};
pub use member::{Error, Member, Settings};
pub use membership::{Change, MAX_NODES, Refusal};
pub use overview::{MemberRow, Overview, Role};
pub use peers::{AcceptedPeer, PeerTls, Relayed, read_peer_message};
pub use survivor::Survivor;
