//! The store through its public API, on a simulated disk and on a real one.

mod archive;
mod backups;
mod compat;
mod costs;
mod crashes;
mod cut_journal;
mod damage;
mod full_disk;
mod harness;
mod journal;
mod keys;
mod members;
mod meter;
mod model;
mod real_disk;
mod updates;
