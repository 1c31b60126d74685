//! Writing a definitions file, a slice of the broker's lock at a time.
//!
//! The broker goes on changing meanwhile. So an entry is left out if it names something that the file does not have.

use foldhash::HashSet;
use serde_json::{Value, json};
use weirmq_core::settings::PolicyKind;
use weirmq_core::{Destination, ExchangeId, Hub, QueueId, Vhost, VhostId};

use crate::binding_walk::{BindingWalk, Part};
use crate::engine::Engine;
use crate::forms::{
    Deferred, RABBITMQ_VERSION, VERSION, exchanges, parameters, permissions, policies, queues, users, vhosts,
};

/// So many queues or exchanges are copied at once.
const BATCH: usize = 16;

/// The fields of a file that come before its lists.
pub(crate) fn preamble() -> Value {
    json!({
        "rabbit_version": RABBITMQ_VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "product_name": "WeirMQ",
        "product_version": VERSION,
    })
}

/// Where the lists of a file go.
pub(crate) trait Sink: Send {
    type Error;

    fn begin_list(&mut self, name: &str);
    fn put(&mut self, entry: Value) -> impl Future<Output = Result<(), Self::Error>> + Send;
}

struct Export<'a, S> {
    engine: &'a Engine,
    sink: &'a mut S,
    vhosts: Vec<VhostId>,
    is_of_one_vhost: bool,
    /// The queues and exchanges that whoever imports the file will have.
    ends: HashSet<Destination>,
}

/// Writes the lists of the whole broker, or of one vhost.
pub(crate) async fn export<S: Sink>(engine: &Engine, only: Option<VhostId>, sink: &mut S) -> Result<(), S::Error> {
    let vhosts = only.map_or_else(|| engine.lock().hub().vhosts().map(Vhost::id).collect(), |id| vec![id]);
    let mut export = Export { engine, sink, vhosts, is_of_one_vhost: only.is_some(), ends: HashSet::default() };
    if only.is_none() {
        export.access().await?;
    }
    export.list_by_key("parameters", parameters::keys, parameters::Key::define).await?;
    export.list_by_key("policies", |vhost| policies::keys(vhost, PolicyKind::User), policies::Key::define).await?;
    export.queues().await?;
    let sources = export.exchanges().await?;
    export.bindings(sources).await
}

impl<S: Sink> Export<'_, S> {
    async fn put(&mut self, mut entry: Value) -> Result<(), S::Error> {
        if self.is_of_one_vhost
            && let Some(fields) = entry.as_object_mut()
        {
            fields.shift_remove("vhost");
        }
        self.sink.put(entry).await
    }

    fn in_vhost<T>(&self, id: VhostId, look: impl FnOnce(&Vhost) -> T) -> Option<T> {
        self.engine.lock().hub().vhost(id).ok().map(look)
    }

    /// A list that each vhost has a part of.
    async fn list(
        &mut self,
        name: &str,
        define: impl Fn(&Vhost) -> Deferred,
        is_wanted: impl Fn(&Value) -> bool,
    ) -> Result<(), S::Error> {
        self.sink.begin_list(name);
        for id in self.vhosts.clone() {
            for entry in self.in_vhost(id, &define).into_iter().flatten() {
                if is_wanted(&entry) {
                    self.put(entry).await?;
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// The same for a list whose entries are copied one at a time.
    async fn list_by_key<I: Iterator>(
        &mut self,
        name: &str,
        keys: fn(&Vhost) -> I,
        define: fn(&I::Item, &Hub) -> Option<Value>,
    ) -> Result<(), S::Error> {
        self.sink.begin_list(name);
        for id in self.vhosts.clone() {
            let Some(keys) = self.in_vhost(id, keys) else { continue };
            for key in keys {
                let entry = define(&key, self.engine.lock().hub());
                if let Some(entry) = entry {
                    self.put(entry).await?;
                }
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(())
    }

    async fn access(&mut self) -> Result<(), S::Error> {
        let (users, default_type, globals) = {
            let broker = self.engine.lock();
            let hub = broker.hub();
            (hub.users().clone(), hub.options().default_queue_type, parameters::define_global(hub))
        };
        self.sink.begin_list("users");
        for user in &users {
            self.put(users::define(user)).await?;
        }
        let vhost = |vhost: &Vhost| Box::new([vhosts::define(vhost.spec(), default_type)].into_iter()) as Deferred;
        self.list("vhosts", vhost, |_| true).await?;
        let has_user = |entry: &Value| entry["user"].as_str().is_some_and(|name| users.contains_key(name));
        self.list("permissions", permissions::define, has_user).await?;
        self.list("topic_permissions", permissions::define_topics, has_user).await?;
        self.sink.begin_list("global_parameters");
        for parameter in globals {
            self.put(parameter).await?;
        }
        Ok(())
    }

    async fn queues(&mut self) -> Result<(), S::Error> {
        let copy = |hub: &Hub, id: QueueId| {
            let spec = Some(hub.queue(id)?.spec()).filter(|spec| !spec.exclusive)?;
            Some((id, hub.vhost(spec.vhost).ok()?.spec().name.clone(), spec.clone()))
        };
        self.sink.begin_list("queues");
        for vhost in self.vhosts.clone() {
            let mut ids = self.in_vhost(vhost, Vhost::unordered_queue_ids).unwrap_or_default();
            ids.sort_unstable();
            for ids in ids.chunks(BATCH) {
                for (id, vhost, spec) in self.engine.gather(ids, |broker, id| copy(broker.hub(), id)).await {
                    self.ends.insert(Destination::Queue(id));
                    self.put(queues::define(&vhost, &spec)).await?;
                }
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(())
    }

    /// Returns their bindings, and those of the built-in exchanges.
    async fn exchanges(&mut self) -> Result<BindingWalk, S::Error> {
        let copy = |hub: &Hub, id: ExchangeId| {
            let spec = hub.exchange(id)?.spec();
            Some((id, hub.vhost(spec.vhost).ok()?.spec().name.clone(), spec.clone()))
        };
        let mut sources = Vec::new();
        self.sink.begin_list("exchanges");
        for vhost in self.vhosts.clone() {
            for ids in self.in_vhost(vhost, Vhost::exchange_ids).unwrap_or_default().chunks(BATCH) {
                for (id, vhost, spec) in self.engine.gather(ids, |broker, id| copy(broker.hub(), id)).await {
                    self.ends.insert(Destination::Exchange(id));
                    sources.push(Part::All(id));
                    if !spec.name.is_empty() && !spec.name.starts_with("amq.") {
                        self.put(exchanges::define(&vhost, &spec)).await?;
                    }
                }
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(BindingWalk::new(sources))
    }

    async fn bindings(&mut self, mut walk: BindingWalk) -> Result<(), S::Error> {
        self.sink.begin_list("bindings");
        while let Some(found) = walk.next_few(self.engine).await {
            for (destination, binding) in found {
                if self.ends.contains(&destination) {
                    self.put(binding.define()).await?;
                }
            }
        }
        Ok(())
    }
}
