//! A blocking client for the HTTP API of WeirMQ or RabbitMQ.

use std::fmt::{self, Display};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio_rustls::rustls::pki_types::CertificateDer;
use ureq::http::{Method, Request, Response};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, AsSendBody, Body};
use url::Url;

use super::endpoint::{Endpoint, authorities};
use super::nodes::{Effect, Nodes};
use super::tls::{Identity, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// It outlasts the broker's wait for a backup's checkpoint.
const STALL_TIMEOUT: Duration = Duration::from_secs(65);
const MAX_ANSWER_BYTES: u64 = 1 << 30;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const GET: (Method, Effect) = (Method::GET, Effect::Reads);

/// A path under `/api`, with its query.
#[derive(Clone)]
pub(crate) struct Route {
    segments: Vec<String>,
    query: Vec<(&'static str, String)>,
    /// The header that makes a change conditional.
    condition: Option<(&'static str, String)>,
    /// For how long the answer may stand still.
    stall_timeout: Option<Duration>,
}

impl Route {
    pub(crate) fn new<'a>(segments: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            segments: segments.into_iter().map(str::to_owned).collect(),
            query: Vec::new(),
            condition: None,
            stall_timeout: None,
        }
    }

    /// Adds a segment to the path.
    pub(crate) fn and(&self, segment: &str) -> Self {
        let mut route = self.clone();
        route.segments.push(segment.to_owned());
        route
    }

    /// Puts a segment before the path.
    pub(crate) fn under(&self, segment: &str) -> Self {
        let mut route = self.clone();
        route.segments.insert(0, segment.to_owned());
        route
    }

    /// For a change that must not replace anything.
    pub(crate) fn if_absent(self) -> Self {
        Self { condition: Some(("if-none-match", "*".to_owned())), ..self }
    }

    /// Adds a query parameter, if it has a value.
    pub(crate) fn with(mut self, name: &'static str, value: Option<impl Display>) -> Self {
        self.query.extend(value.map(|value| (name, value.to_string())));
        self
    }
}

impl Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("/api")?;
        self.segments.iter().try_for_each(|segment| write!(f, "/{}", utf8_percent_encode(segment, ESCAPED)))?;
        self.query.iter().enumerate().try_for_each(|(index, (name, value))| {
            write!(f, "{}{name}={}", if index == 0 { '?' } else { '&' }, utf8_percent_encode(value, ESCAPED))
        })
    }
}

/// An answer that is not a success.
#[derive(Debug, thiserror::Error)]
#[error("{reason} ({status} from {request})")]
pub(crate) struct Refusal {
    status: u16,
    reason: String,
    code: Option<String>,
    /// What has become of a scheduled message that was not found.
    outcome: Option<String>,
    request: String,
}

impl Refusal {
    /// Whether `error` is an answer with this status.
    pub(crate) fn has(error: &anyhow::Error, status: u16) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refusal| refusal.status == status)
    }

    /// Whether `error` is an answer with this stable code.
    pub(crate) fn has_code(error: &anyhow::Error, code: &str) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refusal| refusal.code.as_deref() == Some(code))
    }

    /// Why `error` has found no scheduled message, if the broker has said so.
    pub(crate) fn outcome(error: &anyhow::Error) -> Option<&str> {
        error.downcast_ref::<Self>()?.outcome.as_deref()
    }
}

/// The API of one broker or cluster, and a login to it.
pub(crate) struct Api {
    agent: Agent,
    nodes: Nodes,
    user: String,
    authorization: String,
}

impl Api {
    /// Sends nothing yet. `cacert` replaces the system's certificate authorities.
    pub(crate) fn new(endpoint: Endpoint, cacert: Option<&Path>) -> Result<Self> {
        Self::trusting(endpoint, || authorities(cacert), None)
    }

    /// The same, for one side of a move.
    pub(crate) fn with_tls(endpoint: Endpoint, tls: &Tls) -> Result<Self> {
        Self::trusting(endpoint, || tls.roots(), tls.identity.as_deref())
    }

