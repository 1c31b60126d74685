//! The command line: the list of subcommands, and how a failure ends the process.

mod check;
pub(crate) mod output;
mod serve;
mod settings;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// An AMQP 0-9-1 message broker for delays, retries and long backlogs
#[derive(Parser)]
#[command(name = "weirmq", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve(serve::Options),
    /// Print the settings that `serve` would use, and where each comes from
    Config(settings::Options),
    /// Verify a stopped broker's data directory, or salvage it
    Check(check::Options),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(options) => serve::run(&options),
        Command::Config(options) => settings::run(&options),
        Command::Check(options) => check::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::ClosedPipe>() => ExitCode::SUCCESS,
        Err(error) => {
            format!("error: {error:#}").lines().for_each(|line| output::note(output::safe(line)));
            ExitCode::FAILURE
        }
    }
}
