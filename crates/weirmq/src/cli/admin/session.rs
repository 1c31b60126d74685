//! What every admin subcommand shares: the broker, the vhost, and how it talks to the user.

use std::env;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::Value;

use super::impact;
use super::table::{self, Column};
use crate::cli::api::{Api, Route};
use crate::cli::endpoint::Endpoint;
use crate::cli::output::{self, safe};

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(in crate::cli) struct Target {
    /// The broker's HTTP address, which may hold a login. For a cluster, several with commas between them
    #[arg(long, global = true, env = "WEIRMQ_URL", hide_env_values = true, default_value = "http://127.0.0.1:15672")]
    url: String,
    /// Who logs in. The password is WEIRMQ_PASSWORD, or is asked for [default: guest]
    #[arg(id = "login", long = "user", short = 'u', global = true, env = "WEIRMQ_USER", value_name = "USER")]
    user: Option<String>,
    /// The virtual host [default: /, and lists cover all]
    #[arg(long, short = 'p', global = true, env = "WEIRMQ_VHOST")]
    vhost: Option<String>,
    /// A PEM file of the authorities to trust for https, in place of the system's
    #[arg(long, global = true, env = "WEIRMQ_CACERT", value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// Do not ask before destroying data
    #[arg(long, short, global = true)]
    yes: bool,
}

impl Target {
    /// As [`Session::confirm`], for a command that needs no running broker.
    pub(super) fn confirm(&self, act: impl Display) -> Result<()> {
        if self.yes { Ok(()) } else { ask(act) }
    }

    pub(super) fn open(self) -> Result<Session> {
        let mut endpoint = Endpoint::parse(&self.url)?;
        let other_user = self.user.filter(|user| *user != endpoint.user);
        let has_password = other_user.is_none() && endpoint.url.password().is_some();
        endpoint.user = other_user.unwrap_or(endpoint.user);
        if !has_password {
            endpoint.password = match env::var("WEIRMQ_PASSWORD") {
                Ok(password) => password,
                Err(_) if endpoint.user == "guest" => "guest".to_owned(),
                Err(_) => login_password(&endpoint.user)?,
            };
        }
        let api = Api::new(endpoint, self.cacert.as_deref())?;
        Ok(Session { api, json: self.json, vhost: self.vhost, yes: self.yes })
    }
}

fn ask(act: impl Display) -> Result<()> {
    ensure!(io::stdin().is_terminal(), "this would {act}; pass --yes to go ahead");
    write!(io::stderr(), "This will {}. Go ahead? [y/N] ", safe(&act.to_string()))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
    Ok(())
}

/// Standard input may carry a message or a new user's password, so the login is asked on the terminal alone.
fn login_password(user: &str) -> Result<String> {
    let advice = || format!("no password for {user:?}: set WEIRMQ_PASSWORD, or run this in a terminal");
    ensure!(io::stderr().is_terminal(), advice());
    rpassword::prompt_password(format!("Password for {}: ", safe(user))).with_context(advice)
}

/// One command's dealings with the broker and the user.
pub(super) struct Session {
    pub(super) api: Api,
    pub(super) json: bool,
    vhost: Option<String>,
    yes: bool,
}

impl Session {
    /// The vhost of a single object.
    pub(super) fn vhost(&self) -> &str {
        self.vhost.as_deref().unwrap_or("/")
    }

    /// The vhost that the user named, if any.
    pub(super) fn chosen_vhost(&self) -> Option<&str> {
        self.vhost.as_deref()
    }

    /// `/api/{kind}`, narrowed to the vhost that the user named.
    pub(super) fn all(&self, kind: &str) -> Route {
        Route::new([kind].into_iter().chain(self.chosen_vhost()))
    }

    /// `/api/{kind}/{vhost}/{name}`.
    pub(super) fn one(&self, kind: &str, name: &str) -> Route {
        Route::new([kind, self.vhost(), name])
    }

    /// Prints the list at `route`.
    pub(super) fn list(&self, route: &Route, columns: &[Column]) -> Result<()> {
        self.rows(self.api.list(route)?, columns)
    }

