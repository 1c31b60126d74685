//! The engine on a fake disk and a virtual clock, with clients, random histories and a plain model to check them.
//!
//! The tests that use it are in `crates/engine/tests/simulation` and `crates/cluster/tests/simulation`.

#[macro_use]
mod promise;

mod client;
pub mod history;
mod machine;
mod model;
mod plan;
pub mod seeds;
mod site;
mod tally;

pub use self::client::{Client, Event};
pub use self::machine::{Activity, Hardware, Machine, Runner, WorkLimit, add_guest};
pub use self::plan::{Plan, one_in};
pub use self::promise::Checked;
pub use self::site::{Disturbance, Site};
pub use self::tally::{Counter, Tally};
