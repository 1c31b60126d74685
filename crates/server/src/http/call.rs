//! A request of a user who has logged in: its names, its parameters, its body, and what that user may see.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Query, RawPathParams, Request};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use weirmq_core::{
    Actor, Broker, CommandError, ConnectionId, ExchangeId, Hub, QueueId, RequestId, Right, User, Vhost, VhostId,
};
use weirmq_wire::TableBuf;

use super::share::Share;
use super::{App, Problem, body, login};
use crate::forms::json::Form;
use crate::forms::parse;
use crate::walk;

/// For a body that carries no message and no definitions.
pub(super) const SMALL_BODY_BYTES: usize = 1 << 20;
/// How long a command may wait for the disk or for the end of an alarm.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The tags that open the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tag {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
}

impl Tag {
    pub(super) fn is_held_by(self, user: &User) -> bool {
        let enough: &[&str] = match self {
            Self::Management => &["management", "policymaker", "monitoring"],
            Self::Policymaker => &["policymaker"],
            Self::Monitoring => &["monitoring"],
            Self::Administrator => &[],
        };
        user.has_tag("administrator") || enough.iter().any(|tag| user.has_tag(tag))
    }
}

pub(super) struct Call {
    pub(super) app: Arc<App>,
    pub(super) name: String,
    pub(super) user: User,
    pub(super) headers: HeaderMap,
    pub(super) query: BTreeMap<String, String>,
    path: BTreeMap<String, String>,
    /// Unless it is short, it is read only once the handler has checked the user's rights.
    body: Mutex<Body>,
    /// Covers the body and what is made of it.
    body_share: Mutex<Share>,
}

impl FromRequest<Arc<App>> for Call {
    type Rejection = Response;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let (name, user) = login::identify(app, &parts).await?;
        let bad = |reason: String| Problem::bad(reason).into_response();
        let path = RawPathParams::from_request_parts(&mut parts, app).await.map_err(|error| bad(error.body_text()))?;
        let path = path.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let Query(query) = Query::try_from_uri(&parts.uri).map_err(|error| bad(error.body_text()))?;
        Ok(Self {
            app: app.clone(),
            name,
            user,
            headers: parts.headers,
            query,
            path,
            body: Mutex::new(body),
            body_share: Mutex::default(),
        })
    }
}

impl Call {
    pub(super) fn has(&self, tag: Tag) -> bool {
        tag.is_held_by(&self.user)
    }

    pub(super) fn require(&self, tag: Tag) -> Result<(), Problem> {
        let refusal = match tag {
            Tag::Administrator => "Not administrator user",
            Tag::Monitoring => "Not monitor user",
            Tag::Policymaker | Tag::Management => "User not authorised to access object",
        };
        if self.has(tag) { Ok(()) } else { Err(Problem::denied(refusal)) }
    }

    /// A name in the path, if this route has one there.
    pub(super) fn given(&self, name: &str) -> Option<&str> {
        self.path.get(name).map(String::as_str)
    }

    pub(super) fn path(&self, name: &str) -> &str {
        self.given(name).unwrap_or_default()
    }

    /// An exchange's name in the path.
    pub(super) fn exchange_name(&self, name: &str) -> &str {
        Some(self.path(name)).filter(|name| *name != "amq.default").unwrap_or_default()
    }

    /// A name in the path or, since a path cannot hold every name, in the query. That may also hold `others`.
    pub(super) fn name_in_path_or_query(&self, name: &str, others: &[&str]) -> Result<Option<&str>, Problem> {
        let in_path = self.given(name);
        self.allow_parameters(&[others, in_path.is_none().then_some(name).as_slice()].concat())?;
        Ok(in_path.or(self.query.get(name).map(String::as_str)))
    }

    /// A query parameter.
    pub(super) fn parameter<T: FromStr>(&self, name: &str) -> Result<Option<T>, Problem> {
        let parse =
            |text: &String| text.parse().map_err(|_| Problem::bad(format!("the parameter {name} cannot be {text:?}")));
        self.query.get(name).map(parse).transpose()
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.query.get(name).is_some_and(|value| value == "true")
    }

