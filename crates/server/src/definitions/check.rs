//! Finding the faults of a definitions file without changing the broker, and without copying it.
//!
//! Each entry is applied to a scratch broker, so the rules are the core's own. That broker is given only what the entry
//! refers to, and is replaced after a few entries. So a check costs what the file holds, however large the real one is.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use weirmq_core::settings::Subject;
use weirmq_core::{
    Actor, BindingRequest, Broker, Declaration, ExchangeDeclaration, Hub, Now, Recovering, Totals, User, Vhost,
    VhostDefaults, VhostId, VhostSpec, stored_name,
};

use super::Error;
use super::step::{Body, Step};
use crate::engine::Engine;
use crate::forms::{self, exchanges, vhosts};

const STEPS_PER_SCRATCH: usize = 64;

/// The broker that a file is meant for.
pub(crate) trait Target {
    /// Each call is a hold of the broker's lock, if it has one yet.
    fn look<T>(&self, look: impl FnOnce(&Hub) -> T) -> T;
}

impl Target for Hub {
    fn look<T>(&self, look: impl FnOnce(&Hub) -> T) -> T {
        look(self)
    }
}

impl Target for Engine {
    fn look<T>(&self, look: impl FnOnce(&Hub) -> T) -> T {
        look(self.lock().hub())
    }
}

/// What the entries so far would make. Queues and exchanges are keyed by vhost and name.
#[derive(Default)]
struct Planned<'a> {
    users: HashSet<&'a str>,
    vhosts: HashMap<&'a str, VhostSpec>,
    exchanges: HashMap<(&'a str, Cow<'a, str>), &'a exchanges::Body>,
    queues: HashSet<(&'a str, Cow<'a, str>)>,
    /// With those of the target.
    queue_counts: HashMap<&'a str, u64>,
    /// The vhosts whose limit on queues the file replaces.
    unlimited: HashSet<&'a str>,
}

struct Check<'a, T> {
    target: &'a T,
    scratch: Broker,
    planned: Planned<'a>,
    defaults: &'a VhostDefaults,
    /// What the target would have after the entries so far, and the most that it may have.
    totals: Totals,
    max_totals: Totals,
}

pub(super) fn check<'a>(target: &'a impl Target, steps: impl Iterator<Item = Step<'a>>) -> Result<(), Error> {
    let (options, limits, totals) = target.look(|hub| (hub.options().clone(), hub.limits().clone(), hub.totals()));
    let (defaults, max_totals) = (&*limits.vhost_defaults, limits.max_totals);
    let empty = || Recovering::new(options.clone()).start(Now::default());
    let mut check = Check { target, scratch: empty(), planned: Planned::default(), defaults, totals, max_totals };
    for (step, number) in steps.zip(1_usize..) {
        check.check_step(step).map_err(|cause| step.blame(cause))?;
        if number.is_multiple_of(STEPS_PER_SCRATCH) {
            check.scratch = empty();
        }
    }
    Ok(())
}

fn count_one(count: &mut u64, limit: u64, limit_name: &str) -> Result<(), forms::Error> {
    *count += 1;
    if *count > limit { Err(forms::Error::invalid(format!("{limit_name} ({limit}) is reached"))) } else { Ok(()) }
}

impl<'a, T: Target> Check<'a, T> {
    fn check_step(&mut self, step: Step<'a>) -> Result<(), forms::Error> {
        let name = step.name;
        match step.body {
            Body::User(_) => _ = self.planned.users.insert(name),
            Body::GlobalParameter(_) => {}
            Body::Vhost(body) => return self.try_vhost(name, body),
            Body::OldQueueLimit(limits) => {
                let (_, vhost) = self.enter(step)?;
                self.planned.unlimited.extend(limits.get(vhosts::MAX_QUEUES).map(|_| vhost));
            }
            Body::Permission(_) | Body::TopicPermission(_) => {
                self.enter(step)?;
                if self.planned.users.contains(name) || self.target.look(|hub| hub.users().contains_key(name)) {
                    self.scratch.hub_mut().set_user(name, Some(User::default()));
                }
            }
            Body::Policy(..) | Body::VhostLimits(_) => _ = self.enter(step)?,
            Body::Exchange(body) => {
                let (id, vhost) = self.enter(step)?;
                self.copy_exchange(id, vhost, name)?;
                if self.scratch.hub().vhost(id)?.exchange(&stored_name(name)).is_err() {
                    count_one(&mut self.totals.exchanges, self.max_totals.exchanges, "cluster_exchange_limit")?;
                }
                self.planned.exchanges.entry((vhost, stored_name(name))).or_insert(body);
            }
            Body::Queue(_) => return self.try_queue(step),
            Body::Binding(request) => return self.try_binding(step, request),
        }
        step.apply(self.scratch.hub_mut()).map(drop)
    }

