//! `--dry-run`: what a migration would do, found by reading only.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result};
use serde_json::json;
use tokio::time::Instant;

use super::definitions::Definitions;
use super::follow::describe_clients;
use super::report::{SCHEDULED, held_by};
use super::tracked::{State, runs_out_at};
use super::waits::Chains;
use super::{Migration, differences};
use crate::cli::admin::table::{Column, Kind, rows};
use crate::cli::output::{self, safe};

const COLUMNS: &[Column] = &[
    ("Vhost", "/vhost", Kind::Text),
    ("Queue", "/name", Kind::Text),
    ("Messages", "/messages", Kind::Number),
    ("Plan", "/plan", Kind::Text),
];

/// The listeners that WeirMQ has too, or that no application uses.
const KNOWN_LISTENERS: [&str; 4] = ["amqp", "http", "https", "clustering"];

pub(super) async fn run(migration: &Migration<'_>, definitions: &Definitions) -> Result<()> {
    let Migration { from, to, options, progress, .. } = migration;
    let mut plan = definitions.plan(migration, &HashSet::new()).await?;
    let clients = from.clients(options).await?;

    if to.is_weirmq() {
        let chosen = definitions.chosen(migration);
        let left_out = weirmq_server::preview_definitions(chosen.to_string().as_bytes());
        plan.notes.extend(left_out.context("WeirMQ would refuse the source's definitions")?);
        if !from.is_weirmq() {
            plan.notes.extend(differences::notes(&chosen));
        }
        let is_known = |protocol: &&str| KNOWN_LISTENERS.contains(&protocol.split('/').next().unwrap_or_default());
        let offered =
            from.listed("listeners", "protocol").into_iter().filter(|it| !is_known(it) || it.contains("web-"));
        let used = clients.iter().filter_map(|client| client.protocol.as_str()).filter(|it| it.starts_with("AMQP 1"));
        let lacking: BTreeSet<_> = offered.chain(used).collect();
        plan.notes.extend(lacking.iter().map(|it| format!("the source serves {it}, which WeirMQ does not speak")));
    }
    let (mut lines, mut queue_count) = (Vec::new(), 0);
    for vhost in definitions.vhosts(migration) {
        let queues = from.list_queues(&vhost, |name| !options.excludes(name), progress).await?;
        // The target may not have the vhost yet.
        let theirs = to.queues(&vhost).await.unwrap_or_default();
        let consumed: HashSet<_> = theirs.iter().filter(|queue| queue.consumers > 0).map(|queue| &queue.name).collect();
        let mut chains = Chains::new(&definitions.source, &vhost, &queues);
        for queue in &queues {
            let end = runs_out_at(queue, Instant::now(), chains.after(queue));
            let is_consumed = [queue.consumers > 0, consumed.contains(&queue.name)];
            let may_wait = queue.text("dead-letter-exchange").is_some() && !options.moves_waiting(&queue.name);
            let state = State::reason_to_leave(migration, queue, is_consumed, end);
            let result = match &state {
                Some(State::Stuck(reason)) => format!("stays, because {reason}"),
                Some(state) => state.to_string(),
                None if queue.paused => "stays, because it is paused".to_owned(),
                None if queue.is_stream() => "is copied, and stays at the source too".to_owned(),
                None if may_wait && !is_consumed[1] => "moves, unless its messages expire by themselves".to_owned(),
                None => "moves".to_owned(),
            };
            let count = held_by(queue) + queue.messages_unacknowledged;
            if count > 0 || state == Some(State::Excluded) {
                lines.push(json!({"vhost": vhost, "name": queue.name, "messages": count, "plan": result}));
            } else {
                queue_count += 1;
            }
        }
        for exchange in from.api.holding_exchanges(&vhost).await? {
            let name = format!("(exchange {})", exchange.name());
            lines.push(json!({"vhost": vhost, "name": name, "messages": exchange.scheduled(), "plan": SCHEDULED}));
        }
    }
    progress.finish();
    output::line(format_args!("Definitions to send: {}", plan.summary()))?;
    plan.notes.iter().try_for_each(|note| output::line(format_args!("  {}", safe(note))))?;
    output::line(format_args!("\n{}\nEmpty queues, which are not listed: {queue_count}", rows(&lines, COLUMNS)))?;
    describe_clients(&clients).iter().try_for_each(|clients| output::line(safe(clients)))?;
    output::line("Nothing was changed.")
}
