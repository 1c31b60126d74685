//! Messages to and from JSON Lines, losing no header type and no binary body.

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use serde_json::json;
use weirmq_core::Right;
use weirmq_core::settings::Subject;

use super::filter::Filter;
use super::scan::Scan;
use crate::forms::json::{Form, merged};
use crate::forms::{parse, without_mark};
use crate::http::error::ok;
use crate::http::messages::{Given, Style};
use crate::http::{Call, Problem, Reply};

const CHUNK_BYTES: usize = 64 << 10;
/// They enter the queue in one hold of the broker's lock.
const MAX_IMPORTED_MESSAGES: usize = 50_000;

pub(in crate::http) async fn export(call: Call) -> Reply {
    let state = (Scan::begin(&call)?, Filter::from_query(&call, &[])?);
    let chunks = futures_util::stream::try_unfold(state, async |(mut scan, filter)| {
        let (mut chunk, style) = (String::new(), Style { form: Form::Typed, ..Style::plain(None) });
        while chunk.len() < CHUNK_BYTES
            && let Some(found) = scan.next().await?
        {
            if filter.passes(&found) {
                chunk +=
                    &merged(json!({"enqueued_at": found.seen.enqueued.0}), style.show(&found.seen.message)).to_string();
                chunk.push('\n');
            }
        }
        Ok::<_, Problem>((!chunk.is_empty()).then_some((chunk, (scan, filter))))
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(chunks)).into_response())
}

pub(in crate::http) async fn import(call: Call) -> Reply {
    let (actor, node) = (call.actor()?, call.app.node.clone());
    call.ask(|hub| hub.vhost(actor.vhost)?.authorize(actor, Right::Write, Subject::Exchange, "")).await?;
    let bytes = call.bytes(call.message_body_bytes()).await?;
    let read = move || {
        let lines = without_mark(&bytes)
            .split(|byte| *byte == b'\n')
            .zip(1..)
            .filter(|(line, _)| !line.trim_ascii().is_empty());
        if lines.clone().count() > MAX_IMPORTED_MESSAGES {
            return Err(Problem::bad(format!("one request is over the limit of {MAX_IMPORTED_MESSAGES} messages")));
        }
        let message =
            |line| parse::<Given>(line).map_err(|problem| problem.to_string())?.into_message(Form::Typed, &node.config);
        lines
            .map(|(line, number)| message(line).map_err(|reason| Problem::bad(format!("line {number}: {reason}"))))
            .collect()
    };
    let messages: Vec<_> = call.app.in_turn(read).await?;
    call.change(|hub| hub.import(actor, call.path("queue"), &messages)).await?;
    ok(json!({"imported": messages.len()}))
}
