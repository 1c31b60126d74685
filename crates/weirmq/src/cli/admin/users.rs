//! `weirmq users`.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use serde_json::{Value, json};
use weirmq_server::names::Place;

use super::Session;
use super::table::{Column, Kind::*};
use crate::cli::api::Route;
use crate::cli::values::warn_of_names;

pub(super) const EXAMPLES: &str = "A new password is asked for, or is the first line of standard input.

Examples:
  weirmq users add ops --tags administrator
  weirmq users add shop < password.txt
  weirmq permissions set shop";

const COLUMNS: &[Column] = &[("Name", "/name", Text), ("Tags", "/tags", Text)];

#[derive(Subcommand)]
pub(in crate::cli) enum Action {
    /// List users
    List,
    /// Create a user, who then needs permissions
    Add {
        name: String,
        /// Any of administrator, monitoring, policymaker and management
        #[arg(long, value_delimiter = ',', value_name = "TAG,...")]
        tags: Vec<String>,
        /// Give no password, for a user who logs in with a certificate
        #[arg(long)]
        no_password: bool,
    },
    /// Change a user's password
    Password { name: String },
    /// Replace a user's tags
    Tags {
        name: String,
        /// Any of administrator, monitoring, policymaker and management; none removes all
        #[arg(value_delimiter = ',')]
        tags: Vec<String>,
    },
    /// Delete a user and close their connections
    Delete { name: String },
}

pub(super) fn run(session: &Session, action: Option<Action>) -> Result<()> {
    let (api, users) = (&session.api, Route::new(["users"]));
    let existing =
        |name: &str| api.find_to_change(users.and(name))?.with_context(|| format!("there is no user {name:?}"));
    match action.unwrap_or(Action::List) {
        Action::List => session.rows(api.list(&users)?.into_iter().map(without_hash).collect(), COLUMNS),
        Action::Add { name, tags, no_password } => {
            let taken = api.find(&users.and(&name))?.is_some();
            ensure!(!taken, "the user {name:?} exists; see `weirmq users password` and `weirmq users tags`");
            let body = match no_password {
                true => json!({"password_hash": "", "tags": tags}),
                false => json!({"password": new_password()?, "tags": tags}),
            };
            warn_of_names(Place::Other, &name, &[]);
            api.put(&users.and(&name).if_absent(), &body)?;
            session.done(format_args!("Added the user {name:?}, who can use no vhost until `weirmq permissions set`"))
        }
        Action::Password { name } => {
            let (user, route) = existing(&name)?;
            api.put(&route, &json!({"password": new_password()?, "tags": user["tags"]}))?;
            session.done(format_args!("Changed the password of {name:?}"))
        }
        Action::Tags { name, tags } => {
            // A PUT without the hash would remove the password.
            let (user, route) = existing(&name)?;
            let (hash, algorithm) = (&user["password_hash"], &user["hashing_algorithm"]);
            api.put(&route, &json!({"password_hash": hash, "hashing_algorithm": algorithm, "tags": tags}))?;
            session.done(format_args!("The tags of {name:?} are now {tags:?}"))
        }
        Action::Delete { name } => session.delete(users.and(&name), format_args!("user {name:?}")),
    }
}

fn without_hash(mut user: Value) -> Value {
    user.as_object_mut().map(|fields| fields.remove("password_hash"));
    user
}

fn new_password() -> Result<String> {
    let password = if io::stdin().is_terminal() {
        let password = rpassword::prompt_password("New password: ")?;
        ensure!(password == rpassword::prompt_password("Once more: ")?, "the two passwords differ");
        password
    } else {
        let line = io::stdin().lines().next().transpose().context("cannot read a password from standard input")?;
        line.unwrap_or_default().trim_start_matches('\u{feff}').to_owned()
    };
    ensure!(!password.is_empty(), "the new password is empty");
    Ok(password)
}