    /// Refuses any other query parameter, since a mistyped filter would otherwise pass everything.
    pub(super) fn allow_parameters(&self, known: &[&str]) -> Result<(), Problem> {
        match self.query.keys().find(|name| !known.contains(&name.as_str())) {
            Some(name) if known.is_empty() => {
                Err(Problem::bad(format!("unknown parameter {name:?}; this route takes none")))
            }
            Some(name) => {
                Err(Problem::bad(format!("unknown parameter {name:?}; this route takes {}", known.join(", "))))
            }
            None => Ok(()),
        }
    }

    /// Refuses any parameter and any field, since the sender would take it to have had an effect.
    pub(super) async fn allow_no_input(&self) -> Result<(), Problem> {
        self.allow_parameters(&[])?;
        self.allow_no_fields().await
    }

    pub(super) async fn allow_no_fields(&self) -> Result<(), Problem> {
        match self.json::<Option<BTreeMap<String, IgnoredAny>>>().await?.unwrap_or_default().into_keys().next() {
            Some(name) => Err(Problem::bad(format!("unknown field {name:?}; this route takes none"))),
            None => Ok(()),
        }
    }

    /// Refuses a path that names a node that there is not.
    pub(super) fn require_known_node(&self) -> Result<(), Problem> {
        let is_known = |name: &str| self.app.roster().members.iter().any(|member| member == name);
        if self.given("node").is_none_or(is_known) { Ok(()) } else { Err(Problem::missing()) }
    }

    pub(super) async fn bytes(&self, limit_bytes: usize) -> Result<Vec<u8>, Problem> {
        let body = std::mem::take(&mut *self.body.lock());
        let (bytes, share) = body::read(&self.app, body, limit_bytes).await?;
        *self.body_share.lock() = share;
        Ok(bytes)
    }

