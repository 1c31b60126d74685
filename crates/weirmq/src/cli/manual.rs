//! `weirmq completions` and `weirmq man`: the help, in the forms that shells and `man` read.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap_complete::Shell;

use super::output;

pub(super) fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut super::command(), "weirmq", &mut script);
    output::bytes(&script)
}

pub(super) fn pages(directory: &Path) -> Result<()> {
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(super::command(), directory))
        .with_context(|| format!("cannot write to {}", directory.display()))
}