    fn trusting(
        endpoint: Endpoint,
        roots: impl FnOnce() -> Result<Vec<CertificateDer<'static>>>,
        identity: Option<&Identity>,
    ) -> Result<Self> {
        let Endpoint { url, others, user, password } = endpoint;
        let urls = [vec![url], others].concat();
        ensure!(
            urls.iter().all(|url| matches!(url.scheme(), "http" | "https")),
            "the API's URL must start with http:// or https://, as in http://127.0.0.1:15672"
        );
        let roots = if urls.iter().any(|url| url.scheme() == "https") { roots()? } else { Vec::new() };
        let owned = |certificate: &CertificateDer<'_>| Certificate::from_der(certificate).to_owned();
        let shown = |Identity { chain, key_pem }: &Identity| {
            let chain: Vec<_> = chain.iter().map(owned).collect();
            PrivateKey::from_pem(key_pem).map(|key| ClientCert::new_with_certs(&chain, key))
        };
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(weirmq_server::tls::provider())
            .client_cert(identity.map(shown).transpose()?)
            .root_certs(RootCerts::from(roots.iter().map(owned)));
        // The login goes to the named host alone: through no proxy, and after no redirect.
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .user_agent(concat!("weirmq/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build());
        let base = |url: &Url| {
            let prefix = url.path().trim_end_matches('/').trim_end_matches("/api");
            format!("{}{prefix}", url.origin().ascii_serialization())
        };
        Ok(Self {
            agent: config.build().into(),
            nodes: Nodes::new(urls.iter().map(base).collect()),
            authorization: format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))),
            user,
        })
    }

    pub(crate) fn get(&self, route: &Route) -> Result<Value> {
        self.send(GET, route, None, json)
    }

    /// Like [`get`](Self::get), but a missing object is no error.
    pub(crate) fn find(&self, route: &Route) -> Result<Option<Value>> {
        none_if_missing(self.get(route))
    }

    /// An object, and a route on which a change fails if somebody else has changed it since.
    pub(crate) fn find_to_change(&self, route: Route) -> Result<Option<(Value, Route)>> {
        let found = self.send(GET, &route, None, |base, answer| {
            let tag = answer.headers().get("etag").and_then(|tag| Some(tag.to_str().ok()?.to_owned()));
            Ok((json(base, answer)?, Route { condition: tag.map(|tag| ("if-match", tag)), ..route.clone() }))
        });
        none_if_missing(found)
    }

    pub(crate) fn list(&self, route: &Route) -> Result<Vec<Value>> {
        serde_json::from_value(self.get(route)?).with_context(|| format!("{route} did not answer with a list"))
    }

    pub(crate) fn put(&self, route: &Route, body: &Value) -> Result<Value> {
        self.send((Method::PUT, Effect::Changes), route, Some(("application/json", body.to_string().as_bytes())), json)
    }

    pub(crate) fn post(&self, route: &Route, body: &Value) -> Result<Value> {
        self.post_bytes(route, "application/json", body.to_string().as_bytes())
    }

    pub(crate) fn post_bytes(&self, route: &Route, content_type: &str, body: &[u8]) -> Result<Value> {
        self.send((Method::POST, Effect::Changes), route, Some((content_type, body)), json)
    }

    pub(crate) fn delete(&self, route: &Route) -> Result<()> {
        self.send((Method::DELETE, Effect::Changes), route, None, |_, _| Ok(()))
    }

    /// An answer of any length, to be read as it comes.
    pub(crate) fn stream(&self, route: &Route) -> Result<impl Read + use<>> {
        self.send(GET, route, None, |_, answer| Ok(answer.into_body().into_reader()))
    }

    /// The same for a `POST` that changes nothing, and whose answer fails if it stands still.
    pub(crate) fn download(&self, route: &Route, request: &[u8]) -> Result<impl Read + use<>> {
        let route = Route { stall_timeout: Some(STALL_TIMEOUT), ..route.clone() };
        let take = |_: &str, answer: Response<Body>| Ok(answer.into_body().into_reader());
        // The last download may have broken off because its node has frozen.
        self.nodes.forget_choice();
        self.send((Method::POST, Effect::Reads), &route, Some(("application/octet-stream", request)), take)
    }

    /// The page at `cursor`, or the first one.
    pub(crate) fn page(&self, route: &Route, cursor: Option<&str>) -> Result<Page> {
        let mut page = self.get(&route.clone().with("cursor", cursor))?;
        let Some(Value::Array(items)) = page.get_mut("items").map(Value::take) else {
            bail!("{route} did not answer with a page");
        };
        let (next, scanned) = (page["next"].as_str().map(str::to_owned), page["scanned"].as_u64().unwrap_or(0));
        Ok(Page { items, next, scanned, rest: page })
    }

    /// Sends a request until `take` has made something of its answer, if that is safe.
    fn send<T>(
        &self,
        (method, effect): (Method, Effect),
        route: &Route,
        body: Option<(&str, &[u8])>,
        take: impl Fn(&str, Response<Body>) -> Result<T>,
    ) -> Result<T> {
        self.nodes
            .request(&self.agent, effect, |base, timeout| take(base, self.answer(base, timeout, &method, route, body)?))
    }

    fn run(
        &self,
        request: Request<impl AsSendBody>,
        route: &Route,
        timeout: Duration,
    ) -> Result<Response<Body>, ureq::Error> {
        let request = self.agent.configure_request(request).timeout_recv_response(Some(timeout));
        self.agent.run(request.timeout_per_read(route.stall_timeout).build())
    }

    fn answer(
        &self,
        base: &str,
        timeout: Duration,
        method: &Method,
        route: &Route,
        body: Option<(&str, &[u8])>,
    ) -> Result<Response<Body>> {
        // Such a segment would name the parent, and deleting the parent deletes all its children.
        if let Some(name) = route.segments.iter().find(|name| matches!(name.as_str(), "" | "." | "..")) {
            bail!("{name:?} cannot be used as a name over HTTP");
        }
        let request = Request::builder().method(method).uri(format!("{base}{route}"));
        let request = request.header("authorization", &self.authorization);
        let request = route.condition.iter().fold(request, |request, (name, value)| request.header(*name, value));
        let sent = match body {
            Some((content_type, bytes)) => {
                self.run(request.header("content-type", content_type).body(bytes)?, route, timeout)
            }
            None => self.run(request.body(())?, route, timeout),
        };
        let answer = sent.with_context(|| format!("no answer from a broker's HTTP API at {base}"))?;
        let status = answer.status();
        if status.is_success() {
            return Ok(answer);
        }
        let body = json(base, answer).unwrap_or_default();
        let mut reason = body["reason"].as_str().or(status.canonical_reason()).unwrap_or("refused").trim().to_owned();
        if status == 401 {
            reason = format!("user {:?} has a wrong password or lacks the right: {reason}", self.user);
        }
        let [code, outcome] = ["code", "outcome"].map(|field| body[field].as_str().map(str::to_owned));
        Err(Refusal { status: status.as_u16(), reason, code, outcome, request: format!("{method} {route}") }.into())
    }
}

