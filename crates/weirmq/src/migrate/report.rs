//! The table of counts on both sides, with which a migration ends.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use serde_json::{Value, json};

use super::Migration;
use super::definitions::Place;
use super::follow::describe_clients;
use super::tracked::{State, Tracked};
use crate::cli::admin::table::{Column, Kind, rows};
use crate::shovel::closed::Closed;
use crate::shovel::queue::Queue;

const COLUMNS: &[Column] = &[
    ("Vhost", "/vhost", Kind::Text),
    ("Queue", "/name", Kind::Text),
    ("Moved", "/moved", Kind::Number),
    ("At source", "/source", Kind::Number),
    ("At target", "/target", Kind::Number),
    ("Note", "/note", Kind::Text),
];

pub(super) const SCHEDULED: &str = "scheduled, and moved as they fall due";

pub(super) struct Report {
    rows: Vec<Value>,
    /// At the source, but for excluded queues.
    pub(super) left: u64,
    /// Of those, what clients hold.
    pub(super) unacknowledged: u64,
    pub(super) clients: Option<String>,
}

/// The ready messages, and those that will be again.
pub(super) fn held_by(queue: &Queue) -> u64 {
    queue.messages_ready + queue.messages_retrying + queue.messages_dlx
}

impl Report {
    pub(super) async fn count(
        migration: &Migration<'_>,
        vhosts: &[String],
        tracked: &BTreeMap<Place, Tracked>,
    ) -> Result<Self> {
        let Migration { from, to, options, progress, .. } = migration;
        let clients = from.clients(options).await?;

        let mut report = Self { rows: Vec::new(), left: 0, unacknowledged: 0, clients: describe_clients(&clients) };
        for vhost in vhosts {
            let first = (vhost.clone(), String::new());
            let known = tracked.range(first..).take_while(|((own, _), _)| own == vhost);
            let known: HashMap<_, _> = known.map(|((_, name), tracked)| (name.as_str(), tracked)).collect();
            let queues = from.list_queues(vhost, |name| !options.excludes(name), progress).await?;
            // By name: how many are left, and why.
            let mut lines: BTreeMap<&str, (u64, String)> = BTreeMap::new();
            for queue in &queues {
                // Without a client, RabbitMQ's count can only be an old one of what this command held.
                let unacknowledged =
                    if clients.is_empty() && !from.is_weirmq() { 0 } else { queue.messages_unacknowledged };
                let own = known.get(queue.name.as_str());
                let count = match own.and_then(|own| own.copy.as_ref()).filter(|_| !queue.paused) {
                    Some(copy) => {
                        let mut link = from.amqp.in_vhost(vhost).connect(progress).await?;
                        let left = match copy.count_left(&mut link).await {
                            Err(error) if Closed::is_missing_queue(&error) => 0,
                            left => left?,
                        };
                        link.close().await.map(|()| left)?
                    }
                    None => (held_by(queue) + unacknowledged).max(own.map_or(0, |own| own.held)),
                };
                let state = State::reason_to_leave(migration, queue, [false, true], None);
                let note = match state.as_ref().or(own.map(|own| &own.state)).unwrap_or(&State::Moving) {
                    State::Empty if count == unacknowledged => "its consumers hold them".to_owned(),
                    State::Empty if queue.messages_dlx > 0 => "they wait to be dead-lettered".to_owned(),
                    state => state.to_string(),
                };
                if state != Some(State::Excluded) {
                    report.left += count;
                    report.unacknowledged += unacknowledged;
                }
                lines.extend((count > 0).then_some((queue.name.as_str(), (count, note))));
            }
            for (name, own) in known.iter().filter(|(_, own)| own.moved() > 0) {
                let note = if own.copy.is_some() { "a stream, of which the source keeps its own" } else { "" };
                lines.entry(name).or_insert((0, note.to_owned()));
            }
            // The verdict is about the source, and does not depend on these.
            let theirs = to.list_queues(vhost, |name| lines.contains_key(name), progress).await.unwrap_or_default();
            let at_target: HashMap<_, _> = theirs
                .iter()
                .map(|it| (it.name.as_str(), held_by(it) + it.messages_unacknowledged * u64::from(it.consumers > 0)))
                .collect();
            report.rows.extend(lines.iter().map(|(name, (count, note))| {
                let (moved, target) = (known.get(name).map_or(0, |own| own.moved()), at_target.get(name));
                json!({"vhost": vhost, "name": name, "moved": moved, "source": count, "target": target, "note": note})
            }));
            for exchange in from.api.holding_exchanges(vhost).await? {
                let (name, count) = (format!("(exchange {})", exchange.name()), exchange.scheduled());
                report.rows.push(json!({"vhost": vhost, "name": name, "moved": 0, "source": count, "note": SCHEDULED}));
                report.left += count;
            }
        }
        Ok(report)
    }

    pub(super) fn table(mut self) -> String {
        let sum = |field: &str| self.rows.iter().filter_map(|row| row[field].as_u64()).sum::<u64>();
        let total = json!({"vhost": "total", "moved": sum("moved"), "source": sum("source"), "target": sum("target")});
        self.rows.push(total);
        rows(&self.rows, COLUMNS)
    }
}
