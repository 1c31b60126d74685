//! Which messages a request means.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use weirmq_core::{Death, Seen, State};

use crate::forms::json::Form;
use crate::http::{Call, Problem};

pub(super) const FILTERS: [&str; 8] =
    ["routing_key", "header", "contains", "since", "until", "origin", "reason", "state"];
const STATES: [(&str, State); 3] =
    [("ready", State::Ready), ("unacknowledged", State::Unacknowledged), ("retrying", State::Retrying)];

pub(super) fn state_name(state: State) -> &'static str {
    STATES.iter().find(|(_, known)| *known == state).map_or("", |(name, _)| name)
}

/// A message has to pass every part that is given.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Filter {
    routing_key: Option<String>,
    header: Option<String>,
    contains: Option<String>,
    since: Option<u64>,
    until: Option<u64>,
    origin: Option<String>,
    reason: Option<String>,
    state: Option<String>,
}

impl Filter {
    /// From the query, which may also hold the parameters in `others`.
    pub(super) fn from_query(call: &Call, others: &[&str]) -> Result<Self, Problem> {
        call.allow_parameters(&[&FILTERS, others].concat())?;
        let text = |name| call.query.get(name).cloned();
        let (routing_key, header, contains, origin, reason, state) =
            (text("routing_key"), text("header"), text("contains"), text("origin"), text("reason"), text("state"));
        Self {
            routing_key,
            header,
            contains,
            since: call.parameter("since")?,
            until: call.parameter("until")?,
            origin,
            reason,
            state,
        }
        .checked()
    }

    pub(super) fn from_fields(fields: BTreeMap<String, Value>) -> Result<Self, Problem> {
        serde_path_to_error::deserialize::<_, Self>(Value::from_iter(fields)).map_err(Problem::bad)?.checked()
    }

    fn checked(self) -> Result<Self, Problem> {
        match self.state.as_deref().filter(|given| STATES.iter().all(|(name, _)| name != given)) {
            Some(given) => Err(Problem::bad(format!("state must be ready, unacknowledged or retrying, got {given:?}"))),
            None => Ok(self),
        }
    }

    pub(super) fn passes(&self, seen: &Seen, origin: Option<&str>) -> bool {
        let Seen { message, enqueued, state, .. } = seen;
        let has_header = |wanted: &str| {
            let (name, text) = wanted.split_once('=').map_or((wanted, None), |(name, text)| (name, Some(text)));
            let reads_as = |value: Value, text: &str| {
                value
                    .as_str()
                    .map_or_else(|| text.parse::<Value>().is_ok_and(|parsed| parsed == value), |own| own == text)
            };
            message
                .headers()
                .get(name)
                .is_some_and(|value| text.is_none_or(|text| reads_as(Form::Plain.value(value), text)))
        };
        self.routing_key.as_ref().is_none_or(|key| key.as_bytes() == message.routing_key())
            && self.since.is_none_or(|since| enqueued.0 >= since)
            && self.until.is_none_or(|until| enqueued.0 < until)
            && self.state.as_ref().is_none_or(|name| name == state_name(*state))
            && self.origin.as_deref().is_none_or(|wanted| Some(wanted) == origin)
            && self
                .reason
                .as_deref()
                .is_none_or(|reason| Death::of(message).is_some_and(|death| death.reason == reason))
            && self.header.as_deref().is_none_or(has_header)
            && self.contains.as_ref().is_none_or(|text| memchr::memmem::find(message.body(), text.as_bytes()).is_some())
    }
}
