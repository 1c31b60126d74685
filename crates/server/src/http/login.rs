//! Who is asking: basic authentication, the console's cookie, and keeping other origins' pages out.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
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
const SESSION_LIFE: Duration = Duration::from_secs(8 * 3600);
const MAX_SESSIONS_PER_USER: usize = 32;
const MAX_LOGIN_BYTES: usize = 16 << 10;

struct Session {
    token: String,
    user: String,
    /// A changed password ends the session.
    password_hash: Option<String>,
    began: Instant,
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Sessions(Mutex<VecDeque<Session>>);

impl Sessions {
    fn open(&self, name: &str, user: &User) -> String {
        let (mut sessions, token) = (self.0.lock(), BASE64_URL_SAFE_NO_PAD.encode(crate::passwords::random::<32>()));
        sessions.retain(|session| session.began.elapsed() < SESSION_LIFE);
        if sessions.iter().filter(|session| session.user == name).count() >= MAX_SESSIONS_PER_USER {
            sessions.iter().position(|session| session.user == name).map(|oldest| sessions.remove(oldest));
        }
        sessions.push_back(Session {
            token: token.clone(),
            user: name.to_owned(),
            password_hash: user.password_hash.clone(),
            began: Instant::now(),
        });
        token
    }

    fn find(&self, token: &str) -> Option<(String, Option<String>)> {
        let sessions = self.0.lock();
        let session = sessions.iter().find(|session| session.token.as_bytes().ct_eq(token.as_bytes()).into())?;
        (session.began.elapsed() < SESSION_LIFE).then(|| (session.user.clone(), session.password_hash.clone()))
    }

    pub(super) fn close_all_of(&self, user: &str) {
        self.0.lock().retain(|session| session.user != user);
    }
}

fn text(parts: &Parts, name: impl header::AsHeaderName) -> Option<&str> {
    parts.headers.get(name)?.to_str().ok()
}

fn token(parts: &Parts) -> Option<&str> {
    let cookies = parts.headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
    cookies.flat_map(|line| line.split(';')).find_map(|cookie| cookie.trim().strip_prefix(COOKIE)?.strip_prefix('='))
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
        token(parts).filter(|_| !is_invited).and_then(|token| app.sessions.find(token)).ok_or_else(unknown)?;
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

fn cookie(app: &App, parts: &Parts, token: &str, life: Duration) -> [(HeaderName, String); 1] {
    let secure = if visitor(parts).has_tls { "; Secure" } else { "" };
    let path = Some(&*app.node.extras.path_prefix).filter(|prefix| !prefix.is_empty()).unwrap_or("/");
    [(
        header::SET_COOKIE,
        format!("{COOKIE}={token}; Path={path}; Max-Age={}; HttpOnly; SameSite=Strict{secure}", life.as_secs()),
    )]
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
    Ok((cookie(&app, &parts, &app.sessions.open(&username, &user), SESSION_LIFE), ok(describe(&username, &user)))
        .into_response())
}

pub(super) async fn log_out(State(app): State<Arc<App>>, parts: Parts) -> Reply {
    check_origin(&parts)?;
    app.sessions.0.lock().retain(|session| Some(session.token.as_str()) != token(&parts));
    Ok((StatusCode::NO_CONTENT, cookie(&app, &parts, "", Duration::ZERO)).into_response())
}

pub(super) async fn whoami(call: Call) -> Reply {
    ok(describe(&call.name, &call.user))
}
