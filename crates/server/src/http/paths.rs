//! The paths that the operator chooses: `management.path_prefix`, as behind a reverse proxy, and `prometheus.path`.

use axum::http::Uri;
use axum::response::{IntoResponse, Redirect, Response};

use super::Problem;
use crate::config::Extras;

/// Those of one listener.
pub(super) struct Paths {
    prefix: String,
    /// Stands for `/metrics`, which works too.
    metrics: Option<String>,
}

impl Paths {
    pub(super) fn of_api(extras: &Extras) -> Self {
        let prefix = extras.path_prefix.clone();
        let hides_nothing = |path: &String| {
            let rest = path.strip_prefix(&prefix).unwrap_or(path);
            !path.is_empty() && !matches!(rest.split('/').nth(1), None | Some("api" | "health"))
        };
        Self { metrics: extras.metrics_path.clone().filter(hides_nothing), prefix }
    }

    pub(super) fn of_metrics(extras: &Extras) -> Self {
        Self { prefix: String::new(), metrics: extras.metrics_path.clone() }
    }

    /// Turns a request's path into the one that the routes know, or else returns its answer.
    pub(super) fn resolve(&self, uri: &mut Uri) -> Option<Response> {
        let rest = self.metrics.as_ref().and_then(|metrics| uri.path().strip_prefix(metrics));
        if let Some(rest @ ("" | "/per-object" | "/detailed")) = rest.map(|rest| rest.trim_end_matches('/'))
            && let Ok(usual) = format!("/metrics{rest}?{}", uri.query().unwrap_or_default()).parse()
        {
            *uri = usual;
            return None;
        }
        strip(&self.prefix, uri)
    }
}

fn strip(prefix: &str, uri: &mut Uri) -> Option<Response> {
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