fn none_if_missing<T>(answer: Result<T>) -> Result<Option<T>> {
    answer.map(Some).or_else(|error| if Refusal::has(&error, 404) { Ok(None) } else { Err(error) })
}

fn json(base: &str, answer: Response<Body>) -> Result<Value> {
    let bytes = answer.into_body().into_with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
    match &bytes.with_context(|| format!("the answer from {base} broke off"))?[..] {
        [] => Ok(Value::Null),
        bytes => serde_json::from_slice(bytes)
            .with_context(|| format!("{base} does not answer with JSON; is that the broker's HTTP API?")),
    }
}

/// The most items that a broker puts on a page.
pub(crate) const MAX_PAGE_ITEMS: usize = 1000;

/// A stretch of a long list.
pub(crate) struct Page {
    pub(crate) items: Vec<Value>,
    pub(crate) next: Option<String>,
    pub(crate) scanned: u64,
    /// The answer without its items.
    pub(crate) rest: Value,
}

#[cfg(test)]
mod tests {
    use super::Route;

    #[test]
    fn names_stay_within_their_segment_or_parameter() {
        let route = Route::new(["queues", "/", "a b?#%é"]).with("header", Some("k=v&x")).with("limit", None::<u8>);
        assert_eq!(route.to_string(), "/api/queues/%2F/a%20b%3F%23%25%C3%A9?header=k%3Dv%26x");
    }
}
