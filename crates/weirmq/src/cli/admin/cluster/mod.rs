//! `weirmq cluster`.

mod catch_up;
mod recover;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use serde_json::{Value, json};
use weirmq_server::http::CAUGHT_UP_BYTES;

use self::catch_up::CatchUp;
use super::table::{Column, Kind::*};
use super::{Session, Target};
use crate::cli::api::{Refusal, Route};
use crate::cli::output::{self, safe};

pub(super) const EXAMPLES: &str = "Examples:
  weirmq cluster status
  weirmq cluster add n4 mq4.internal:25672 --standby
  weirmq cluster transfer n2
  weirmq cluster remove n1
  weirmq cluster recover --data-dir /var/lib/weirmq";

const COLUMNS: &[Column] = &[
    ("Name", "/name", Text),
    ("Role", "/role", Text),
    ("Standby", "/standby", Text),
    ("State", "/state", Text),
    ("Lag", "/lag_bytes", Bytes),
    ("Skew ms", "/clock_skew_ms", Number),
    ("Level", "/feature_level", Number),
    ("Address", "/address", Text),
];

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Subcommand)]
pub(in crate::cli) enum Action {
    /// Show the members. It fails unless there is a leader
    Status,
    /// Add a node that has been started empty, and wait until it has caught up; or change a member
    Add {
        name: String,
        /// Where its peers reach it, unless the cluster knows
        #[arg(value_name = "HOST:PORT")]
        address: Option<String>,
        /// Let it keep a copy without a vote, as a node in another site should
        #[arg(long)]
        standby: bool,
    },
    /// Remove a member, running or not. A leader hands over first
    Remove { name: String },
    /// Have the leader hand over, which closes every client's connection
    Transfer {
        /// The successor [default: the follower that is the furthest ahead]
        name: Option<String>,
    },
    /// After a lost majority, make a stopped member a single node again
    Recover {
        /// The member's data directory
        #[arg(long, env = "WEIRMQ_DATA_DIR", value_name = "DIR")]
        data_dir: PathBuf,
    },
}

pub(super) fn run(target: Target, action: Option<Action>) -> Result<()> {
    match action.unwrap_or(Action::Status) {
        Action::Status => status(&target.open()?),
        Action::Add { name, address, standby } => add(&target.open()?, &name, address, standby),
        Action::Remove { name } => remove(&target.open()?, &name),
        Action::Transfer { name } => transfer(&target.open()?, name.as_deref()),
        Action::Recover { data_dir } => recover::run(&target, &data_dir),
    }
}

fn cluster() -> Route {
    Route::new(["cluster"])
}

pub(super) fn members(view: &Value) -> &[Value] {
    view["nodes"].as_array().map_or(&[], Vec::as_slice)
}

fn row<'a>(view: &'a Value, name: &str) -> Option<&'a Value> {
    members(view).iter().find(|row| row["name"] == name)
}

fn status(session: &Session) -> Result<()> {
    let view = session.api.get(&cluster())?;
    if session.json {
        output::json(&view)?;
    } else {
        session.rows(members(&view).to_vec(), COLUMNS)?;
    }
    let node = view["node"].as_str().unwrap_or_default();
    ensure!(row(&view, node).is_some(), "{node}, which has answered, is no member of this cluster");
    ensure!(view["leader"].is_string(), "{node} knows of no leader");
    session.done(format_args!("Term {}, feature level {}", view["term"], view["feature_level"]))
}

fn add(session: &Session, name: &str, address: Option<String>, standby: bool) -> Result<()> {
    let (route, body) = (cluster().and("nodes").and(name), json!({"address": address, "standby": standby}));
    hand_over_if_needed(session, || session.api.put(&route, &body).map(drop))?;
    let bar = output::progress("{spinner} {msg}")?;
    let mut catch_up = CatchUp::new(Instant::now());
    loop {
        let view = session.api.get(&cluster()).unwrap_or_default();
        if let Some(row) = row(&view, name).filter(|row| row["running"] == true && row["standby"] == standby)
            && let Some(lag_bytes) = row["lag_bytes"].as_u64()
        {
            if standby == (row["role"] == "learner") && lag_bytes < CAUGHT_UP_BYTES {
                break;
            }
            catch_up.record_lag(lag_bytes, Instant::now());
            bar.set_message(format!("{} lacks {}", safe(name), bytesize::ByteSize(lag_bytes)));
        }
        catch_up.ensure_progress(name, Instant::now())?;
        std::thread::sleep(POLL_INTERVAL);
    }
    bar.finish_and_clear();
    session.done(format_args!("{name} has caught up, and {}", if standby { "is a standby" } else { "votes" }))
}

fn remove(session: &Session, name: &str) -> Result<()> {
    let view = session.api.get(&cluster())?;
    ensure!(row(&view, name).is_some(), "the cluster has no member named {name:?}");
    session.confirm(format_args!("remove {name} from the cluster, and close its clients' connections"))?;
    hand_over_if_needed(session, || session.api.delete(&cluster().and("nodes").and(name)))?;
    session.done(format_args!("Removed {name}. Stop it, and take it out of each node's --cluster-peers"))
}

/// The leader first says whether the change could be made at all, so no client is disturbed in vain.
fn hand_over_if_needed(session: &Session, change: impl Fn() -> Result<()>) -> Result<()> {
    match change() {
        Err(error) if Refusal::has_code(&error, "is_leader") => transfer(session, None).and_then(|()| change()),
        outcome => outcome,
    }
}

fn transfer(session: &Session, name: Option<&str>) -> Result<()> {
    let answer = session.api.post(&cluster().and("transfer"), &json!({"to": name}))?;
    let (to, asked) = (answer["to"].as_str().unwrap_or_default(), Instant::now());
    loop {
        let view = session.api.get(&cluster()).unwrap_or_default();
        match view["leader"].as_str() {
            Some(leader) if leader == to => return session.done(format_args!("{to} leads the cluster")),
            leader if asked.elapsed() > TRANSFER_TIMEOUT => {
                bail!("{to} has not taken over; {} leads", leader.unwrap_or("none"))
            }
            _ => std::thread::sleep(POLL_INTERVAL),
        }
    }
}
