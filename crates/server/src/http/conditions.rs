//! Conditional requests: creating without overwriting, and changing only what has been seen.

use axum::http::{HeaderName, HeaderValue, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use serde_json::Value;

use super::{Call, Problem, Reply};

/// A short name for some bytes.
pub(super) fn fingerprint(bytes: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, bytes).as_ref()[..12])
}

/// It follows from the definition alone, so it is the same after a restart.
fn entity_tag(definition: &Value) -> String {
    format!("\"{}\"", fingerprint(definition.to_string().as_bytes()))
}

/// Adds the `ETag` of an object's definition to the answer that shows it.
pub(super) fn tagged(reply: Reply, definition: Option<&Value>) -> Reply {
    let mut response = reply?;
    let tag = definition.and_then(|definition| HeaderValue::try_from(entity_tag(definition)).ok());
    response.headers_mut().extend(tag.map(|tag| (header::ETAG, tag)));
    Ok(response)
}

impl Call {
    /// Answers with one object that is nothing but its definition.
    pub(super) fn show_tagged(&self, definition: Option<Value>) -> Reply {
        tagged(self.show(definition.clone()), definition.as_ref())
    }

    /// Refuses a change whose `If-Match` or `If-None-Match` does not hold for the object's `current` definition.
    /// Call it in the same hold of the lock as the change.
    pub(super) fn check_conditions(&self, current: impl FnOnce() -> Option<Value>) -> Result<(), Problem> {
        let has = |name| self.headers.contains_key(name);
        if !has(header::IF_MATCH) && !has(header::IF_NONE_MATCH) {
            return Ok(());
        }
        match current().as_ref().map(entity_tag) {
            None if has(header::IF_MATCH) => Err(Problem::unmet("gone", "it has been deleted since it was read")),
            Some(tag) if has(header::IF_MATCH) && !self.lists(header::IF_MATCH, &tag) => {
                Err(Problem::unmet("changed", "it has been changed since it was read; read it again"))
            }
            Some(tag) if self.lists(header::IF_NONE_MATCH, &tag) => {
                Err(Problem::unmet("already_exists", "one of that name exists already"))
            }
            _ => Ok(()),
        }
    }

    /// A proxy that compresses an answer makes its tag weak, so that mark is passed over.
    fn lists(&self, name: HeaderName, tag: &str) -> bool {
        let lines = self.headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
        let mut given = lines.flat_map(|line| line.split(',')).map(|given| given.trim().trim_start_matches("W/"));
        given.any(|given| given == "*" || given == tag)
    }
}
