//! `weirmq vhosts`.

use anyhow::{Result, ensure};
use clap::Subcommand;
use serde_json::json;
use weirmq_server::names::Place;

use super::Session;
use super::table::{Column, Kind::*};
use crate::cli::api::Route;
use crate::cli::values::warn_of_names;

pub(super) const EXAMPLES: &str = "Examples:
  weirmq vhosts add shop --description 'Orders and payments'
  weirmq vhosts delete staging --yes";

const COLUMNS: &[Column] = &[
    ("Name", "/name", Text),
    ("Ready", "/messages_ready", Number),
    ("Unacked", "/messages_unacknowledged", Number),
    ("Queue type", "/default_queue_type", Text),
    ("Description", "/description", Text),
];

#[derive(Subcommand)]
pub(in crate::cli) enum Action {
    /// List virtual hosts
    List,
    /// Create a virtual host
    Add {
        name: String,
        /// What it is for
        #[arg(long, default_value = "", value_name = "TEXT")]
        description: String,
        /// The type of queues declared without one
        #[arg(long, value_parser = ["classic", "quorum"], value_name = "TYPE")]
        default_queue_type: Option<String>,
    },
    /// Delete a virtual host and all that is in it
    Delete { name: String },
}

pub(super) fn run(session: &Session, action: Option<Action>) -> Result<()> {
    let vhosts = Route::new(["vhosts"]);
    match action.unwrap_or(Action::List) {
        Action::List => session.list(&vhosts, COLUMNS),
        Action::Add { name, description, default_queue_type } => {
            ensure!(session.api.find(&vhosts.and(&name))?.is_none(), "the vhost {name:?} exists");
            let mut body = json!({"description": description});
            if let Some(kind) = default_queue_type {
                body["default_queue_type"] = kind.into();
            }
            warn_of_names(Place::Other, &name, &[]);
            session.api.put(&vhosts.and(&name).if_absent(), &body)?;
            session.done(format_args!("Added the vhost {name:?}"))
        }
        Action::Delete { name } => {
            session.delete(vhosts.and(&name), format_args!("vhost {name:?} with its queues and messages"))
        }
    }
}
