//! The `weirmq` command.

fn main() {}