    /// Prints objects as a table or a JSON array.
    pub(super) fn rows(&self, rows: Vec<Value>, columns: &[Column]) -> Result<()> {
        if self.json { output::json(&rows.into()) } else { output::bytes(table::rows(&rows, columns).as_bytes()) }
    }

    /// The same, with those of the `sparse` columns that are not empty.
    pub(super) fn rows_with(&self, rows: Vec<Value>, columns: &[Column], sparse: &[Column]) -> Result<()> {
        let columns = table::with_filled(&rows, columns, sparse);
        self.rows(rows, &columns)
    }

    /// Prints one object as labelled lines or as JSON.
    pub(super) fn record(&self, object: &Value, fields: &[Column]) -> Result<()> {
        if self.json { output::json(object) } else { output::bytes(table::record(object, fields).as_bytes()) }
    }

    /// Says what was changed. A script has the exit status.
    pub(super) fn done(&self, sentence: impl Display) -> Result<()> {
        if self.json { Ok(()) } else { output::line(safe(&sentence.to_string())) }
    }

    /// Goes on only if the user agrees to `act`, such as "delete the queue".
    pub(super) fn confirm(&self, act: impl Display) -> Result<()> {
        if self.yes { Ok(()) } else { ask(act) }
    }

    /// The same for an act that a script may do unasked, and that a person should think about.
    pub(super) fn confirm_in_terminal(&self, act: impl Display) -> Result<()> {
        if io::stdin().is_terminal() { self.confirm(act) } else { Ok(()) }
    }

    /// Whether a question would be put to a person.
    pub(super) fn can_ask(&self) -> bool {
        !self.yes && io::stdin().is_terminal()
    }

    /// Whether the user has agreed in advance.
    pub(super) fn has_consent(&self) -> bool {
        self.yes
    }

    /// Sends a `DELETE` once the user has agreed to all that the broker says it will do, and holds the broker to that.
    /// `act` is given the messages that it destroys, unless the broker is RabbitMQ, which does not tell.
    pub(super) fn destroy(&self, route: &Route, act: impl FnOnce(Option<String>) -> String) -> Result<()> {
        let Some(impact) = self.api.find(&route.under("impact"))? else {
            self.confirm(act(None))?;
            return self.api.delete(route);
        };
        if let Some(reason) = impact["refusal"]["reason"].as_str() {
            bail!("{reason}");
        }
        let (act, mut consequences) = (act(Some(impact::messages(&impact))), impact::consequences(&impact));
        // A connection is described better by the broker.
        let better = consequences.iter().position(|other| other.starts_with(&act));
        let act = better.map_or(act, |place| consequences.remove(place));
        consequences.insert(0, act);
        self.confirm(consequences.join("; "))?;
        if self.yes && consequences.len() > 1 {
            output::note(format_args!("This will {}.", safe(&consequences.join("; "))));
        }
        self.api.delete(&route.clone().with("confirm", impact["token"].as_str().filter(|_| !self.yes)))
    }

    /// Deletes the object at `route`, once it is found and the user agrees.
    pub(super) fn delete(&self, route: Route, object: impl Display) -> Result<()> {
        let (_, route) = self.api.find_to_change(route)?.with_context(|| format!("there is no {object}"))?;
        self.destroy(&route, |_| format!("delete the {object}"))?;
        self.done(format_args!("Deleted the {object}"))
    }

    /// Creates or replaces an object, unless it has to be new. Returns the one that it has replaced.
    pub(super) fn set(&self, route: Route, body: &Value, must_be_new: bool) -> Result<Option<Value>> {
        let old = self.api.find(&route)?;
        ensure!(old.is_none() || !must_be_new, "one of that name exists already, so nothing was changed");
        self.api.put(&if must_be_new { route.if_absent() } else { route }, body).map(|_| old)
    }

    /// How a sentence names an object of this vhost.
    pub(super) fn describe(&self, noun: &str, name: &str) -> String {
        format!("{noun} {name:?} in vhost {:?}", self.vhost())
    }
}
