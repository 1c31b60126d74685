//! Reading lists that come in pages: messages, and the summary of dead letters.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use crate::cli::admin::Session;
use crate::cli::admin::table::{Column, Kind::*};
use crate::cli::api::{MAX_PAGE_ITEMS, Route};
use crate::cli::output::{self, safe};

/// Enough of a body to fill a table's cell with characters of any width.
const EXCERPT_BYTES: usize = 400;
const SCAN_PROGRESS: &str = "{spinner} {human_pos} messages examined";

pub(super) const MESSAGES: &[Column] = &[
    ("Position", "/position", Number),
    ("Enqueued", "/enqueued_at", TimeMs),
    ("State", "/state", Text),
    ("Routing key", "/routing_key", Text),
    ("Origin", "/origin", Text),
    ("Reason", "/reason", Text),
    ("Size", "/payload_bytes", Bytes),
    ("Payload", "/payload", Excerpt),
];

const MESSAGES_IF_ANY: &[Column] = &[("Offset", "/offset", Number), ("Key", "/fairness_key", Key)];

const DEATHS: &[Column] = &[
    ("Origin", "/origin", Text),
    ("Reason", "/reason", Text),
    ("Count", "/count", Number),
    ("First", "/first", TimeMs),
    ("Last", "/last", TimeMs),
];

#[derive(Args)]
pub(in crate::cli) struct Paging {
    /// Show at most this many
    #[arg(long, short = 'n', default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Go on from where an earlier command stopped
    #[arg(long, allow_hyphen_values = true)]
    cursor: Option<String>,
}

impl Paging {
    /// Prints a queue's messages up to the limit.
    pub(super) fn print(&self, session: &Session, route: Route, columns: &[Column]) -> Result<()> {
        self.show(session, excerpted(session, route), |items| session.rows_with(items, columns, MESSAGES_IF_ANY))
    }

    /// Reads items up to the limit, for `print`. A filtered page can be empty, so that may take many requests.
    pub(in crate::cli::admin) fn show(
        &self,
        session: &Session,
        route: Route,
        print: impl FnOnce(Vec<Value>) -> Result<()>,
    ) -> Result<()> {
        let (mut items, mut cursor, bar) = (Vec::new(), self.cursor.clone(), output::progress(SCAN_PROGRESS)?);
        while let wanted @ 1.. = (self.limit as usize).saturating_sub(items.len()) {
            let route = route.clone().with("limit", Some(wanted.min(MAX_PAGE_ITEMS)));
            let page = session.api.page(&route, cursor.as_deref())?;
            bar.inc(page.scanned);
            items.extend(page.items);
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        drop(bar);
        print(items)?;
        if let Some(cursor) = cursor {
            output::note(format_args!("For more, add --cursor {}", safe(&cursor)));
        }
        Ok(())
    }
}

/// Asks for no more of each body than a table shows.
pub(in crate::cli::admin) fn excerpted(session: &Session, route: Route) -> Route {
    route.with("truncate", (!session.json).then_some(EXCERPT_BYTES))
}

/// Each page sums only the stretch that it scanned, so this adds them up.
pub(super) fn deaths(session: &Session, route: &Route) -> Result<()> {
    let (mut groups, mut cursor, bar) = (BTreeMap::new(), None, output::progress(SCAN_PROGRESS)?);
    loop {
        let page = session.api.page(route, cursor.as_deref())?;
        bar.inc(page.scanned);
        for item in page.items {
            let key = ["origin", "reason"].map(|field| item[field].as_str().map(str::to_owned));
            let [count, first, last] = ["count", "first", "last"].map(|field| item[field].as_u64().unwrap_or(0));
            let sum = groups.entry(key).or_insert((0, first, last));
            *sum = (count.saturating_add(sum.0), first.min(sum.1), last.max(sum.2));
        }
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }
    drop(bar);
    let group = |([origin, reason], (count, first, last)): ([_; 2], _)| {
        json!({
            "origin": origin,
            "reason": reason,
            "count": count,
            "first": first,
            "last": last,
        })
    };
    let mut groups: Vec<Value> = groups.into_iter().map(group).collect();
    groups.sort_by_key(|group| Reverse(group["count"].as_u64()));
    session.rows(groups, DEATHS)
}
