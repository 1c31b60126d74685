//! Copying the definitions that the target lacks. What it has is never changed, so a second run undoes nothing.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::lists::{LISTS, canonical, entries, text, title};
use super::{Migration, rabbitmq};
use crate::cli::api::Route;

/// RabbitMQ takes minutes for some thousand queues, which in one request would show no progress and time out.
const ENTRIES_PER_IMPORT: usize = 1000;
/// These describe a broker, not what runs on it.
const OWN_PARAMETERS: [&str; 4] =
    ["cluster_name", "cluster_tags", "internal_cluster_id", "imported_definition_hash_value"];

/// A vhost's name, and a name in it.
pub(super) type Place = (String, String);

/// What is to be imported.
#[derive(Default)]
pub(super) struct Plan {
    file: Vec<(&'static str, Vec<Value>)>,
    /// What the operator has to know about it.
    pub(super) notes: Vec<String>,
    keys: Vec<(&'static str, String)>,
    /// The queues that have messages to move, and that the target lacks.
    needed: HashSet<Place>,
}

impl Plan {
    /// How many entries of each list it has, in words.
    pub(super) fn summary(&self) -> String {
        let lists = self.file.iter().filter(|(_, added)| !added.is_empty());
        let counts: Vec<_> = lists.map(|(name, added)| format!("{} {}", name.replace('_', " "), added.len())).collect();
        if counts.is_empty() { "none".to_owned() } else { counts.join(", ") }
    }

    /// Its entries as files, to be imported in this order.
    fn parts(&self) -> Vec<Value> {
        let all: Vec<_> =
            self.file.iter().flat_map(|(list, added)| added.iter().map(move |entry| (*list, entry))).collect();
        let file = |part: &[(&str, &Value)]| {
            let lists = part.chunk_by(|one, other| one.0 == other.0);
            lists.map(|list| (list[0].0, list.iter().map(|(_, entry)| (*entry).clone()).collect::<Value>())).collect()
        };
        all.chunks(ENTRIES_PER_IMPORT).map(file).collect()
    }
}

#[derive(Default)]
pub(super) struct Definitions {
    /// The source's, as last read.
    pub(super) source: Value,
    /// The entries that this run has dealt with. If one is deleted at the target, it stays deleted.
    seen: HashSet<(&'static str, String)>,
    said: HashSet<String>,
}

impl Definitions {
    pub(super) async fn read(&mut self, migration: &Migration<'_>) -> Result<()> {
        let read = migration.from.api.get(Route::new(["definitions"])).await;
        self.source = read.context("cannot read the source's definitions")?;
        Ok(())
    }

    /// The vhosts that are to move, in order of name.
    pub(super) fn vhosts(&self, migration: &Migration<'_>) -> Vec<String> {
        let names = entries(&self.source, "vhosts").map(|vhost| text(vhost, "name"));
        let mut names: Vec<_> = names.filter(|name| migration.options.covers(name)).map(str::to_owned).collect();
        names.sort();
        names
    }

    /// The source's definitions without what the options leave out.
    pub(super) fn chosen(&self, migration: &Migration<'_>) -> Value {
        let options = migration.options;
        let has_access = |user: &str| {
            entries(&self.source, "permissions").any(|it| it["user"] == user && options.covers(text(it, "vhost")))
        };
        let is_chosen = |list: &str, entry: &Value| {
            let name = text(entry, "name");
            entry["vhost"].as_str().is_none_or(|vhost| options.covers(vhost))
                && match list {
                    "users" => options.named_vhosts().is_empty() || has_access(name),
                    "vhosts" => options.covers(name),
                    "global_parameters" => !OWN_PARAMETERS.contains(&name),
                    "queues" => !options.excludes(name),
                    "bindings" => entry["destination_type"] != "queue" || !options.excludes(text(entry, "destination")),
                    _ => true,
                }
        };
        let chosen = |list: &str| entries(&self.source, list).filter(|entry| is_chosen(list, entry)).cloned().collect();
        Value::Object(LISTS.iter().map(|list| (list.name.to_owned(), Value::Array(chosen(list.name)))).collect())
    }

    /// `filled` are queues with messages to move, which the target has to have.
    pub(super) async fn plan(&self, migration: &Migration<'_>, filled: &HashSet<Place>) -> Result<Plan> {
        let read = migration.to.api.get(Route::new(["definitions"])).await;
        let target: Value = read.context("cannot read the target's definitions")?;
        let (chosen, mut plan) = (self.chosen(migration), Plan::default());
        let mut needed = filled.clone();
        for queue in entries(&target, "queues") {
            needed.remove(&(text(queue, "vhost").into(), text(queue, "name").into()));
        }
        let is_needed =
            |entry: &Value, field| needed.contains(&(text(entry, "vhost").into(), text(entry, field).into()));
        // Each queue and exchange that the target has, or is getting.
        let mut ends = HashSet::new();
        let end =
            |kind: &str, entry: &Value, field| [kind, text(entry, "vhost"), text(entry, field)].map(str::to_owned);
        for list in &LISTS {
            let existing: HashMap<_, _> = entries(&target, list.name).map(|it| (canonical(it, list.key), it)).collect();
            let mut added = Vec::new();
            for entry in entries(&chosen, list.name) {
                let key = (list.name, canonical(entry, list.key));
                let is_new = !self.seen.contains(&key);
                // Every broker starts with a vhost, which counts as absent until it is used.
                let is_untouched = |theirs: &&&Value| {
                    list.name == "vhosts"
                        && canonical(theirs, list.compared) == canonical(&Value::Null, list.compared)
                        && canonical(theirs, list.compared) != canonical(entry, list.compared)
                        && !entries(&target, "queues").any(|queue| queue["vhost"] == entry["name"])
                };
                if let Some(theirs) = existing.get(&key.1).filter(|theirs| !is_untouched(theirs)) {
                    let differs = |field: &&str| is_new && canonical(entry, &[field]) != canonical(theirs, &[field]);
                    let fields: Vec<_> = list.compared.iter().copied().filter(differs).collect();
                    if !fields.is_empty() {
                        let (title, fields) = (title(list.noun, entry), fields.join(", ").replace("metadata/", ""));
                        plan.notes
                            .push(format!("{title}: the target has its own, which is kept and differs in {fields}"));
                    }
                } else {
                    let is_wanted = match list.name {
                        // Nobody might ever consume from the copy of an auto-delete queue, and so delete it.
                        "queues" => is_needed(entry, "name") || (is_new && entry["auto_delete"] != true),
                        "bindings" => {
                            let has = |kind, field| {
                                ends.contains(&end(kind, entry, field))
                                    || (kind == "exchange" && text(entry, field).starts_with("amq."))
                            };
                            (is_new || is_needed(entry, "destination"))
                                && has("exchange", "source")
                                && has(text(entry, "destination_type"), "destination")
                        }
                        _ => is_new,
                    };
                    added.extend(is_wanted.then(|| entry.clone()));
                }
                plan.keys.push(key);
            }
            if !migration.to.is_weirmq() {
                added.retain_mut(|entry| rabbitmq::adapt(list.name, entry, &migration.to, &mut plan.notes));
            }
            if matches!(list.name, "queues" | "exchanges") {
                ends.extend(existing.into_values().chain(&added).map(|entry| end(list.noun, entry, "name")));
            } else if list.name == "permissions" {
                let granted = self.own_permissions(migration, entries(&target, list.name).chain(&added));
                plan.notes.extend(granted.iter().map(|it| format!("{}: added, for the move", title(list.noun, it))));
                added.extend(granted);
            }
            plan.file.push((list.name, added));
        }
        Ok(Plan { needed, ..plan })
    }

    /// For the vhosts in which the target's user would have none.
    fn own_permissions<'a>(&self, migration: &Migration<'_>, known: impl Iterator<Item = &'a Value>) -> Vec<Value> {
        let user = migration.to.user.as_str();
        let open: HashSet<_> = known.filter(|it| it["user"] == user).map(|it| text(it, "vhost")).collect();
        let closed = self.vhosts(migration).into_iter().filter(|vhost| !open.contains(vhost.as_str()));
        closed
            .map(|vhost| json!({"user": user, "vhost": vhost, "configure": ".*", "write": ".*", "read": ".*"}))
            .collect()
    }

    /// Imports what the target lacks of the definitions that were last read. Returns those of the `filled` queues
    /// that it lacked.
    pub(super) async fn copy(&mut self, migration: &Migration<'_>, filled: &HashSet<Place>) -> Result<HashSet<Place>> {
        let mut plan = self.plan(migration, filled).await?;
        let parts = plan.parts();
        let count = parts.len();
        for (done, file) in parts.into_iter().enumerate() {
            migration.progress.set_status(format!("sending the definitions, part {} of {count}", done + 1));
            let answer = migration.to.api.with(move |api| api.post(&Route::new(["definitions"]), &file)).await;
            let answer = answer.context("the target did not take the definitions")?;
            plan.notes.extend(entries(&answer, "warnings").filter_map(Value::as_str).map(str::to_owned));
        }
        if count > 0 {
            migration.progress.set_status(String::new());
            migration.progress.say(&format!("definitions sent to the target: {}", plan.summary()));
        }
        self.seen.extend(plan.keys);
        for note in plan.notes {
            if self.said.insert(note.clone()) {
                migration.progress.say(&note);
            }
        }
        Ok(plan.needed)
    }
}
