//! The process's memory as the system sees it: how much there is, and giving back what is free.

mod purge;
mod total;

pub(crate) use self::purge::start_purging;
pub(crate) use self::total::total_bytes;
