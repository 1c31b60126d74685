//! Messages to and from JSON Lines, losing no header type and no binary body.

use serde_json::json;
use weirmq_core::settings::Subject;
use weirmq_core::{Message, Right};

use super::filter::Filter;
use super::scan::Scan;
use crate::forms::json::Form;
use crate::forms::without_mark;
use crate::http::error::ok;
use crate::http::message_json::{Given, Style};
use crate::http::{Call, Problem, Reply, writer};

/// They enter the queue in one hold of the broker's lock.
const MAX_IMPORTED_MESSAGES: usize = 50_000;

pub(in crate::http) async fn export(call: Call) -> Reply {
    let (mut scan, filter) = (Scan::begin(&call)?, Filter::from_query(&call, &[])?);
    scan.apply(&call, &filter).await?;
    writer::answer("application/x-ndjson", async move |mut out| {
        let style = Style::TYPED;
        while let Some(found) = scan.next().await? {
            if found.is_meant(&filter) {
                let seen = &found.browsed.seen;
                let mut own = json!({"enqueued_at": seen.enqueued.0});
                if let Some(offset) = found.source.offset(seen) {
                    own["offset"] = offset.into();
                }
                style.write(&mut out, own, &seen.message).await?;
                out.text("\n");
            }
        }
        out.finish().await
    })
    .await
}

pub(in crate::http) async fn import(call: Call) -> Reply {
    let actor = call.actor()?;
    call.ask(|hub| hub.vhost(actor.vhost)?.authorize(actor, Right::Write, Subject::Exchange, "")).await?;
    let messages = read_lines(&call, |_, message| Ok(message)).await?;
    call.change(|hub| hub.try_import(actor, call.path("queue"), &messages)).await?;
    ok(json!({"imported": messages.len()}))
}

/// The request's messages, each as `finish` makes it from its line.
pub(super) async fn read_lines<T: Send + 'static>(
    call: &Call,
    finish: impl Fn(&[u8], Message) -> Result<T, String> + Send + 'static,
) -> Result<Vec<T>, Problem> {
    call.allow_parameters(&[])?;
    let node = call.app.node.clone();
    let bytes = call.bytes(call.message_body_bytes()).await?;
    let read = move || {
        let lines = without_mark(&bytes)
            .split(|byte| *byte == b'\n')
            .zip(1..)
            .filter(|(line, _)| !line.trim_ascii().is_empty());
        if lines.clone().count() > MAX_IMPORTED_MESSAGES {
            return Err(Problem::bad(format!("one request is over the limit of {MAX_IMPORTED_MESSAGES} messages")));
        }
        let message = |line| finish(line, Given::parse(line, &node.config)?.into_message(Form::Typed, &node.config)?);
        lines
            .map(|(line, number)| message(line).map_err(|reason| Problem::bad(format!("line {number}: {reason}"))))
            .collect()
    };
    call.app.run_blocking(read).await
}
