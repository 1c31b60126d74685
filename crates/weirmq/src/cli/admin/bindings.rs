//! `weirmq bindings`.

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use weirmq_server::names::Place;

use super::Session;
use super::table::{Column, Kind::*};
use crate::cli::api::Route;
use crate::cli::values::{object, pair, warn_of_names};

pub(super) const EXAMPLES: &str = "Examples:
  weirmq bindings
  weirmq bindings add events orders --routing-key 'order.*'
  weirmq bindings delete events orders --routing-key 'order.*'";

const COLUMNS: &[Column] = &[
    ("Vhost", "/vhost", Text),
    ("Source", "/source", Text),
    ("Destination", "/destination", Text),
    ("Kind", "/destination_type", Text),
    ("Routing key", "/routing_key", Text),
    ("Arguments", "/arguments", Text),
];

#[derive(Subcommand)]
pub(in crate::cli) enum Action {
    /// List bindings
    List,
    /// Bind a queue or an exchange to an exchange
    Add(Binding),
    /// Delete the binding with exactly this routing key and these arguments
    Delete(Binding),
}

#[derive(Args)]
pub(in crate::cli) struct Binding {
    /// The exchange that messages come from
    source: String,
    /// The queue that they go to
    destination: String,
    /// The destination is an exchange
    #[arg(long)]
    to_exchange: bool,
    /// The routing key or pattern
    #[arg(long, short = 'k', default_value = "", value_name = "KEY")]
    routing_key: String,
    /// An argument; may be repeated
    #[arg(long = "arg", value_name = "NAME=VALUE", value_parser = pair)]
    arguments: Vec<(String, Value)>,
}

impl Binding {
    fn route(&self, session: &Session) -> Route {
        let kind = if self.to_exchange { "e" } else { "q" };
        Route::new(["bindings", session.vhost(), "e", &self.source, kind, &self.destination])
    }

    fn describe(&self, session: &Session) -> String {
        let Self { source, destination, routing_key, .. } = self;
        format!(
            "binding in vhost {:?} from {source:?} to {destination:?} with the key {routing_key:?}",
            session.vhost()
        )
    }
}

pub(super) fn run(session: &Session, action: Option<Action>) -> Result<()> {
    match action.unwrap_or(Action::List) {
        Action::List => session.list(&session.all("bindings"), COLUMNS),
        Action::Add(binding) => {
            warn_of_names(Place::Binding, &binding.routing_key, &binding.arguments);
            let body = json!({"routing_key": binding.routing_key, "arguments": object(&binding.arguments)});
            session.api.post(&binding.route(session), &body)?;
            session.done(format_args!("Added the {}", binding.describe(session)))
        }
        Action::Delete(binding) => {
            let (route, arguments) = (binding.route(session), object(&binding.arguments));
            let existing = session.api.list(&route)?;
            let key = existing
                .iter()
                .find(|other| other["routing_key"] == binding.routing_key && other["arguments"] == arguments)
                .and_then(|found| found["properties_key"].as_str())
                .with_context(|| format!("there is no {} and those arguments", binding.describe(session)))?;
            session.delete(route.and(key), binding.describe(session))
        }
    }
}
