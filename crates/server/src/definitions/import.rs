//! Reading a definitions file into the steps that import it.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;
use weirmq_core::settings::{PolicyKind, Subject};
use weirmq_core::{BindingRequest, Hub};

use super::check::{Target, check};
use super::progress::Progress;
use super::step::{Body, Step, title};
use super::{Error, foreign};
use crate::forms::{self, bindings, exchanges, permissions, policies, queues, users, vhosts};
use crate::passwords::Passwords;

/// An entry of one of the file's lists.
#[derive(Deserialize)]
struct Entry<T> {
    #[serde(default, alias = "user")]
    name: String,
    vhost: Option<String>,
    #[serde(flatten)]
    body: T,
}

#[derive(Deserialize)]
struct Parameter {
    #[serde(default)]
    component: String,
    value: Value,
}

#[derive(Deserialize)]
struct Binding {
    source: String,
    destination: String,
    destination_type: End,
    #[serde(flatten)]
    body: bindings::Body,
}

impl Binding {
    fn request(&self) -> BindingRequest<'_> {
        BindingRequest {
            source: &self.source,
            subject: if self.destination_type == End::Queue { Subject::Queue } else { Subject::Exchange },
            destination: &self.destination,
            key: &self.body.routing_key,
            arguments: self.body.arguments.as_table(),
        }
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "lowercase")]
enum End {
    Queue,
    Exchange,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    users: Vec<Entry<users::Body>>,
    vhosts: Vec<Entry<vhosts::Body>>,
    permissions: Vec<Entry<permissions::Body>>,
    topic_permissions: Vec<Entry<permissions::TopicBody>>,
    parameters: Vec<Entry<Parameter>>,
    global_parameters: Vec<Entry<Parameter>>,
    policies: Vec<Entry<policies::Body>>,
    queues: Vec<Entry<queues::Body>>,
    exchanges: Vec<Entry<exchanges::Body>>,
    bindings: Vec<Entry<Binding>>,
}

/// A file that has been read, less what is left out of it.
pub(crate) struct Import {
    file: File,
    operator_policies: Vec<Entry<policies::Body>>,
    /// The vhost that everything goes into, for a file of one vhost.
    only: Option<String>,
    warnings: Vec<String>,
}

impl<T> Entry<T> {
    fn title(&self, subject: &str) -> String {
        title(subject, &self.name, self.vhost.as_deref())
    }
}

impl Import {
    /// Blocks, since it hashes any plain passwords.
    pub(crate) fn parse(bytes: &[u8], only: Option<String>) -> Result<Self, Error> {
        if !forms::without_mark(bytes).trim_ascii_start().starts_with(b"{") {
            return Err(Error("not_json: definitions must be one JSON object, saved as UTF-8".to_owned()));
        }
        let file = forms::parse(bytes).map_err(|error| Error(error.to_string()))?;
        let mut import = Self { file, operator_policies: Vec::new(), only, warnings: Vec::new() };
        if import.only.is_some() {
            let File { parameters, policies, queues, exchanges, bindings, .. } = import.file;
            import.file = File { parameters, policies, queues, exchanges, bindings, ..File::default() };
        }
        import.filter_access();
        import.filter_policies()?;
        import.filter_topology();
        Ok(import)
    }

    pub(crate) fn has_users(&self) -> bool {
        !self.file.users.is_empty()
    }

    /// The users who are no administrators afterwards, unless the file brings one who can log in.
    pub(crate) fn demoted_users(&self) -> HashSet<&str> {
        let users = || self.file.users.iter();
        let brings_one = users().any(|user| !user.body.demotes() && user.body.password_hash.is_some());
        users().filter(|user| !brings_one && user.body.demotes()).map(|user| user.name.as_str()).collect()
    }

    fn filter_access(&mut self) {
        for user in &mut self.file.users {
            if let Some(password) = user.body.password.take() {
                user.body.set_hash(&Passwords::hash(&password));
            }
        }
        let is_stream = |kind: &mut String| kind == "stream" || kind == "rabbit_stream_queue";
        for vhost in &mut self.file.vhosts {
            let in_metadata =
                vhost.body.metadata.as_mut().and_then(|metadata| metadata.default_queue_type.take_if(is_stream));
            if vhost.body.default_queue_type.take_if(is_stream).or(in_metadata).is_some() {
                self.warnings.push(format!(
                    "{}: left out the default queue type, since that cannot be stream",
                    vhost.title("vhost")
                ));
            }
        }
        self.file.global_parameters.retain(|parameter| parameter.name != "internal_cluster_id");
    }

