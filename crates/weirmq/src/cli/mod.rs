//! The command line: the list of subcommands, and how a failure ends the process.

pub(crate) mod admin;
pub(crate) mod api;
mod check;
pub(crate) mod endpoint;
mod manual;
pub(crate) mod nodes;
pub(crate) mod output;
mod serve;
mod settings;
pub(crate) mod tls;
pub(crate) mod values;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};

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
    #[command(flatten)]
    Admin(admin::Command),
    /// Move messages from an AMQP queue or a Redis key to an AMQP broker
    Shovel(crate::shovel::Options),
    /// Move a whole broker to another while its clients move over, from RabbitMQ or back
    #[command(after_help = crate::migrate::EXAMPLES)]
    Migrate(crate::migrate::Options),
    /// Measure the rates and latency of any AMQP 0-9-1 broker
    Perf(crate::perf::Options),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  weirmq completions bash > ~/.local/share/bash-completion/completions/weirmq")]
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages
    #[command(after_help = "Example:\n  weirmq man ~/.local/share/man/man1")]
    Man { directory: PathBuf },
}

/// The whole grammar. The admin subcommands' common options may also stand before the subcommand.
fn command() -> clap::Command {
    let common = admin::Target::augment_args(clap::Command::default());
    Cli::command().args(common.get_arguments().map(|option| option.clone().global(false).hide(true)))
}

fn parse() -> Result<Command, clap::Error> {
    let matches = command().try_get_matches()?;
    let Cli { command: chosen } = Cli::from_arg_matches(&matches)?;
    let leading = matches.ids().any(|id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine));
    if leading && !matches!(chosen, Command::Admin(_)) {
        return Err(command().error(ErrorKind::ArgumentConflict, "this command's options go after its name"));
    }
    Ok(chosen)
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match parse().unwrap_or_else(|error| error.exit()) {
        Command::Serve(options) => serve::run(&options),
        Command::Config(options) => settings::run(&options),
        Command::Check(options) => check::run(&options),
        Command::Admin(command) => admin::run(command),
        Command::Shovel(options) => crate::shovel::run(&options),
        Command::Migrate(options) => crate::migrate::run(&options),
        Command::Perf(options) => crate::perf::run(options),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { directory } => manual::pages(&directory),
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

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_options_of_a_command_clash() {
        super::command().debug_assert();
    }
}
