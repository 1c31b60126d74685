//! `weirmq permissions`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::Session;
use super::table::{Column, Kind::*, cell};
use crate::cli::api::Route;
use crate::cli::output;

pub(super) const EXAMPLES: &str = "Examples:
  weirmq permissions set shop --vhost shop
  weirmq permissions set reports --read '^reports\\.'
  weirmq permissions clear shop --vhost shop";

const COLUMNS: &[Column] = &[
    ("Vhost", "/vhost", Text),
    ("User", "/user", Text),
    ("Configure", "/configure", Text),
    ("Write", "/write", Text),
    ("Read", "/read", Text),
];

#[derive(Subcommand)]
pub(in crate::cli) enum Action {
    /// List permissions
    List,
    /// Let a user into a vhost: with every right, or with only the patterns given
    Set {
        user: String,
        /// The names that the user may declare and delete
        #[arg(long, value_name = "REGEX")]
        configure: Option<String>,
        /// The names that the user may publish and bind to
        #[arg(long, value_name = "REGEX")]
        write: Option<String>,
        /// The names that the user may consume and bind from
        #[arg(long, value_name = "REGEX")]
        read: Option<String>,
        /// Fail if the user has permissions there already
        #[arg(long)]
        new: bool,
    },
    /// Shut a user out of a vhost
    Clear { user: String },
}

pub(super) fn run(session: &Session, action: Option<Action>) -> Result<()> {
    match action.unwrap_or(Action::List) {
        Action::List => match session.chosen_vhost() {
            Some(vhost) => session.list(&Route::new(["vhosts", vhost, "permissions"]), COLUMNS),
            None => session.list(&Route::new(["permissions"]), COLUMNS),
        },
        Action::Set { user, configure, write, read, new } => {
            let patterns = [configure, write, read];
            let unnamed = if patterns.iter().any(Option::is_some) { "^$" } else { ".*" };
            let [configure, write, read] = patterns.map(|pattern| pattern.unwrap_or_else(|| unnamed.to_owned()));
            let body = json!({"configure": configure, "write": write, "read": read});
            if let Some(old) = session.set(session.one("permissions", &user), &body, new)? {
                let [configure, write, read] = ["configure", "write", "read"].map(|right| cell(&old[right], Text));
                output::note(format_args!("This replaces configure '{configure}', write '{write}' and read '{read}'"));
            }
            let user = session.describe("user", &user);
            session.done(format_args!("The {user} may configure '{configure}', write '{write}' and read '{read}'"))
        }
        Action::Clear { user } => {
            session.delete(session.one("permissions", &user), session.describe("entry of permissions for", &user))
        }
    }
}
