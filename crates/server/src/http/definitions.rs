//! `/api/definitions`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use weirmq_core::CommandError;

use super::error::{done, ok};
use super::writer::{self, JSON, Writer, buffer_bytes};
use super::{Call, Problem, Reply, Tag};
use crate::definitions::{self, Import, Sink};

const MAX_FILE_BYTES: usize = 64 << 20;
/// An import holds the broker's lock for so long, then leaves it to others for as long.
const SLICE: Duration = Duration::from_millis(1);
/// What an export keeps of each queue or exchange besides its id.
const KEPT_BYTES: usize = 48;

struct File {
    out: Writer,
    has_list: bool,
}

impl Sink for File {
    type Error = Problem;

    fn begin_list(&mut self, name: &str) {
        let end_of_last = if std::mem::replace(&mut self.has_list, true) { "]," } else { "" };
        self.out.text(&format!(r#"{end_of_last}"{name}":"#));
        self.out.open_list();
    }

    async fn put(&mut self, entry: Value) -> Result<(), Problem> {
        self.out.item(&entry.to_string()).await
    }
}

pub(super) async fn export(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let only = call.given("vhost").map(|_| call.vhost()).transpose()?;
    let app = call.app;
    writer::answer(JSON, async move |mut out| {
        let _share = app.share_for_ids(app.monitor.objects() * KEPT_BYTES + buffer_bytes(usize::MAX)).await;
        out.text("{");
        out.fields(&definitions::preamble());
        let mut file = File { out, has_list: false };
        definitions::export(&app.engine, only, &mut file).await?;
        file.out.text("]}");
        file.out.finish().await
    })
    .await
}

pub(super) async fn import(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    call.given("vhost").map(|_| call.vhost()).transpose()?;
    let bytes = call.bytes(MAX_FILE_BYTES).await?;
    // A task of its own, so that a client which hangs up leaves no half of an import.
    let warnings = tokio::spawn(async move { apply(&call, bytes).await }).await.map_err(Problem::unavailable)??;
    if warnings.is_empty() { done() } else { ok(json!({"warnings": warnings})) }
}

async fn apply(call: &Call, bytes: Vec<u8>) -> Result<Vec<String>, Problem> {
    let (app, only) = (&call.app, call.given("vhost").map(str::to_owned));
    let _only_import = app.importing.lock().await;
    let engine = app.engine.clone();
    let read = move || {
        let import = Import::parse(&bytes, only)?;
        drop(bytes);
        import.check(&*engine).map(|()| import)
    };
    let import = app.in_turn(read).await?;
    let mut progress = import.begin();
    let outcome = loop {
        match call.ask(|hub| Ok::<_, CommandError>(progress.apply_until(hub, Some(Instant::now() + SLICE)))).await? {
            Ok(false) => tokio::time::sleep(SLICE).await,
            outcome => break outcome,
        }
    };
    app.engine.sync().await;
    outcome?;
    Ok(progress.finish())
}
