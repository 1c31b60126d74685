//! Who is asking: basic authentication, the console's cookie, and keeping other origins' pages out.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::User;

use super::error::ok;
use super::{App, Call, Problem, Reply, RequestSource, Sessions, Tag, body, cors};
use crate::forms::parse;

const COOKIE: &str = "weirmq_session";
/// No other origin can set this header without a preflight, and one that is granted that cannot use the cookie.
const REQUESTED_WITH: HeaderName = HeaderName::from_static("x-requested-with");
const MAX_COOKIES: usize = 128;
const MAX_LOGIN_BYTES: usize = 16 << 10;

fn text(parts: &Parts, name: impl header::AsHeaderName) -> Option<&str> {
    parts.headers.get(name)?.to_str().ok()
}

/// The tokens in the session cookies of this broker and of others on its host.
pub(super) fn tokens(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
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
    source(parts).has_tls || text(parts, "x-forwarded-proto").is_some_and(|scheme| scheme.starts_with("https"))
}

fn source(parts: &Parts) -> RequestSource {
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
fn is_allowed_origin(app: &App, parts: &Parts) -> bool {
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
    source(parts).address.ip().to_canonical().is_loopback()
        && (is_allowed_origin(app, parts) || text(parts, header::ORIGIN).is_none_or(is_local_name))
}

fn unknown() -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, "not_authorized", "Not_Authorized")
}

/// The user, if they may use the API from there.
fn admit(app: &App, parts: &Parts, name: &str, user: User) -> Result<User, Problem> {
    if app.node.config.loopback_users.contains(name) && !is_local(app, parts) {
        let cure = "create another user, or start an empty broker with WEIRMQ_DEFAULT_USER and WEIRMQ_DEFAULT_PASS";
        return Err(Problem::denied(format!("User can only log in via localhost: {cure}")));
    }
    if Tag::Management.is_held_by(&user) { Ok(user) } else { Err(Problem::denied("Not management user")) }
}

async fn verify(app: &App, parts: &Parts, name: &str, password: &[u8]) -> Result<User, Problem> {
    let hash = app.engine.lock().hub().users().get(name).and_then(|user| user.password_hash.clone());
    let is_right = app.node.passwords.verify(hash.as_deref(), password).await;
    // The password may have changed while it was checked.
    let user = app.engine.lock().hub().users().get(name).filter(|user| is_right && user.password_hash == hash).cloned();
    let user = user.ok_or_else(unknown).and_then(|user| admit(app, parts, name, user));
    app.logins.count(user.is_ok());
    user
}

async fn find_user(app: &App, parts: &Parts) -> Result<(String, User), Problem> {
    let is_allowed_origin = is_allowed_origin(app, parts);
    if !is_allowed_origin {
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
    let tokens = tokens(&parts.headers).filter(|_| !is_allowed_origin);
    let (name, user) = app.sessions.find(&app.node, tokens).ok_or_else(unknown)?;
    if !parts.method.is_safe() && !parts.headers.contains_key(REQUESTED_WITH) {
        return Err(Problem::denied("a change with the session cookie needs the header X-Requested-With"));
    }
    admit(app, parts, &name, user).map(|user| (name, user))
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
    let token = app.sessions.open(&app.node, &username, &user).await.ok_or_else(unknown)?;
    let life = Sessions::life(&app.node);
    // Scripts know the plain name. Another broker on this host overwrites it, and leaves the second alone.
    let cookies = [COOKIE, &cookie_for_port(&parts)].map(|name| set_cookie(&app, &parts, (name, &token), life));
    Ok((AppendHeaders(cookies), ok(describe(&username, &user))).into_response())
}

pub(super) async fn log_out(State(app): State<Arc<App>>, parts: Parts) -> Reply {
    check_origin(&parts)?;
    app.sessions.close(&app.node, tokens(&parts.headers)).await;
    let cookies = [COOKIE, &cookie_for_port(&parts)].map(|name| set_cookie(&app, &parts, (name, ""), Duration::ZERO));
    Ok((StatusCode::NO_CONTENT, AppendHeaders(cookies)).into_response())
}

pub(super) async fn whoami(call: Call) -> Reply {
    ok(describe(&call.name, &call.user))
}
