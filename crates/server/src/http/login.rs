//! Who is asking: basic authentication, the console's cookie, and keeping other origins' pages out.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode, Uri, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use weirmq_core::User;

use super::error::ok;
use super::{App, Call, Problem, Reply, Tag, Visitor, body, cors};
use crate::forms::parse;

const COOKIE: &str = "weirmq_session";
/// No other origin can set this header without a preflight, and one that is granted that cannot use the cookie.
const REQUESTED_WITH: HeaderName = HeaderName::from_static("x-requested-with");
const MAX_SESSIONS_PER_USER: usize = 32;
const MAX_COOKIES: usize = 128;
const MAX_LOGIN_BYTES: usize = 16 << 10;

struct Session {
    token: String,
    user: String,
    /// A changed password ends the session.
    password_hash: Option<String>,
    ends: Instant,
}

pub(super) struct Sessions {
    /// Oldest first.
    open: Mutex<VecDeque<Session>>,
    life: Duration,
}

impl Sessions {
    pub(super) fn new(life: Duration) -> Self {
        Self { open: Mutex::default(), life }
    }

    fn open(&self, name: &str, user: &User) -> String {
        let (mut sessions, token) = (self.open.lock(), BASE64_URL_SAFE_NO_PAD.encode(crate::passwords::random::<32>()));
        sessions.retain(|session| Instant::now() < session.ends);
        if sessions.iter().filter(|session| session.user == name).count() >= MAX_SESSIONS_PER_USER {
            sessions.iter().position(|session| session.user == name).map(|oldest| sessions.remove(oldest));
        }
        sessions.push_back(Session {
            token: token.clone(),
            user: name.to_owned(),
            password_hash: user.password_hash.clone(),
            ends: Instant::now() + self.life,
        });
        token
    }

    fn find(&self, token: &str) -> Option<(String, Option<String>)> {
        let sessions = self.open.lock();
        let session = sessions.iter().find(|session| session.token.as_bytes().ct_eq(token.as_bytes()).into())?;
        (Instant::now() < session.ends).then(|| (session.user.clone(), session.password_hash.clone()))
    }

    pub(super) fn close_all_of(&self, user: &str) {
        self.open.lock().retain(|session| session.user != user);
    }
}

fn text(parts: &Parts, name: impl header::AsHeaderName) -> Option<&str> {
    parts.headers.get(name)?.to_str().ok()
}

/// The tokens in the session cookies of this broker and of others on its host.
fn tokens(parts: &Parts) -> impl Iterator<Item = &str> {
    let lines = parts.headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    let cookies = lines.flat_map(|line| line.split(';')).filter_map(|cookie| cookie.trim().split_once('='));
    cookies.filter(|(name, _)| name.starts_with(COOKIE)).map(|(_, token)| token).take(MAX_COOKIES)
}

/// Browsers keep no cookies apart by port, so the name does. The port is the one that the browser sees.
fn cookie_for_port(parts: &Parts) -> String {
    let address = text(parts, header::ORIGIN).filter(|origin| origin.contains("://")).or(text(parts, header::HOST));
    let port = address.and_then(|address| address.parse::<Uri>().ok()?.port_u16());
    format!("{COOKIE}_{}", port.unwrap_or(if is_secure(parts) { 443 } else { 80 }))
}

/// A false claim here can only cost the sender their own session.
fn is_secure(parts: &Parts) -> bool {
    visitor(parts).has_tls || text(parts, "x-forwarded-proto").is_some_and(|scheme| scheme.starts_with("https"))
}

fn visitor(parts: &Parts) -> Visitor {
    *parts.extensions.get().expect("every connection has one")
}

/// Whether a browser has sent this for a page of another origin.
fn is_foreign(parts: &Parts) -> bool {
    match (text(parts, "sec-fetch-site"), text(parts, header::ORIGIN)) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text(parts, header::HOST),
        (None, None) => false,
    }
}

/// Whether that origin is in `management.cors.allow_origins`.
fn is_invited(app: &App, parts: &Parts) -> bool {
    let origin = parts.headers.get(header::ORIGIN);
    is_foreign(parts) && origin.is_some_and(|origin| cors::allows(&app.node.extras.cors_origins, origin))
}

/// Refuses a change for a page of another origin.
fn check_origin(parts: &Parts) -> Result<(), Problem> {
    match is_foreign(parts) && !parts.method.is_safe() {
        true => {
            Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", "a page of another origin cannot change anything"))
        }
        false => Ok(()),
    }
}

/// A foreign page can point its own name at loopback, and then passes for the same origin. It cannot hide that name.
fn is_local(app: &App, parts: &Parts) -> bool {
    let is_local_name = |origin: &str| {
        let host = origin.parse::<Uri>().ok().and_then(|uri| Some(uri.host()?.trim_matches(['[', ']']).to_owned()));
        host.is_some_and(|host| host == "localhost" || host.ends_with(".localhost") || host.parse::<IpAddr>().is_ok())
    };
    visitor(parts).address.ip().to_canonical().is_loopback()
        && (is_invited(app, parts) || text(parts, header::ORIGIN).is_none_or(is_local_name))
}

