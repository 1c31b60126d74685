//! Writing a definitions file, a slice of the broker's lock at a time.
//!
//! The broker goes on changing meanwhile. So an entry is left out if it names something that the file does not have.

use foldhash::HashSet;
use serde_json::{Value, json};
use weirmq_core::settings::PolicyKind;
use weirmq_core::{Destination, ExchangeId, Hub, QueueId, VhostId};

use crate::binding_walk::{BindingWalk, Part};
use crate::engine::Engine;
use crate::forms::{
    Listed, RABBITMQ_VERSION, VERSION, exchanges, parameters, permissions, policies, queues, users, vhosts,
};
use crate::walk::{self, Walk};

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
    let vhosts = match only {
        Some(id) => vec![id],
        None => walk::vhost_ids(engine).await,
    };
    let mut export = Export { engine, sink, vhosts, is_of_one_vhost: only.is_some(), ends: HashSet::default() };
    if only.is_none() {
        export.access().await?;
    }
    export.list("parameters", parameters::walk(export.vhosts.clone()), |_| true).await?;
    export.list("policies", policies::walk(export.vhosts.clone(), PolicyKind::User), |_| true).await?;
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

    /// A list whose entries are copied one at a time.
    async fn list<P, K: Listed>(
        &mut self,
        name: &str,
        mut walk: Walk<P, K>,
        mut is_wanted: impl FnMut(&K) -> bool,
    ) -> Result<(), S::Error> {
        self.sink.begin_list(name);
        while let Some(keys) = walk.next_page(self.engine).await {
            for key in keys {
                let entry = key.define(self.engine.lock().hub());
                if let Some(entry) = entry.filter(|_| is_wanted(&key)) {
                    self.put(entry).await?;
                }
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(())
    }

    async fn access(&mut self) -> Result<(), S::Error> {
        let mut users = HashSet::default();
        self.list("users", users::walk(), |user| users.insert(user.0.clone())).await?;
        let define = |hub: &Hub, id| Some(vhosts::define(hub.vhost(id).ok()?, hub.options().default_queue_type));
        self.sink.begin_list("vhosts");
        for ids in self.vhosts.clone().chunks(BATCH) {
            for entry in self.engine.gather(ids, |broker, id| define(broker.hub(), id)).await {
                self.put(entry).await?;
            }
            tokio::task::coop::consume_budget().await;
        }
        let has_user = |key: &permissions::Key| users.contains(&*key.user);
        self.list("permissions", permissions::walk(self.vhosts.clone(), None), has_user).await?;
        self.list("topic_permissions", permissions::walk_topics(self.vhosts.clone(), None), has_user).await?;
        self.list("global_parameters", parameters::walk_global(), |_| true).await
    }

    async fn queues(&mut self) -> Result<(), S::Error> {
        let copy = |hub: &Hub, id: QueueId| {
            let spec = Some(hub.queue(id)?.spec()).filter(|spec| !spec.exclusive)?;
            Some((id, hub.vhost(spec.vhost).ok()?.spec().name.clone(), spec.clone()))
        };
        self.sink.begin_list("queues");
        let mut walk = walk::queues(self.vhosts.clone());
        while let Some(ids) = walk.next_page(self.engine).await {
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
        let mut walk = walk::exchanges(self.vhosts.clone());
        while let Some(ids) = walk.next_page(self.engine).await {
            for ids in ids.chunks(BATCH) {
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
