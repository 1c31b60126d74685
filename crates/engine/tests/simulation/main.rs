//! The engine on a fake disk and a virtual clock: stated behaviours, and random histories from a seed.

mod behaviour;
mod chaos;
mod client;
mod machine;

/// After a crash, so many messages past the last one that was delivered may be flagged `redelivered` too.
const REDELIVERY_MARGIN: usize = 16_384;

/// Whether to run what the core is known to fail.
const EXPECTS_FIXED_CORE: bool = true;
