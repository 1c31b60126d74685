//! Which messages a request means.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;
use weirmq_core::{Browsed, KeySource, MAX_KEY_BYTES, Parked, Queue, QueueId, Seen, State, TimeSearch, Timestamp};
use weirmq_wire::Short;

use super::needle::{BodyNeedle, HeaderNeedle};
use crate::http::{Call, Problem};

const TEXTS: [&str; 9] =
    ["routing_key", "header", "contains", "message_id", "correlation_id", "origin", "reason", "state", "key"];
const NUMBERS: [&str; 4] = ["since", "until", "from_offset", "to_offset"];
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

/// What it takes to tell the fairness key and the offset of a queue's messages.
pub(super) struct Source {
    pub(super) name: String,
    fair_by: Option<KeySource>,
    is_stream: bool,
}

impl Source {
    pub(super) fn of(queue: &Queue) -> Self {
        Self {
            name: queue.spec().name.clone(),
            fair_by: queue.fairness_source().cloned(),
            is_stream: queue.is_stream(),
        }
    }

    pub(super) fn fairness_key<'a>(&self, seen: &'a Seen) -> Option<Cow<'a, [u8]>> {
        Some(self.fair_by.as_ref()?.fairness_key(&seen.message))
    }

    pub(super) fn offset(&self, seen: &Seen) -> Option<u64> {
        self.is_stream.then(|| seen.position.offset())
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
    key: Option<String>,
    from_offset: Option<u64>,
    to_offset: Option<u64>,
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
        call.allow_parameters(&[&TEXTS[..], &NUMBERS, others].concat())?;
        let mut fields = BTreeMap::from(TEXTS.map(|name| (name.to_owned(), call.query.get(name).cloned().into())));
        for name in NUMBERS {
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

    /// Refuses a part that no message of this queue could pass.
    pub(super) fn check_fit(&self, Source { name, fair_by, is_stream }: &Source) -> Result<(), Problem> {
        if self.given.key.is_some() && fair_by.is_none() {
            Err(Problem::bad(format!("queue '{name}' has no keys; give it x-fairness-key, or filter by routing_key")))
        } else if self.given.from_offset.or(self.given.to_offset).is_some() && !is_stream {
            Err(Problem::bad(format!("queue '{name}' is no stream, so it has no offsets")))
        } else {
            Ok(())
        }
    }

    /// In a stream, the offsets outside which nothing passes. Its times are found by a search.
    pub(super) async fn offsets(
        &self,
        call: &Call,
        id: QueueId,
        source: &Source,
    ) -> Result<Option<Range<u64>>, Problem> {
        if !source.is_stream {
            return Ok(None);
        }
        let Given { since, until, from_offset, to_offset, .. } = self.given;
        let mut offsets = from_offset.unwrap_or(0)..to_offset.map_or(u64::MAX, |last| last.saturating_add(1));
        if let Some(since) = since {
            offsets.start = offsets.start.max(find_offset(call, id, since).await?);
        }
        if let Some(until) = until {
            offsets.end = offsets.end.min(find_offset(call, id, until).await?);
        }
        Ok(Some(offsets))
    }

    pub(super) fn passes(&self, found: &Browsed, parked: Option<Parked<'_>>, source: &Source) -> bool {
        let (Seen { message, enqueued, .. }, given) = (&found.seen, &self.given);
        let is_id = |own: Option<Short<'_>>, wanted: &str| {
            own.is_some_and(|own| own.0 == wanted.as_bytes() || own.0 == wanted.trim().as_bytes())
        };
        let is_key = |wanted: &[u8]| {
            source.fairness_key(&found.seen).is_some_and(|own| *own == wanted[..wanted.len().min(MAX_KEY_BYTES)])
        };
        let offset = source.offset(&found.seen);
        given.routing_key.as_ref().is_none_or(|key| key.as_bytes() == message.routing_key())
            && given.since.is_none_or(|since| enqueued.0 >= since)
            && given.until.is_none_or(|until| enqueued.0 < until)
            && given.from_offset.is_none_or(|first| offset.is_some_and(|offset| offset >= first))
            && given.to_offset.is_none_or(|last| offset.is_some_and(|offset| offset <= last))
            && given.key.as_ref().is_none_or(|key| is_key(key.as_bytes()))
            && given.state.as_ref().is_none_or(|name| name == state_name(found))
            && given.origin.as_deref().is_none_or(|origin| parked.is_some_and(|parked| parked.origin == Some(origin)))
            && given.reason.as_deref().is_none_or(|reason| parked.is_some_and(|parked| parked.reason == reason))
            && given.message_id.as_ref().is_none_or(|id| is_id(message.properties().message_id, id))
            && given.correlation_id.as_ref().is_none_or(|id| is_id(message.properties().correlation_id, id))
            && self.header.as_ref().is_none_or(|header| header.is_in(message.headers()))
            && self.contains.as_ref().is_none_or(|text| text.is_in(message.body()))
    }
}

/// The offset of the first message that arrived at this time or later.
async fn find_offset(call: &Call, stream: QueueId, time: u64) -> Result<u64, Problem> {
    let mut search = TimeSearch::new(Timestamp(time));
    call.ask(|hub| hub.try_find_offset(stream, &mut search)).await
}