    fn try_vhost(&mut self, name: &'a str, body: &vhosts::Body) -> Result<(), forms::Error> {
        let (known, exchanges_before) = (self.vhost_spec(name), self.scratch.hub().totals().exchanges);
        self.copy_vhost(name);
        let id = body.apply(self.scratch.hub_mut(), name)?;
        let max_queues = match known {
            Some(known) => known.max_queues,
            None => {
                count_one(&mut self.totals.vhosts, self.max_totals.vhosts, "vhost_max")?;
                self.totals.exchanges += self.scratch.hub().totals().exchanges - exchanges_before;
                self.planned.users.extend(self.defaults.users_for(name).map(|user| user.name.as_str()));
                self.defaults.limits_for(name).and_then(|limits| limits.max_queues)
            }
        };
        self.planned.vhosts.insert(name, VhostSpec { max_queues, ..self.scratch.hub().vhost(id)?.spec().clone() });
        Ok(())
    }

    fn try_queue(&mut self, step: Step<'a>) -> Result<(), forms::Error> {
        let (_, vhost) = self.enter(step)?;
        if self.has_queue(vhost, step.name) {
            return forms::check_name("queue", step.name);
        }
        step.apply(self.scratch.hub_mut())?;
        self.planned.queues.insert((vhost, stored_name(step.name)));
        count_one(&mut self.totals.queues, self.max_totals.queues, "cluster_queue_limit")?;
        let limit = self.vhost_spec(vhost).and_then(|spec| spec.max_queues);
        let Some(limit) = limit.filter(|_| !self.planned.unlimited.contains(vhost)) else { return Ok(()) };
        let known = self.in_target(vhost, |known| Some(known.queue_count())).unwrap_or(0);
        count_one(
            self.planned.queue_counts.entry(vhost).or_insert(known),
            limit,
            &format!("queue limit in vhost '{vhost}'"),
        )
    }

    fn try_binding(&mut self, step: Step<'a>, request: BindingRequest<'a>) -> Result<(), forms::Error> {
        let (id, vhost) = self.enter(step)?;
        self.copy_exchange(id, vhost, request.source)?;
        let mut destination = request.destination.to_owned();
        if request.subject == Subject::Exchange {
            self.copy_exchange(id, vhost, request.destination)?;
        } else if self.has_queue(vhost, request.destination) {
            // Any queue can stand in for it. A generated name, which the real one may have, cannot be declared.
            let (stand_in, _) = self.scratch.hub_mut().declare_queue(Actor::system(id), Declaration::default())?;
            destination.clone_from(&stand_in.spec().name);
        }
        Ok(self.scratch.hub_mut().bind(Actor::system(id), BindingRequest { destination: &destination, ..request })?)
    }

    fn in_target<R>(&self, vhost: &str, look: impl FnOnce(&Vhost) -> Option<R>) -> Option<R> {
        self.target.look(|hub| look(hub.vhost_named(vhost).ok()?))
    }

    fn has_queue(&self, vhost: &'a str, name: &'a str) -> bool {
        let key = (vhost, stored_name(name));
        self.planned.queues.contains(&key) || self.in_target(vhost, |known| known.queue(&key.1).ok()).is_some()
    }

    /// The entry's vhost in the scratch broker.
    fn enter(&mut self, step: Step<'a>) -> Result<(VhostId, &'a str), forms::Error> {
        let vhost = step.vhost_name()?;
        self.copy_vhost(vhost);
        Ok((self.scratch.hub().vhost_named(vhost)?.id(), vhost))
    }

    fn vhost_spec(&self, name: &str) -> Option<VhostSpec> {
        self.planned.vhosts.get(name).cloned().or_else(|| self.in_target(name, |known| Some(known.spec().clone())))
    }

    fn copy_vhost(&mut self, name: &str) {
        if self.scratch.hub().vhost_named(name).is_ok() {
            return;
        }
        if let Some(spec) = self.vhost_spec(name) {
            // The scratch broker's queues are not those that the limit counts.
            self.scratch.hub_mut().put_vhost(VhostSpec { max_queues: None, ..spec });
        }
    }

    fn copy_exchange(&mut self, id: VhostId, vhost: &'a str, name: &'a str) -> Result<(), forms::Error> {
        let name = stored_name(name);
        if self.scratch.hub().vhost(id)?.exchange(&name).is_ok() {
            return Ok(());
        }
        let known = self.target.look(|hub| {
            let id = hub.vhost_named(vhost).ok()?.exchange(&name).ok()?;
            Some(hub.exchange(id)?.spec().clone())
        });
        let declaration = match (&known, self.planned.exchanges.get(&(vhost, name.clone()))) {
            (Some(spec), _) => ExchangeDeclaration {
                name: &spec.name,
                kind: &spec.kind,
                durable: spec.durable,
                auto_delete: spec.auto_delete,
                internal: spec.internal,
                arguments: spec.arguments.as_table(),
            },
            (None, Some(body)) => body.declaration(&name),
            (None, None) => return Ok(()),
        };
        Ok(self.scratch.hub_mut().declare_exchange(Actor::system(id), declaration).map(drop)?)
    }
}
