//! Settings of queues and exchanges: what they are, and which of argument, policy and override decides each.

mod policy;
mod rate;
mod redeclare;
mod resolve;
mod table;

pub use policy::{ApplyTo, Policies, Policy, PolicyChange, PolicyKind, PolicySpec};
pub(crate) use rate::DEFAULT_PERIOD_MS;
pub(crate) use redeclare::{Redeclared, check_fields};
pub use resolve::{InForce, Resolved, Skipped, Source};
pub(crate) use resolve::{Sources, check_arguments, search_steps};
pub use table::{Combine, Kind, SETTINGS, Setting, Subject, parse_age_ms};
