//! `weirmq exchanges`.

use anyhow::{Context, Result};
use clap::Subcommand;
use serde_json::{Value, json};
use weirmq_server::names::Place;

use super::Session;
use super::table::{Column, Kind::*};
use crate::cli::values::{object, setting, warn_of_names};

pub(super) const EXAMPLES: &str = "Examples:
  weirmq exchanges
  weirmq exchanges declare events --type topic
  weirmq exchanges declare later --type x-delayed-message --arg x-delayed-type=direct";

const COLUMNS: &[Column] = &[
    ("Vhost", "/vhost", Text),
    ("Name", "/name", Text),
    ("Type", "/type", Text),
    ("Durable", "/durable", Text),
    ("Scheduled", "/messages_scheduled", Number),
    ("Policy", "/policy", Text),
    ("Arguments", "/arguments", Text),
];

#[derive(Subcommand)]
pub(in crate::cli) enum Action {
    /// List exchanges
    List,
    /// Create a durable exchange
    Declare {
        name: String,
        /// direct, fanout, topic, headers, x-consistent-hash or x-delayed-message
        #[arg(long = "type", value_name = "TYPE", default_value = "direct")]
        kind: String,
        /// Take messages from other exchanges only
        #[arg(long)]
        internal: bool,
        /// An argument; may be repeated
        #[arg(long = "arg", value_name = "NAME=VALUE", value_parser = setting)]
        arguments: Vec<(String, Value)>,
    },
    /// Delete an exchange, with its bindings and scheduled messages
    Delete { name: String },
}

pub(super) fn run(session: &Session, action: Option<Action>) -> Result<()> {
    match action.unwrap_or(Action::List) {
        Action::List => session.list(&session.all("exchanges"), COLUMNS),
        Action::Declare { name, kind, internal, arguments } => {
            warn_of_names(Place::Exchange, &name, &arguments);
            let body = json!({"type": kind, "durable": true, "internal": internal, "arguments": object(&arguments)});
            session.api.put(&session.one("exchanges", &name), &body)?;
            session.done(format_args!("Declared the {}", session.describe("exchange", &name)))
        }
        Action::Delete { name } => {
            let (route, exchange) = (session.one("exchanges", &name), session.describe("exchange", &name));
            session.api.find(&route)?.with_context(|| format!("there is no {exchange}"))?;
            session.destroy(&route, |messages| {
                format!(
                    "delete the {exchange} with {}",
                    messages.unwrap_or_else(|| "its scheduled messages".to_owned())
                )
            })?;
            session.done(format_args!("Deleted the {exchange}"))
        }
    }
}

/// An exchange's name as a route writes it.
pub(super) fn name(text: &str) -> Result<String> {
    Ok(if text.is_empty() { "amq.default" } else { text }.to_owned())
}
