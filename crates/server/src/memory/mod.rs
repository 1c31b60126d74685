//! The process's memory as the system sees it: how much there is, and giving back what is free.

mod purge;
mod total;

pub(crate) use self::purge::{is_worth_releasing, release_own, start_purging};
pub(crate) use self::total::total_bytes;
