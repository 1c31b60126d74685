//! Serves the web console, whose files are compiled into the binary.

use axum::Router;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use rust_embed::{Embed, EmbeddedFile};

#[derive(Embed)]
#[folder = "console/public"]
struct Assets;

/// The console shows names and bodies that any client can choose. Trusted types make the browser
/// refuse to parse a string as markup, so even a mistake in the console cannot run one.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const FIXED_HEADERS: [(HeaderName, &str); 6] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::X_FRAME_OPTIONS, "DENY"),
    (header::REFERRER_POLICY, "same-origin"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    // Revalidating each time keeps a browser from mixing the files of two versions after an upgrade.
    (header::CACHE_CONTROL, "no-cache"),
];

/// A route for each file of the console, and its page at `/`. They hold no data, so need no login.
pub fn router() -> Router {
    // The declarations beside the vendored libraries are only for the type checker.
    Assets::iter().filter(|name| !name.ends_with(".d.ts")).fold(Router::new(), |router, name| {
        let path = format!("/{}", if name == "index.html" { "" } else { &name });
        router.route(&path, get(async move |request: HeaderMap| respond(&name, &request)))
    })
}

fn respond(name: &str, request: &HeaderMap) -> Response {
    let Some(file) = Assets::get(name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let tag = entity_tag(&file);
    let unchanged = request.get(header::IF_NONE_MATCH).is_some_and(|known| known == &tag);
    let headers = (FIXED_HEADERS, [(header::ETAG, tag)]);
    if unchanged {
        (StatusCode::NOT_MODIFIED, headers, ()).into_response()
    } else {
        (headers, [(header::CONTENT_TYPE, content_type(name))], file.data).into_response()
    }
}

fn entity_tag(file: &EmbeddedFile) -> String {
    let [a, b, c, d, e, f, g, h, ..] = file.metadata.sha256_hash();
    format!("\"{:016x}\"", u64::from_be_bytes([a, b, c, d, e, f, g, h]))
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_comes_with_a_policy_that_allows_nothing_inline() {
        let response = respond("index.html", &HeaderMap::new());
        assert_eq!(response.headers()[header::CONTENT_TYPE], "text/html; charset=utf-8");
        let policy = response.headers()[header::CONTENT_SECURITY_POLICY].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'; script-src 'self';"));
        assert!(!policy.contains("unsafe"));
    }

    #[test]
    fn only_a_file_that_the_browser_already_has_is_not_sent_again() {
        let tag = respond("index.html", &HeaderMap::new()).headers()[header::ETAG].clone();
        let request = HeaderMap::from_iter([(header::IF_NONE_MATCH, tag)]);
        assert_eq!(respond("index.html", &request).status(), StatusCode::NOT_MODIFIED);
        assert_eq!(respond("icon.svg", &request).status(), StatusCode::OK);
    }
}
