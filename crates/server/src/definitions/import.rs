//! Importing a definitions file, which changes nothing unless all of it has passed a check.

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use serde::Deserialize;
use serde_json::Value;
use weirmq_core::settings::{PolicyKind, Subject};
use weirmq_core::{Actor, BindingRequest, Hub, VhostId};

use super::{Error, Progress, foreign};
use crate::forms::{self, bindings, exchanges, parameters, permissions, policies, queues, users, vhosts};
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
        let place = self.vhost.as_ref().map(|vhost| format!(" in vhost '{vhost}'")).unwrap_or_default();
        format!("{subject} '{}'{place}", self.name)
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
        import.sift_access();
        import.sift_policies()?;
        import.sift_topology();
        Ok(import)
    }

    pub(crate) fn has_users(&self) -> bool {
        !self.file.users.is_empty()
    }

    fn sift_access(&mut self) {
        for user in &mut self.file.users {
            if let Some(password) = user.body.password.take() {
                user.body.set_hash(&Passwords::hash(&password));
            } else if user.body.hashing_algorithm.as_deref() == Some("rabbit_password_hashing_md5") {
                user.body.password_hash = None;
                self.warnings.push(format!(
                    "{}: left out the password, since its hash is MD5; set a new one",
                    user.title("user")
                ));
            }
        }
        for vhost in &mut self.file.vhosts {
            let in_metadata = vhost
                .body
                .metadata
                .as_mut()
                .and_then(|metadata| metadata.default_queue_type.take_if(|kind| kind == "stream"));
            if vhost.body.default_queue_type.take_if(|kind| kind == "stream").or(in_metadata).is_some() {
                self.warnings.push(format!(
                    "{}: left out the default queue type, since there are no streams",
                    vhost.title("vhost")
                ));
            }
        }
        self.file.global_parameters.retain(|parameter| parameter.name != "internal_cluster_id");
    }

    fn sift_policies(&mut self) -> Result<(), Error> {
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

    fn sift_topology(&mut self) {
        let mut left_out = HashSet::new();
        let mut keeps = |end: End, vhost: &Option<String>, name: &str, title: String, reason: Option<&str>| {
            self.warnings.extend(reason.map(|reason| format!("{title}: left out with its bindings, since {reason}")));
            left_out.extend(reason.map(|_| (end, vhost.clone(), name.to_owned())));
            reason.is_none()
        };
        self.file.queues.retain_mut(|queue| {
            let arguments = queue.body.arguments.as_table();
            let kind = arguments.get("x-queue-type").and_then(|kind| kind.as_str());
            let reason = (kind == Some("stream"))
                .then_some("there are no streams")
                .or(queue.name.starts_with("amq.").then_some("its name was generated"));
            // RabbitMQ 3.13 exports this for a queue that was declared without a type.
            if kind == Some("undefined") {
                queue.body.arguments = arguments.iter().filter(|(name, _)| *name != b"x-queue-type").collect();
            }
            keeps(End::Queue, &queue.vhost, &queue.name, queue.title("queue"), reason)
        });
        self.file.exchanges.retain(|exchange| {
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

    /// Applies the file to a copy of the broker's definitions, so that a refusal changes nothing.
    pub(crate) fn check(&self, mut copy: Hub) -> Result<(), Error> {
        self.apply_to(&mut copy, &mut Progress::default(), None)
    }

    /// Goes on applying a checked file until the deadline. At its end, returns the warnings.
    pub(crate) fn apply_slice(
        &self,
        hub: &mut Hub,
        progress: &mut Progress,
        deadline: Instant,
    ) -> Result<Option<Vec<String>>, Error> {
        self.apply_to(hub, progress, Some(deadline)).map_err(|error| {
            Error::within("the broker was changed during the import, which is applied only up to", error)
        })?;
        Ok(progress.is_done().then(|| std::mem::take(&mut progress.warnings)))
    }

    /// Checks and applies the file at once, for a broker that serves nobody yet.
    pub(crate) fn apply(&self, hub: &mut Hub) -> Result<(), Error> {
        self.check(hub.copy_definitions()())?;
        let mut progress = Progress::default();
        self.apply_to(hub, &mut progress, None)?;
        self.report(progress.warnings);
        Ok(())
    }

    /// Logs and returns all warnings, given those from applying the file.
    pub(crate) fn report(&self, from_applying: Vec<String>) -> Vec<String> {
        let warnings = [self.warnings.clone(), from_applying].concat();
        for warning in &warnings {
            tracing::warn!(?warning, "importing definitions");
        }
        warnings
    }

    fn vhost_name<'a, T>(&'a self, entry: &'a Entry<T>) -> Result<&'a str, forms::Error> {
        self.only
            .as_deref()
            .or(entry.vhost.as_deref())
            .ok_or_else(|| forms::Error::invalid("it names no vhost; import this file into one"))
    }

    /// Applies each entry of a list within its vhost.
    fn each<T>(
        &self,
        hub: &mut Hub,
        progress: &mut Progress,
        subject: &str,
        entries: &[Entry<T>],
        mut apply: impl FnMut(&mut Hub, (VhostId, &str), &Entry<T>) -> Result<(), forms::Error>,
    ) -> Result<(), Error> {
        progress.each(entries, |entry| {
            let mut within_vhost =
                || apply(hub, (hub.vhost_named(self.vhost_name(entry)?)?.id(), self.vhost_name(entry)?), entry);
            within_vhost().map_err(|cause| Error::within(entry.title(subject), cause))
        })
    }

    fn apply_to(&self, hub: &mut Hub, progress: &mut Progress, deadline: Option<Instant>) -> Result<(), Error> {
        let (file, mut warnings) = (&self.file, Vec::new());
        progress.begin_slice(deadline);
        progress.each(&file.users, |user| {
            user.body.apply(hub, &user.name).map(drop).map_err(|cause| Error::within(user.title("user"), cause))
        })?;
        progress.each(&file.vhosts, |vhost| {
            vhost.body.apply(hub, &vhost.name).map(drop).map_err(|cause| Error::within(vhost.title("vhost"), cause))
        })?;
        progress.each(&file.global_parameters, |parameter| {
            let set = parameters::set_global(hub, &parameter.name, &parameter.body.value);
            set.map(drop).map_err(|cause| Error::within(parameter.title("global parameter"), cause))
        })?;
        self.each(hub, progress, "permission of", &file.permissions, |hub, (_, vhost), entry| {
            entry.body.apply(hub, vhost, &entry.name).map(drop)
        })?;
        self.each(hub, progress, "topic permission of", &file.topic_permissions, |hub, (_, vhost), entry| {
            entry.body.apply(hub, vhost, &entry.name).map(drop)
        })?;
        for (kind, policies) in [(PolicyKind::User, &file.policies), (PolicyKind::Operator, &self.operator_policies)] {
            self.each(hub, progress, "policy", policies, |hub, (vhost, _), entry| {
                entry.body.apply(hub, vhost, kind, &entry.name).map(drop)
            })?;
        }
        // As in RabbitMQ, a queue or an exchange that exists stays as it is.
        let mut unless_known = |is_known: bool, result: Result<(), weirmq_core::Error>| match result {
            Err(error) if is_known => {
                warnings.push(format!("kept as it is: {}", error.text));
                Ok(())
            }
            result => Ok(result?),
        };
        self.each(hub, progress, "exchange", &file.exchanges, |hub, (vhost, _), Entry { name, body, .. }| {
            let is_known = hub.vhost(vhost)?.exchange(name).is_ok();
            unless_known(is_known, hub.declare_exchange(Actor::system(vhost), body.declaration(name)).map(drop))
        })?;
        self.each(hub, progress, "queue", &file.queues, |hub, (vhost, _), Entry { name, body, .. }| {
            forms::check_name("queue", name)?;
            let is_known = hub.vhost(vhost)?.queue(name).is_ok();
            unless_known(is_known, hub.declare_queue(Actor::system(vhost), body.declaration(name)).map(drop))
        })?;
        self.each(
            hub,
            progress,
            "binding",
            &file.bindings,
            |hub, (vhost, _), Entry { body: Binding { source, destination, destination_type, body }, .. }| {
                let subject = if *destination_type == End::Queue { Subject::Queue } else { Subject::Exchange };
                Ok(hub.bind(
                    Actor::system(vhost),
                    BindingRequest {
                        source,
                        subject,
                        destination,
                        key: &body.routing_key,
                        arguments: body.arguments.as_table(),
                    },
                )?)
            },
        )?;
        // Last, since a vhost may hold more queues than a limit that was set after they were declared.
        self.each(hub, progress, "parameter", &file.parameters, |hub, (_, vhost), entry| {
            let limits = BTreeMap::<String, i64>::deserialize(&entry.body.value).map_err(forms::Error::invalid)?;
            limits.iter().try_for_each(|(name, value)| vhosts::set_limit(hub, vhost, name, *value))
        })?;
        progress.warnings.append(&mut warnings);
        Ok(())
    }
}
