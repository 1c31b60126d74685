//! `weirmq connections`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::Value;

use super::Session;
use super::table::{Column, Kind::*};
use crate::cli::api::Route;

pub(super) const EXAMPLES: &str = "Examples:
  weirmq connections
  weirmq connections list billing
  weirmq connections close '10.0.0.7:51234 -> 10.0.0.2:5672'";

const COLUMNS: &[Column] = &[
    ("Name", "/name", Text),
    ("Vhost", "/vhost", Text),
    ("User", "/user", Text),
    ("State", "/state", Text),
    ("Channels", "/channels", Number),
    ("TLS", "/ssl", Text),
    ("Since", "/connected_at", TimeMs),
    ("Client", "/client_properties/product", Excerpt),
    ("Label", "/client_properties/connection_name", Excerpt),
];

#[derive(Subcommand)]
pub(in crate::cli) enum Action {
    /// List connections
    List {
        /// Only those with this in their name, client's name, user or vhost
        text: Option<String>,
    },
    /// Close a connection, which deletes its exclusive queues
    Close { name: String },
}

pub(super) fn run(session: &Session, action: Option<Action>) -> Result<()> {
    match action.unwrap_or(Action::List { text: None }) {
        Action::List { text } => {
            let route = match session.chosen_vhost() {
                Some(vhost) => Route::new(["vhosts", vhost, "connections"]),
                None => Route::new(["connections"]),
            };
            // RabbitMQ cannot search by these.
            let (mut all, text) = (session.api.list(&route)?, text.unwrap_or_default().trim().to_lowercase());
            let has_text = |own: &Value| own.as_str().is_some_and(|own| own.to_lowercase().contains(&text));
            all.retain(|one| ["name", "user_provided_name", "user", "vhost"].iter().any(|field| has_text(&one[field])));
            session.rows(all, COLUMNS)
        }
        Action::Close { name } => {
            session.destroy(&Route::new(["connections", &name]), |messages| match messages {
                Some(_) => format!("close the connection {name:?}"),
                None => format!("close the connection {name:?} and delete its exclusive queues"),
            })?;
            session.done(format_args!("Closed the connection {name:?}"))
        }
    }
}
