//! RabbitMQ's JSON forms of users, vhosts, queues and the like, which the API and definitions files share.

pub(crate) mod bindings;
pub(crate) mod dead_letter_routes;
pub(crate) mod exchanges;
pub(crate) mod holds;
pub(crate) mod json;
pub(crate) mod parameters;
pub(crate) mod permissions;
pub(crate) mod policies;
pub(crate) mod queues;
pub(crate) mod users;
pub(crate) mod vhosts;

use std::fmt::{self, Display};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use weirmq_core::Hub;
pub(crate) use weirmq_core::RABBITMQ_VERSION;
use weirmq_wire::ReplyCode;

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// What stands for a form in a list, so that each can be copied in a later hold of the broker's lock.
pub(crate) trait Listed: Clone + Send + Sync + 'static {
    /// `None` if the thing has gone.
    fn define(&self, hub: &Hub) -> Option<Value>;
    fn heap_bytes(&self) -> usize;
}

/// Why a form was not read or applied.
#[derive(Debug)]
pub(crate) enum Error {
    Invalid(String),
    Refused(weirmq_core::Error),
}

impl Error {
    pub(crate) fn invalid(reason: impl Display) -> Self {
        Self::Invalid(reason.to_string())
    }
}

impl From<weirmq_core::Error> for Error {
    fn from(error: weirmq_core::Error) -> Self {
        Self::Refused(error)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(reason) => reason.fmt(f),
            Self::Refused(error) if error.code == ReplyCode::AccessRefused => error.fmt(f),
            Self::Refused(error) => error.text.fmt(f),
        }
    }
}

pub(crate) fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)
}

/// An empty body stands for `{}`. An error names the field at fault.
pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let bytes = Some(without_mark(bytes).trim_ascii()).filter(|bytes| !bytes.is_empty()).unwrap_or(b"{}");
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| match error.inner().is_data() {
        // The parser's own words would repeat the value.
        true if error.path().to_string().contains("password") => {
            Error::invalid(format!("{} must be text", error.path()))
        }
        true => Error::invalid(error),
        false => Error::invalid(format!("not_json: {}", error.inner())),
    })?;
    json.end().map(|()| value).map_err(|error| Error::invalid(format!("not_json: {error}")))
}

pub(crate) fn check_name(subject: &str, name: &str) -> Result<(), Error> {
    match name.len() {
        1..=255 => Ok(()),
        _ => Err(Error::invalid(format!("the name of a {subject} must have 1 to 255 bytes"))),
    }
}

/// A negative limit is none, yet is shown as it was given, or tools that compare would set it again for ever.
/// Its bits make a number that no count reaches.
fn stored_limit(given: i64) -> u64 {
    given.cast_unsigned()
}

/// The limits that are set, by name.
fn show_limits<const N: usize>(limits: [(&str, Option<u64>); N]) -> Map<String, Value> {
    limits.into_iter().filter_map(|(name, limit)| Some((name.to_owned(), limit?.cast_signed().into()))).collect()
}