    fn filter_policies(&mut self) -> Result<(), Error> {
        for parameter in self.file.parameters.extract_if(.., |parameter| parameter.body.component != "vhost-limits") {
            let title = parameter.title(&parameter.body.component);
            match parameter.body.component.as_str() {
                "operator_policy" => {
                    let body = policies::Body::deserialize(parameter.body.value)
                        .map_err(|error| Error::within(title, error))?;
                    self.operator_policies.push(Entry { name: parameter.name, vhost: parameter.vhost, body });
                }
                _ => self.warnings.push(format!("{title}: left out, since WeirMQ does not have that component")),
            }
        }
        for policies in [&mut self.file.policies, &mut self.operator_policies] {
            policies.retain_mut(|policy| {
                let (stripped, title) =
                    (foreign::strip_policy_keys(&mut policy.body.definition), policy.title("policy"));
                self.warnings.extend(stripped.iter().map(|warning| format!("{title}: {warning}")));
                let is_spent = !stripped.is_empty() && policy.body.definition.as_table().is_empty();
                self.warnings.extend(is_spent.then(|| format!("{title}: left out, since it has no other key")));
                !is_spent
            });
        }
        Ok(())
    }

    fn filter_topology(&mut self) {
        let mut left_out = HashSet::new();
        let mut keeps = |end: End, vhost: &Option<String>, name: &str, title: String, reason: Option<&str>| {
            self.warnings.extend(reason.map(|reason| format!("{title}: left out with its bindings, since {reason}")));
            left_out.extend(reason.map(|_| (end, vhost.clone(), name.to_owned())));
            reason.is_none()
        };
        self.file.queues.retain_mut(|queue| {
            queue.body.durable.get_or_insert(true);
            let arguments = queue.body.arguments.as_table();
            let kind = arguments.get("x-queue-type").and_then(|kind| kind.as_str());
            let reason = queue.name.starts_with("amq.").then_some("its name was generated");
            // RabbitMQ 3.13 exports this for a queue that was declared without a type.
            if kind == Some("undefined") {
                queue.body.arguments = arguments.iter().filter(|(name, _)| *name != b"x-queue-type").collect();
            }
            keeps(End::Queue, &queue.vhost, &queue.name, queue.title("queue"), reason)
        });
        self.file.exchanges.retain_mut(|exchange| {
            exchange.body.durable.get_or_insert(true);
            let reason = foreign::is_plugins_exchange_type(exchange.body.declaration("").kind)
                .then_some("WeirMQ does not have its type");
            keeps(End::Exchange, &exchange.vhost, &exchange.name, exchange.title("exchange"), reason)
                && !exchange.name.is_empty()
                && !exchange.name.starts_with("amq.")
        });
        self.file.bindings.retain(
            |Entry { vhost, body: Binding { source, destination, destination_type, .. }, .. }| {
                let is_internal = matches!(source.as_str(), "amq.rabbitmq.log" | "amq.rabbitmq.event");
                self.warnings.extend(is_internal.then(|| {
                    format!(
                        "binding from '{source}' to '{destination}': left out, since WeirMQ does not have that exchange"
                    )
                }));
                let ends = [
                    (End::Exchange, vhost.clone(), source.clone()),
                    (*destination_type, vhost.clone(), destination.clone()),
                ];
                !is_internal && !source.is_empty() && !ends.iter().any(|end| left_out.contains(end))
            },
        );
    }

    /// Finds any entry that the broker would refuse as it is now, and changes nothing. Blocks.
    pub(crate) fn check(&self, target: &impl Target) -> Result<(), Error> {
        check(target, self.steps())
    }

    /// For a file that has passed its check.
    pub(crate) fn begin(&self) -> Progress<'_> {
        Progress::new(self.steps(), self.warnings.clone())
    }

    /// Checks and applies the file at once, for a broker that serves nobody yet.
    pub(crate) fn apply(&self, hub: &mut Hub) -> Result<(), Error> {
        self.check(hub)?;
        let mut progress = self.begin();
        progress.apply_until(hub, None)?;
        progress.finish();
        Ok(())
    }

    /// Each comes after those that it may refer to.
    fn steps(&self) -> impl Iterator<Item = Step<'_>> + Send {
        let file = &self.file;
        self.each(&file.users, Body::User)
            .chain(self.each(&file.vhosts, Body::Vhost))
            .chain(self.each(&file.global_parameters, |parameter| Body::GlobalParameter(&parameter.value)))
            .chain(self.each(&file.permissions, Body::Permission))
            .chain(self.each(&file.topic_permissions, Body::TopicPermission))
            .chain(self.each(&file.policies, |policy| Body::Policy(PolicyKind::User, policy)))
            .chain(self.each(&self.operator_policies, |policy| Body::Policy(PolicyKind::Operator, policy)))
            .chain(self.each(&file.exchanges, Body::Exchange))
            .chain(self.each(&file.parameters, |parameter| Body::OldQueueLimit(&parameter.value)))
            .chain(self.each(&file.queues, Body::Queue))
            .chain(self.each(&file.bindings, |binding| Body::Binding(binding.request())))
            // Last, since a vhost may hold more queues than a limit that was set after they were declared.
            .chain(self.each(&file.parameters, |parameter| Body::VhostLimits(&parameter.value)))
    }

    fn each<'a, T>(&'a self, entries: &'a [Entry<T>], body: fn(&'a T) -> Body<'a>) -> impl Iterator<Item = Step<'a>> {
        entries.iter().map(move |entry| Step {
            name: &entry.name,
            vhost: self.only.as_deref().or(entry.vhost.as_deref()),
            body: body(&entry.body),
        })
    }
}
