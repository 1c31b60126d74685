//! Which messages a request means.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use weirmq_core::{Browsed, Parked, Seen, State};
use weirmq_wire::Short;

use super::needle::{BodyNeedle, HeaderNeedle};
use crate::http::{Call, Problem};

const TEXTS: [&str; 8] =
    ["routing_key", "header", "contains", "message_id", "correlation_id", "origin", "reason", "state"];
const TIMES: [&str; 2] = ["since", "until"];
const KEPT: &str = "kept";
const STATES: [&str; 4] = ["ready", "unacknowledged", "retrying", KEPT];

pub(super) fn state_name(found: &Browsed) -> &'static str {
    match found.seen.state {
        _ if found.kept.is_some() => KEPT,
        State::Ready => "ready",
        State::Unacknowledged => "unacknowledged",
        State::Retrying => "retrying",
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    routing_key: Option<String>,
    header: Option<String>,
    contains: Option<String>,
    message_id: Option<String>,
    correlation_id: Option<String>,
    since: Option<u64>,
    until: Option<u64>,
    origin: Option<String>,
    reason: Option<String>,
    state: Option<String>,
}

/// A message has to pass every part that is given.
pub(super) struct Filter {
    given: Given,
    header: Option<HeaderNeedle>,
    contains: Option<BodyNeedle>,
}

impl Filter {
    /// From the query, which may also hold the parameters in `others`.
    pub(super) fn from_query(call: &Call, others: &[&str]) -> Result<Self, Problem> {
        call.allow_parameters(&[&TEXTS[..], &TIMES, others].concat())?;
        let mut fields = BTreeMap::from(TEXTS.map(|name| (name.to_owned(), call.query.get(name).cloned().into())));
        for name in TIMES {
            fields.insert(name.to_owned(), call.parameter::<u64>(name)?.into());
        }
        Self::from_fields(fields)
    }

    pub(super) fn from_fields(fields: BTreeMap<String, Value>) -> Result<Self, Problem> {
        let mut given: Given = serde_path_to_error::deserialize(Value::from_iter(fields)).map_err(Problem::bad)?;
        if let Some(state) = given.state.as_deref().filter(|state| !STATES.contains(state)) {
            return Err(Problem::bad(format!("state must be ready, unacknowledged, retrying or kept, got {state:?}")));
        }
        let header = given.header.take().as_deref().map(HeaderNeedle::new);
        Ok(Self { header, contains: given.contains.take().as_deref().map(BodyNeedle::new), given })
    }

    /// Whether it names the kept dead letters, which only a list includes unasked.
    pub(super) fn asks_for_kept(&self) -> bool {
        self.given.state.as_deref() == Some(KEPT)
    }

    pub(super) fn reads_json(&self) -> bool {
        self.contains.as_ref().is_some_and(BodyNeedle::reads_json)
    }

    pub(super) fn passes(&self, found: &Browsed, parked: Option<Parked<'_>>) -> bool {
        let (Seen { message, enqueued, .. }, given) = (&found.seen, &self.given);
        let is_id = |own: Option<Short<'_>>, wanted: &str| {
            own.is_some_and(|own| own.0 == wanted.as_bytes() || own.0 == wanted.trim().as_bytes())
        };
        given.routing_key.as_ref().is_none_or(|key| key.as_bytes() == message.routing_key())
            && given.since.is_none_or(|since| enqueued.0 >= since)
            && given.until.is_none_or(|until| enqueued.0 < until)
            && given.state.as_ref().is_none_or(|name| name == state_name(found))
            && given.origin.as_deref().is_none_or(|origin| parked.is_some_and(|parked| parked.origin == Some(origin)))
            && given.reason.as_deref().is_none_or(|reason| parked.is_some_and(|parked| parked.reason == reason))
            && given.message_id.as_ref().is_none_or(|id| is_id(message.properties().message_id, id))
            && given.correlation_id.as_ref().is_none_or(|id| is_id(message.properties().correlation_id, id))
            && self.header.as_ref().is_none_or(|header| header.is_in(message.headers()))
            && self.contains.as_ref().is_none_or(|text| text.is_in(message.body()))
    }
}
