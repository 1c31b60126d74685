//! The real binary, driven by lapin, HTTP and its own command line.

mod access;
mod amqp;
mod api;
mod blocked;
mod command;
mod compat;
mod definitions;
mod diagnosis;
mod format;
mod harness;
mod library;
mod limits;
mod long_answers;
mod memory;
mod metrics;
mod migrate;
mod moving;
mod on_call;
mod path_prefix;
mod process;
mod proxy;
mod reference;
mod shovel;
mod switching;
mod tls;
mod tools;