    pub(super) async fn json<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        Ok(parse(&self.bytes(SMALL_BODY_BYTES).await?)?)
    }

    /// How the request writes the values of tables, and wants them written.
    pub(super) fn form(&self) -> Form {
        if self.flag("typed") { Form::Typed } else { Form::Plain }
    }

    /// A body with one field that is a table in that [form](Self::form).
    pub(super) async fn json_with_table<T: DeserializeOwned>(
        &self,
        field: &str,
        table: fn(&mut T) -> &mut TableBuf,
    ) -> Result<T, Problem> {
        let bytes = self.bytes(SMALL_BODY_BYTES).await?;
        let mut body = parse(&bytes)?;
        if self.form() == Form::Typed {
            let typed = Form::Typed.read_table(&parse::<Value>(&bytes)?[field]);
            *table(&mut body) = typed.map_err(|problem| Problem::bad(format!("{field} {problem}")))?;
        }
        Ok(body)
    }

    /// The limit for a body that carries a message, which JSON makes longer.
    pub(super) fn message_body_bytes(&self) -> usize {
        self.app.node.config.max_message_size as usize * 2 + SMALL_BODY_BYTES
    }

    fn may_enter(&self, vhost: &Vhost) -> bool {
        vhost.permissions().of(&self.name).is_some()
    }

    fn vhost_for(&self, enough: Tag) -> Result<VhostId, Problem> {
        let broker = self.app.engine.lock();
        let vhost = broker.hub().vhost_named(self.path("vhost")).map_err(|_| Problem::missing())?;
        match self.has(enough) || self.may_enter(vhost) {
            true => Ok(vhost.id()),
            false => Err(Problem::denied("User not authorised to access virtual host")),
        }
    }

    /// The path's vhost, if the user may look at it.
    pub(super) fn vhost(&self) -> Result<VhostId, Problem> {
        self.vhost_for(Tag::Monitoring)
    }

    /// The path's vhost, if the user may set its policies.
    pub(super) fn governed_vhost(&self) -> Result<VhostId, Problem> {
        self.require(Tag::Policymaker)?;
        self.vhost_for(Tag::Administrator)
    }

    /// The user, in the path's vhost. They own no connection, so others' exclusive queues are closed to them.
    pub(super) fn actor(&self) -> Result<Actor<'_>, Problem> {
        Ok(Actor { vhost: self.vhost()?, user: Some(&self.name), connection: Some(ConnectionId(0)) })
    }

    /// The same, for the commands that also apply to exclusive queues.
    pub(super) fn actor_ignoring_exclusivity(&self) -> Result<Actor<'_>, Problem> {
        Ok(Actor { connection: None, ..self.actor()? })
    }

    /// The path's vhost, or all that the user may see if the path names none, in order of name.
    pub(super) async fn vhosts(&self) -> Result<Vec<VhostId>, Problem> {
        if self.given("vhost").is_some() {
            return Ok(vec![self.vhost()?]);
        }
        let all = walk::vhost_ids(&self.app.engine).await;
        if self.has(Tag::Monitoring) {
            return Ok(all);
        }
        let visible =
            |broker: &mut Broker, id| broker.hub().vhost(id).is_ok_and(|vhost| self.may_enter(vhost)).then_some(id);
        Ok(self.app.engine.gather(&all, visible).await)
    }

    /// The queues of those vhosts, oldest first in each.
    pub(super) async fn queue_ids(&self) -> Result<Vec<QueueId>, Problem> {
        Ok(walk::queues(self.vhosts().await?).collect(&self.app.engine).await)
    }

    /// The path's queue, to be looked at.
    pub(super) fn queue(&self) -> Result<QueueId, Problem> {
        let vhost = self.vhost()?;
        self.app.engine.lock().hub().vhost(vhost)?.queue(self.path("queue")).map_err(|_| Problem::missing())
    }

    /// The path's exchange, to be looked at.
    pub(super) fn exchange(&self) -> Result<ExchangeId, Problem> {
        let vhost = self.vhost()?;
        self.app
            .engine
            .lock()
            .hub()
            .vhost(vhost)?
            .exchange(self.exchange_name("exchange"))
            .map_err(|_| Problem::missing())
    }

    /// The path's exchange, if the user has this right to it.
    pub(super) async fn find_exchange(&self, right: Right) -> Result<ExchangeId, Problem> {
        let actor = self.actor()?;
        self.ask(|hub| hub.find_exchange(actor, right, self.exchange_name("exchange"))).await
    }

    /// Gives the hub a command until it need not wait.
    pub(super) async fn ask<T, E: Into<CommandError>>(
        &self,
        mut command: impl FnMut(&mut Hub) -> Result<T, E>,
    ) -> Result<T, Problem> {
        self.ask_as_request(|hub, _| command(hub).map_err(Into::into)).await
    }

    /// The same, for a command that has things read for it.
    pub(super) async fn ask_as_request<T>(
        &self,
        command: impl FnMut(&mut Hub, RequestId) -> Result<T, CommandError>,
    ) -> Result<T, Problem> {
        let attempt = self.app.engine.attempt(command);
        let Ok(result) = tokio::time::timeout(STALL_TIMEOUT, attempt).await else {
            let cause = self.app.engine.lock().hub().alarm().map_or("waiting for the disk".to_owned(), str::to_owned);
            return Err(Problem::unavailable(format!("the broker is {cause}; try again later")));
        };
        Ok(result?)
    }

    /// [`ask`](Self::ask), and the answer, even a refusal, waits until what it rests on is on disk.
    pub(super) async fn change<T, E: Into<CommandError>>(
        &self,
        mut command: impl FnMut(&mut Hub) -> Result<T, E>,
    ) -> Result<T, Problem> {
        self.change_as_request(|hub, _| command(hub).map_err(Into::into)).await
    }

    /// The same, for a command that has things read for it.
    pub(super) async fn change_as_request<T>(
        &self,
        command: impl FnMut(&mut Hub, RequestId) -> Result<T, CommandError>,
    ) -> Result<T, Problem> {
        let result = self.ask_as_request(command).await;
        self.app.engine.sync().await;
        result
    }

    /// [`change`](Self::change), for a command that cannot fail.
    pub(super) async fn apply<T>(&self, mut command: impl FnMut(&mut Hub) -> T) -> Result<T, Problem> {
        self.change(|hub| Ok::<_, CommandError>(command(hub))).await
    }
}
