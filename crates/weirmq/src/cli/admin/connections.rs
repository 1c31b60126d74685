//! `weirmq connections`.

use anyhow::Result;
use clap::Subcommand;

use super::Session;
use super::table::{Column, Kind::*};
use crate::cli::api::Route;

pub(super) const EXAMPLES: &str = "Examples:
  weirmq connections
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
    List,
    /// Close a connection, which deletes its exclusive queues
    Close { name: String },
}

pub(super) fn run(session: &Session, action: Option<Action>) -> Result<()> {
    match action.unwrap_or(Action::List) {
        Action::List => match session.chosen_vhost() {
            Some(vhost) => session.list(&Route::new(["vhosts", vhost, "connections"]), COLUMNS),
            None => session.list(&Route::new(["connections"]), COLUMNS),
        },
        Action::Close { name } => {
            session.confirm(format_args!("close the connection {name:?} and delete its exclusive queues"))?;
            session.api.delete(&Route::new(["connections", &name]))?;
            session.done(format_args!("Closed the connection {name:?}"))
        }
    }
}
