//! A page of a queue's messages, and a summary of its dead letters.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weirmq_core::Death;

use super::PAGE_BYTES;
use super::filter::{Filter, state_name};
use super::scan::{Found, Scan};
use crate::http::messages::Style;
use crate::http::writer::{self, JSON, Writer};
use crate::http::{Call, Problem, Reply};

/// Clients can write any `x-death`, so a page of groups needs a bound of its own.
const MAX_GROUPS: usize = 10_000;
const MAX_NAME_BYTES: usize = 512 << 10;

/// What the queue knows about a message.
fn own_fields(found: &Found) -> Value {
    let seen = &found.seen;
    json!({
        "position": seen.position.0,
        "state": state_name(seen.state),
        "enqueued_at": seen.enqueued.0,
        "deadline": seen.deadline.map(|deadline| deadline.0),
        "delivery_count": seen.attempts,
        "redelivered": seen.redelivered,
        "origin": found.origin(),
        "reason": Death::of(&seen.message).map(|death| death.reason),
    })
}

pub(in crate::http) async fn messages(call: Call) -> Reply {
    let mut scan = Scan::for_answer(&call)?;
    let (filter, limit, truncate) =
        (Filter::from_query(&call, &["cursor", "limit", "truncate"])?, call.page_limit()?, call.parameter("truncate")?);
    writer::answer(JSON, async move |mut out| {
        let (mut count, mut bytes) = (0, 0);
        out.text(r#"{"items":"#);
        out.open_list();
        while count < limit
            && bytes < PAGE_BYTES
            && !scan.is_spent()
            && let Some(found) = scan.next().await?
        {
            if filter.passes(&found.seen, found.origin()) {
                let message = &found.seen.message;
                bytes += message.encoded_properties().len() + message.body().len().min(truncate.unwrap_or(usize::MAX));
                count += 1;
                out.begin_item();
                Style::plain(truncate).write(&mut out, own_fields(&found), message).await?;
            }
        }
        end_page(out, scan).await
    })
    .await
}

async fn end_page(mut out: Writer, mut scan: Scan) -> Result<(), Problem> {
    let next = scan.cursor().await?;
    out.text("],");
    out.last_fields(&json!({"next": next, "scanned": scan.scanned}));
    out.finish().await
}

pub(in crate::http) async fn deaths(call: Call) -> Reply {
    let mut scan = Scan::for_answer(&call)?;
    let filter = Filter::from_query(&call, &["cursor"])?;
    let (mut groups, mut name_bytes) = (BTreeMap::new(), 0);
    while groups.len() < MAX_GROUPS
        && name_bytes < MAX_NAME_BYTES
        && !scan.is_spent()
        && let Some(found) = scan.next().await?
    {
        if filter.passes(&found.seen, found.origin()) {
            let (reason, time) =
                (Death::of(&found.seen.message).map(|death| death.reason.to_owned()), found.seen.enqueued.0);
            let bytes = found.origin().map_or(0, str::len) + reason.as_ref().map_or(0, String::len);
            let (count, first, last) =
                groups.entry((found.origin().map(str::to_owned), reason)).or_insert((0u64, time, time));
            name_bytes += if *count == 0 { bytes } else { 0 };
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
    writer::answer(JSON, async move |mut out| {
        out.text(r#"{"items":"#);
        out.open_list();
        for group in groups {
            out.item(&show(group).to_string()).await?;
        }
        end_page(out, scan).await
    })
    .await
}