fn unknown() -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, "not_authorized", "Not_Authorized")
}

/// The user, if the password with this hash is still theirs and they may use the API from there.
fn admit(app: &App, parts: &Parts, name: &str, hash: &Option<String>) -> Result<User, Problem> {
    let user = app
        .engine
        .lock()
        .hub()
        .users()
        .get(name)
        .filter(|user| user.password_hash == *hash)
        .cloned()
        .ok_or_else(unknown)?;
    if app.node.config.loopback_users.contains(name) && !is_local(app, parts) {
        let cure = "create another user, or start an empty broker with WEIRMQ_DEFAULT_USER and WEIRMQ_DEFAULT_PASS";
        return Err(Problem::denied(format!("User can only log in via localhost: {cure}")));
    }
    if Tag::Management.is_held_by(&user) { Ok(user) } else { Err(Problem::denied("Not management user")) }
}

async fn verify(app: &App, parts: &Parts, name: &str, password: &[u8]) -> Result<User, Problem> {
    let hash = app.engine.lock().hub().users().get(name).and_then(|user| user.password_hash.clone());
    let is_right = app.node.passwords.verify(hash.as_deref(), password).await;
    let user = if is_right { admit(app, parts, name, &hash) } else { Err(unknown()) };
    app.logins.count(user.is_ok());
    user
}

async fn find_user(app: &App, parts: &Parts) -> Result<(String, User), Problem> {
    let is_invited = is_invited(app, parts);
    if !is_invited {
        check_origin(parts)?;
    }
    if let Some((scheme, encoded)) = text(parts, header::AUTHORIZATION).and_then(|value| value.split_once(' ')) {
        let decoded = BASE64_STANDARD
            .decode(encoded.trim())
            .ok()
            .filter(|_| scheme.eq_ignore_ascii_case("basic"))
            .ok_or_else(unknown)?;
        let colon = decoded.iter().position(|byte| *byte == b':').ok_or_else(unknown)?;
        let name = String::from_utf8_lossy(&decoded[..colon]).into_owned();
        return verify(app, parts, &name, &decoded[colon + 1..]).await.map(|user| (name, user));
    }
    let (name, hash) =
        tokens(parts).filter(|_| !is_invited).find_map(|token| app.sessions.find(token)).ok_or_else(unknown)?;
    if !parts.method.is_safe() && !parts.headers.contains_key(REQUESTED_WITH) {
        return Err(Problem::denied("a change with the session cookie needs the header X-Requested-With"));
    }
    admit(app, parts, &name, &hash).map(|user| (name, user))
}

/// The user's name and record.
pub(super) async fn identify(app: &App, parts: &Parts) -> Result<(String, User), Response> {
    find_user(app, parts).await.map_err(|problem| {
        let mut response = problem.into_response();
        // The console has its own form, and wants no prompt from the browser.
        if response.status() == StatusCode::UNAUTHORIZED && !parts.headers.contains_key(REQUESTED_WITH) {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"WeirMQ\""));
        }
        response
    })
}

fn describe(name: &str, user: &User) -> Value {
    json!({"name": name, "tags": user.tags, "is_internal_user": true})
}

fn set_cookie(app: &App, parts: &Parts, (name, token): (&str, &str), life: Duration) -> (HeaderName, String) {
    let secure = if is_secure(parts) { "; Secure" } else { "" };
    let path = Some(&*app.node.extras.path_prefix).filter(|prefix| !prefix.is_empty()).unwrap_or("/");
    let seconds = life.as_millis().div_ceil(1000);
    (header::SET_COOKIE, format!("{name}={token}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"))
}

pub(super) async fn log_in(State(app): State<Arc<App>>, request: Request) -> Reply {
    #[derive(Deserialize)]
    struct Credentials {
        username: String,
        password: String,
    }
    let (parts, body) = request.into_parts();
    check_origin(&parts)?;
    let Credentials { username, password } = parse(&body::read(&app, body, MAX_LOGIN_BYTES).await?.0)?;
    let user = verify(&app, &parts, &username, password.as_bytes()).await?;
    let token = app.sessions.open(&username, &user);
    // Scripts know the plain name. Another broker on this host overwrites it, and leaves the second alone.
    let cookies =
        [COOKIE, &cookie_for_port(&parts)].map(|name| set_cookie(&app, &parts, (name, &token), app.sessions.life));
    Ok((AppendHeaders(cookies), ok(describe(&username, &user))).into_response())
}

pub(super) async fn log_out(State(app): State<Arc<App>>, parts: Parts) -> Reply {
    check_origin(&parts)?;
    app.sessions.open.lock().retain(|session| tokens(&parts).all(|token| token != session.token));
    let cookies = [COOKIE, &cookie_for_port(&parts)].map(|name| set_cookie(&app, &parts, (name, ""), Duration::ZERO));
    Ok((StatusCode::NO_CONTENT, AppendHeaders(cookies)).into_response())
}

pub(super) async fn whoami(call: Call) -> Reply {
    ok(describe(&call.name, &call.user))
}
