//! A disk in memory, for simulators. All its chance comes from one seed.

mod contents;
mod disk;

pub use self::disk::{FakeDisk, Flaw};
