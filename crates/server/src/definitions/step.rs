//! One entry of a definitions file, and what it does to a broker.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use weirmq_core::settings::PolicyKind;
use weirmq_core::{Actor, BindingRequest, Hub, VhostId, stored_name};

use super::Error;
use crate::forms::{self, exchanges, parameters, permissions, policies, queues, users, vhosts};

#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub(super) name: &'a str,
    pub(super) vhost: Option<&'a str>,
    pub(super) body: Body<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Body<'a> {
    User(&'a users::Body),
    Vhost(&'a vhosts::Body),
    GlobalParameter(&'a Value),
    Permission(&'a permissions::Body),
    TopicPermission(&'a permissions::TopicBody),
    Policy(PolicyKind, &'a policies::Body),
    Exchange(&'a exchanges::Body),
    Queue(&'a queues::Body),
    Binding(BindingRequest<'a>),
    /// If these limits bound the vhost's queues, its present bound is lifted until they take effect.
    OldQueueLimit(&'a Value),
    VhostLimits(&'a Value),
}

pub(super) fn title(subject: &str, name: &str, vhost: Option<&str>) -> String {
    let place = vhost.map(|vhost| format!(" in vhost '{vhost}'")).unwrap_or_default();
    format!("{subject} '{name}'{place}")
}

impl<'a> Step<'a> {
    /// Names this entry as the one at fault.
    pub(super) fn blame(self, cause: forms::Error) -> Error {
        let subject = match self.body {
            Body::User(_) => "user",
            Body::Vhost(_) => "vhost",
            Body::GlobalParameter(_) => "global parameter",
            Body::Permission(_) => "permission of",
            Body::TopicPermission(_) => "topic permission of",
            Body::Policy(..) => "policy",
            Body::Exchange(_) => "exchange",
            Body::Queue(_) => "queue",
            Body::Binding(_) => "binding",
            Body::OldQueueLimit(_) | Body::VhostLimits(_) => "parameter",
        };
        Error::within(title(subject, self.name, self.vhost), cause)
    }

    pub(super) fn vhost_name(self) -> Result<&'a str, forms::Error> {
        self.vhost.ok_or_else(|| forms::Error::invalid("it names no vhost; import this file into one"))
    }

    /// Returns a warning, if there is one.
    pub(super) fn apply(self, hub: &mut Hub) -> Result<Option<String>, forms::Error> {
        let name = self.name;
        let place = |hub: &Hub| -> Result<(VhostId, &str), forms::Error> {
            self.vhost_name().and_then(|vhost| Ok((hub.vhost_named(vhost)?.id(), vhost)))
        };
        match self.body {
            Body::User(body) => _ = body.apply(hub, name)?,
            Body::Vhost(body) => _ = body.apply(hub, name)?,
            Body::GlobalParameter(value) => _ = parameters::set_global(hub, name, value)?,
            Body::Permission(body) => _ = body.apply(hub, place(hub)?.1, name)?,
            Body::TopicPermission(body) => _ = body.apply(hub, place(hub)?.1, name)?,
            Body::Policy(kind, body) => _ = body.apply(hub, place(hub)?.0, kind, name)?,
            Body::Exchange(body) => {
                let (vhost, _) = place(hub)?;
                let is_known = hub.vhost(vhost)?.exchange(&stored_name(name)).is_ok();
                return keep_if_known(is_known, hub.declare_exchange(Actor::system(vhost), body.declaration(name)));
            }
            Body::Queue(body) => {
                let (vhost, _) = place(hub)?;
                forms::check_name("queue", name)?;
                let is_known = hub.vhost(vhost)?.queue(&stored_name(name)).is_ok();
                return keep_if_known(is_known, hub.declare_queue(Actor::system(vhost), body.declaration(name)));
            }
            Body::Binding(request) => hub.bind(Actor::system(place(hub)?.0), request)?,
            Body::OldQueueLimit(value) => {
                let (id, vhost) = place(hub)?;
                if value.get(vhosts::MAX_QUEUES).is_some() && hub.vhost(id)?.spec().max_queues.is_some() {
                    vhosts::remove_limit(hub, vhost, vhosts::MAX_QUEUES)?;
                }
            }
            Body::VhostLimits(value) => {
                let (_, vhost) = place(hub)?;
                // RabbitMQ writes an empty object as a list.
                if value.as_array().is_some_and(Vec::is_empty) {
                    return Ok(None);
                }
                for (limit, value) in BTreeMap::<String, i64>::deserialize(value).map_err(forms::Error::invalid)? {
                    vhosts::set_limit(hub, vhost, &limit, value)?;
                }
            }
        }
        Ok(None)
    }
}

/// As in RabbitMQ, a queue or an exchange that exists stays as it is.
fn keep_if_known<T>(is_known: bool, declared: Result<T, weirmq_core::Error>) -> Result<Option<String>, forms::Error> {
    match declared {
        Ok(_) => Ok(None),
        Err(error) if is_known => Ok(Some(format!("kept as it is: {}", error.text))),
        Err(error) => Err(error.into()),
    }
}
