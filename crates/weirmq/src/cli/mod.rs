//! The command line: the list of subcommands, and how a failure ends the process.

mod check;
mod serve;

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
    /// Verify a stopped broker's data directory, or salvage it
    Check(check::Options),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(options) => serve::run(&options),
        Command::Check(options) => check::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
