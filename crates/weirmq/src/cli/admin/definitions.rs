//! `weirmq definitions`: all of a broker but its messages, as RabbitMQ's JSON file.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::Value;

use super::Session;
use super::files::{BYTE_ORDER_MARK, Input, Output};
use super::table::{Kind, cell};
use crate::cli::output;

pub(super) const EXAMPLES: &str = "With --vhost, the file covers that vhost alone, and no users.

Examples:
  weirmq definitions export definitions.json --url http://old.example.com:15672 --user ops
  weirmq definitions import definitions.json";

#[derive(Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Write the definitions, password hashes included
    Export {
        /// [default: standard output]
        file: Option<PathBuf>,
    },
    /// Add a file's definitions to the broker's
    Import {
        /// [default: standard input]
        file: Option<PathBuf>,
    },
}

pub(super) fn run(session: &Session, options: Options) -> Result<()> {
    let route = session.all("definitions");
    match options.action {
        Action::Export { file } => {
            let definitions = session.api.get(&route)?;
            let mut out = Output::create(session, file.as_deref())?;
            out.write(format!("{definitions:#}\n").as_bytes())?;
            out.finish()
        }
        Action::Import { file } => {
            let mut input = Input::open(file.as_deref())?;
            let bytes = input.read_all()?;
            let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
            let parsed: Value = serde_json::from_str(
                str::from_utf8(bytes).with_context(|| format!("{} must be saved as UTF-8", input.name))?,
            )
            .with_context(|| format!("{} is not JSON", input.name))?;
            ensure!(parsed.is_object(), "{} must hold one JSON object", input.name);
            let report = session.api.post_bytes(&route, "application/json", bytes)?;
            if session.json {
                return output::json(&report);
            }
            for warning in report["warnings"].as_array().into_iter().flatten() {
                output::warn(cell(warning, Kind::Text));
            }
            session.done(format_args!("Imported {}", input.name))
        }
    }
}
