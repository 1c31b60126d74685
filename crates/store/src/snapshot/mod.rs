//! A checkpoint as files, to be copied from one store to another.
//!
//! Tables keep their numbers, which their checksums and lists depend on. So the receiver stages them under other names,
//! and one rename decides that they replace its own.

mod incoming;
mod install;
mod outgoing;
pub(crate) mod staging;

pub use self::incoming::{Incoming, Received};
pub(crate) use self::install::{finish_install, refuse_unfinished_install};
pub(crate) use self::outgoing::Pin;
pub use self::outgoing::Pinned;
