//! Scheduled messages to and from JSON Lines, with their ids and due times.

use serde::Deserialize;
use serde_json::json;
use weirmq_core::{Right, SCHEDULE_ID, TimerKey, Timestamp};

use super::scheduled::{READ_BYTES, stretch};
use super::transfer::read_lines;
use crate::forms::parse;
use crate::http::error::ok;
use crate::http::message_json::Style;
use crate::http::{Call, Reply, writer};

pub(in crate::http) async fn export(call: Call) -> Reply {
    let id = call.find_exchange(Right::Read).await?;
    call.allow_parameters(&[])?;
    writer::answer("application/x-ndjson", async move |mut out| {
        let (actor, style) = (call.actor()?, Style::TYPED);
        let mut next = Some(TimerKey { due: Timestamp(0), sequence: 0, note: 0 });
        while let Some(from) = next {
            let (stretch, _share) = stretch(&call, id, from, READ_BYTES).await?;
            next = stretch.next;
            for (timer, message) in &stretch.pending {
                // A listing passes over such a message, but an export that did would look complete.
                call.app.engine.lock().hub().authorize_key(actor, Right::Read, id, message.routing_key())?;
                let name = message.headers().get(SCHEDULE_ID).and_then(|id| id.as_str());
                // It is yet to be routed, so it still needs all of its keys.
                style.write(&mut out, json!({"id": name, "due": timer.due.0}), &message.reveal_bcc()).await?;
                out.text("\n");
            }
        }
        out.finish().await
    })
    .await
}

pub(in crate::http) async fn import(call: Call) -> Reply {
    #[derive(Deserialize)]
    struct When {
        due: u64,
    }
    let (actor, exchange) = (call.actor()?, call.exchange_name("exchange"));
    call.find_exchange(Right::Write).await?;
    let due = |line: &[u8]| parse(line).map(|When { due }| Timestamp(due)).map_err(|error| error.to_string());
    let lines = read_lines(&call, move |line, message| Ok((due(line)?, message))).await?;
    let imported =
        call.change_as_request(|hub, request| hub.try_import_scheduled(request, actor, exchange, &lines)).await?;
    ok(json!({"imported": imported, "already_pending": lines.len() - imported}))
}
