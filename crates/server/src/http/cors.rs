//! `management.cors.*`: letting the pages of chosen origins use the API.

use axum::http::{HeaderValue, Method, header};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::config::Extras;

pub(super) fn allows(origins: &[String], origin: &HeaderValue) -> bool {
    // Any page can pass for `null`, by way of a sandboxed frame.
    origin != "null"
        && origins
            .iter()
            .any(|own| own == "*" || own.trim_end_matches('/').as_bytes().eq_ignore_ascii_case(origin.as_bytes()))
}

/// Answers preflights, and marks the other answers. Nothing, if no origin is allowed.
pub(super) fn layer(extras: &Extras) -> Option<CorsLayer> {
    let origins = Some(extras.cors_origins.clone()).filter(|origins| !origins.is_empty())?;
    let layer = CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |origin, _| allows(&origins, origin)))
        .allow_methods([Method::GET, Method::HEAD, Method::PUT, Method::POST, Method::DELETE, Method::OPTIONS])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([header::ETAG])
        .allow_credentials(true);
    Some(layer.max_age(extras.cors_max_age))
}
