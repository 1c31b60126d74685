//! A page of a queue's messages, and a summary of its dead letters.

use std::collections::BTreeMap;

use serde_json::json;

use super::PAGE_BYTES;
use super::filter::{Filter, state_name};
use super::scan::{Found, Scan};
use crate::http::message_json::Style;
use crate::http::writer::{self, JSON, Writer};
use crate::http::{Call, Problem, Reply};

/// Clients can write any `x-death`, so a page of groups needs a bound of its own.
const MAX_GROUPS: usize = 10_000;
const MAX_NAME_BYTES: usize = 512 << 10;

/// A page of messages that is being written.
pub(super) struct MessagePage {
    pub(super) filter: Filter,
    style: Style,
    names_queue: bool,
    room: usize,
    bytes: usize,
}

impl MessagePage {
    /// The query may also hold the parameters in `others`.
    pub(super) fn new(call: &Call, others: &[&str]) -> Result<Self, Problem> {
        Ok(Self {
            filter: Filter::from_query(call, &[&["cursor", "limit", "truncate", "typed"], others].concat())?,
            style: Style::asked(call)?,
            names_queue: call.given("queue").is_none(),
            room: call.page_limit()?,
            bytes: 0,
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.room == 0 || self.bytes >= PAGE_BYTES
    }

    /// Adds the message if it passes the filters.
    pub(super) async fn offer(&mut self, out: &mut Writer, found: &Found) -> Result<(), Problem> {
        if !found.passes(&self.filter) {
            return Ok(());
        }
        let (seen, parked) = (&found.browsed.seen, found.parked());
        let mut own = json!({
            "position": seen.position.0,
            "state": state_name(&found.browsed),
            "enqueued_at": seen.enqueued.0,
            "deadline": seen.deadline.map(|deadline| deadline.0),
            "delivery_count": seen.attempts,
            "redelivered": seen.redelivered,
            "origin": parked.and_then(|parked| parked.origin),
            "reason": parked.map(|parked| parked.reason),
            "replayed": found.browsed.is_replayed(),
        });
        if self.names_queue {
            own["queue"] = json!(found.source.name);
        }
        if let Some(key) = found.source.fairness_key(seen) {
            own["fairness_key"] = self.style.form.text(&key);
        }
        if let Some(offset) = found.source.offset(seen) {
            own["offset"] = offset.into();
        }
        let body_bytes = seen.message.body().len().min(self.style.truncate.unwrap_or(usize::MAX));
        self.bytes += seen.message.encoded_properties().len() + body_bytes;
        self.room -= 1;
        out.begin_item();
        self.style.write(out, own, &seen.message).await
    }
}

pub(in crate::http) async fn messages(call: Call) -> Reply {
    let mut scan = Scan::begin(&call)?;
    let (mut page, only) = (MessagePage::new(&call, &["position"])?, call.parameter::<u64>("position")?);
    scan.apply(&call, &page.filter).await?;
    writer::answer(JSON, async move |mut out| {
        out.open_items();
        if let Some(position) = only {
            if let Some(found) = scan.next().await?.filter(|found| found.browsed.seen.position.0 == position) {
                page.offer(&mut out, &found).await?;
            }
            return end_page(out, None, scan.scanned).await;
        }
        while !page.is_full()
            && !scan.is_spent()
            && let Some(found) = scan.next().await?
        {
            page.offer(&mut out, &found).await?;
        }
        end_page(out, scan.cursor().await?, scan.scanned).await
    })
    .await
}

pub(super) async fn end_page(mut out: Writer, next: Option<String>, scanned: u64) -> Result<(), Problem> {
    out.close_items(&json!({"next": next, "scanned": scanned}));
    out.finish().await
}

pub(in crate::http) async fn deaths(call: Call) -> Reply {
    let mut scan = Scan::begin(&call)?;
    let filter = Filter::from_query(&call, &["cursor"])?;
    scan.apply(&call, &filter).await?;
    let (mut groups, mut name_bytes) = (BTreeMap::new(), 0);
    while groups.len() < MAX_GROUPS
        && name_bytes < MAX_NAME_BYTES
        && !scan.is_spent()
        && let Some(found) = scan.next().await?
    {
        if found.is_meant(&filter) {
            let (parked, time) = (found.parked(), found.browsed.seen.enqueued.0);
            let (origin, reason) = (parked.and_then(|parked| parked.origin), parked.map(|parked| parked.reason));
            let bytes = origin.map_or(0, str::len) + reason.map_or(0, str::len);
            let (count, first, last) =
                groups.entry((origin.map(str::to_owned), reason.map(str::to_owned))).or_insert((0u64, time, time));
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
        out.open_items();
        for group in groups {
            out.item(&show(group).to_string()).await?;
        }
        end_page(out, scan.cursor().await?, scan.scanned).await
    })
    .await
}
