//! `management.path_prefix`: the API and the console below a path, as behind a reverse proxy.

use axum::http::Uri;
use axum::response::{IntoResponse, Redirect, Response};

use super::Problem;

/// Takes the prefix off a request's path, or else returns its answer.
pub(super) fn strip(prefix: &str, uri: &mut Uri) -> Option<Response> {
    let path = uri.path();
    // A container's health check and a scraper come directly, and need not know of the proxy.
    if prefix.is_empty() || (!path.starts_with(&format!("{prefix}/")) && is_for_monitors(path) && path != prefix) {
        return None;
    }
    // The console's addresses are relative, so its page must end in a slash.
    if path == "/" || path == prefix {
        return Some(Redirect::temporary(&format!("{prefix}/")).into_response());
    }
    let rest = uri.path_and_query().and_then(|all| all.as_str().strip_prefix(prefix));
    match rest.filter(|rest| rest.starts_with('/')).and_then(|rest| rest.parse().ok()) {
        Some(rest) => {
            *uri = rest;
            None
        }
        None => Some(Problem::missing().into_response()),
    }
}

fn is_for_monitors(path: &str) -> bool {
    matches!(path.split('/').nth(1), Some("health" | "metrics"))
}
