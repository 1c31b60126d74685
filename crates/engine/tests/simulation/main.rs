//! The engine on a fake disk and a virtual clock: stated behaviours, and random histories from a seed.

mod behaviour;
mod chaos;
