//! Answers that are written as fast as the client reads them, and so are never held whole.

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{Problem, Reply};

pub(super) const JSON: &str = "application/json";
const CHUNK_BYTES: usize = 32 << 10;

/// What the chunks of an answer of about this size take while they are on their way.
pub(super) fn buffer_bytes(answer_bytes: usize) -> usize {
    answer_bytes.min(6 * CHUNK_BYTES)
}

struct Chunk {
    bytes: Vec<u8>,
    is_last: bool,
}

pub(super) struct Writer {
    buffer: Vec<u8>,
    chunks: mpsc::Sender<Result<Chunk, Problem>>,
    /// Whether the open list has an item.
    needs_comma: bool,
}

fn broken_off() -> Problem {
    Problem::unavailable("the answer was broken off")
}

/// Runs `write` until it has [finished](Writer::finish) or the client has gone. An answer of one chunk goes out with
/// its length. A failure after the first chunk can only cut the connection.
pub(super) async fn answer<F>(content_type: &'static str, write: impl FnOnce(Writer) -> F) -> Reply
where
    F: Future<Output = Result<(), Problem>> + Send + 'static,
{
    let (chunks, mut receiver) = mpsc::channel(1);
    let writing = write(Writer { buffer: Vec::new(), chunks: chunks.clone(), needs_comma: false });
    tokio::spawn(async move {
        tokio::select! {
            () = chunks.closed() => {}
            result = writing => if let Err(problem) = result {
                let _ = chunks.send(Err(problem)).await;
            }
        }
    });
    let first = receiver.recv().await.ok_or_else(broken_off)??;
    let body = if first.is_last {
        Body::from(first.bytes)
    } else {
        let rest = stream::try_unfold(Some(receiver), async |receiver| {
            let Some(mut receiver) = receiver else { return Ok::<_, Problem>(None) };
            let Chunk { bytes, is_last } = receiver.recv().await.ok_or_else(broken_off)??;
            Ok(Some((bytes, (!is_last).then_some(receiver))))
        });
        Body::from_stream(stream::iter([Ok(first.bytes)]).chain(rest))
    };
    Ok(([(header::CONTENT_TYPE, content_type)], body).into_response())
}

impl Writer {
    pub(super) fn text(&mut self, text: &str) {
        self.buffer.extend_from_slice(text.as_bytes());
    }

    /// Writes an object's fields without its braces, and a comma after each.
    pub(super) fn fields(&mut self, object: &Value) {
        for (name, value) in object.as_object().into_iter().flatten() {
            self.text(&format!("{}:{value},", Value::from(name.as_str())));
        }
    }

    /// Writes an object's fields as the last of an open one, and closes that.
    pub(super) fn last_fields(&mut self, object: &Value) {
        let text = object.to_string();
        self.text(text.strip_prefix('{').unwrap_or(&text));
    }

    pub(super) fn open_list(&mut self) {
        self.text("[");
        self.needs_comma = false;
    }

    /// Opens an object, and the list `items` as its first field.
    pub(super) fn open_items(&mut self) {
        self.text(r#"{"items":"#);
        self.open_list();
    }

    /// Closes `items`, and ends the object with the fields of `rest`, which must have some.
    pub(super) fn close_items(&mut self, rest: &Value) {
        self.text("],");
        self.last_fields(rest);
    }

    /// Comes before each item of the open list.
    pub(super) fn begin_item(&mut self) {
        if std::mem::replace(&mut self.needs_comma, true) {
            self.text(",");
        }
    }

    /// Writes an item that is JSON text already.
    pub(super) async fn item(&mut self, json: &str) -> Result<(), Problem> {
        self.begin_item();
        self.text(json);
        self.flush_if_full().await
    }

    /// Once a chunk is full, waits until the client has room for it.
    pub(super) async fn flush_if_full(&mut self) -> Result<(), Problem> {
        if self.buffer.len() < CHUNK_BYTES { Ok(()) } else { self.send(false).await }
    }

    /// Returns once the connection has taken the last chunk, so that the caller's share lasts as long.
    pub(super) async fn finish(mut self) -> Result<(), Problem> {
        self.send(true).await?;
        self.chunks.closed().await;
        Ok(())
    }

    async fn send(&mut self, is_last: bool) -> Result<(), Problem> {
        let mut bytes = std::mem::take(&mut self.buffer);
        bytes.shrink_to_fit();
        self.chunks.send(Ok(Chunk { bytes, is_last })).await.map_err(|_| broken_off())
    }
}
