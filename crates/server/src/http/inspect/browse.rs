//! A page of a queue's messages, and a summary of its dead letters.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weirmq_core::Death;

use super::PAGE_BYTES;
use super::filter::{Filter, state_name};
use super::scan::{Found, Scan};
use crate::forms::json::merged;
use crate::http::error::ok;
use crate::http::messages::Style;
use crate::http::{Call, Reply};

/// Clients can write any `x-death`, so a page of groups needs a bound of its own.
const MAX_GROUPS: usize = 10_000;

fn show(found: &Found, style: Style) -> Value {
    let seen = &found.seen;
    let own = json!({
        "position": seen.position.0,
        "state": state_name(seen.state),
        "enqueued_at": seen.enqueued.0,
        "deadline": seen.deadline.map(|deadline| deadline.0),
        "delivery_count": seen.attempts,
        "redelivered": seen.redelivered,
        "origin": found.origin(),
        "reason": Death::of(&seen.message).map(|death| death.reason),
    });
    merged(own, style.show(&seen.message))
}

pub(in crate::http) async fn messages(call: Call) -> Reply {
    let mut scan = Scan::begin(&call)?;
    let (filter, limit, truncate) =
        (Filter::from_query(&call, &["cursor", "limit", "truncate"])?, call.page_limit()?, call.parameter("truncate")?);
    let (mut items, mut bytes) = (Vec::new(), 0);
    while items.len() < limit
        && bytes < PAGE_BYTES
        && !scan.is_spent()
        && let Some(found) = scan.next().await?
    {
        if filter.passes(&found) {
            let message = &found.seen.message;
            bytes += message.encoded_properties().len() + message.body().len().min(truncate.unwrap_or(usize::MAX));
            items.push(found);
        }
    }
    let (next, scanned) = (scan.cursor().await?, scan.scanned);
    let show = move |found| show(&found, Style::plain(truncate));
    call.app
        .in_turn(move || {
            ok(json!({"items": items.into_iter().map(show).collect::<Value>(), "next": next, "scanned": scanned}))
        })
        .await
}

pub(in crate::http) async fn deaths(call: Call) -> Reply {
    let mut scan = Scan::begin(&call)?;
    let filter = Filter::from_query(&call, &["cursor"])?;
    let mut groups = BTreeMap::new();
    while groups.len() < MAX_GROUPS
        && !scan.is_spent()
        && let Some(found) = scan.next().await?
    {
        if filter.passes(&found) {
            let (reason, time) =
                (Death::of(&found.seen.message).map(|death| death.reason.to_owned()), found.seen.enqueued.0);
            let (count, first, last) =
                groups.entry((found.origin().map(str::to_owned), reason)).or_insert((0u64, time, time));
            (*count, *first, *last) = (*count + 1, time.min(*first), time.max(*last));
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (count, ..))| std::cmp::Reverse(*count));
    let show = |((origin, reason), (count, first, last))| {
        json!({
            "origin": origin,
            "reason": reason,
            "count": count,
            "first": first,
            "last": last,
        })
    };
    ok(json!({
        "items": groups.into_iter().map(show).collect::<Value>(),
        "next": scan.cursor().await?,
        "scanned": scan.scanned,
    }))
}
