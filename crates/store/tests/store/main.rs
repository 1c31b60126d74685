//! The store through its public API, on a simulated disk and on a real one.

#![allow(deprecated)]

mod archive;
mod crashes;
mod damage;
mod full_disk;
mod harness;
mod journal;
mod keys;
mod model;
mod real_disk;
