//! `/api/definitions`.

use std::time::{Duration, Instant};

use axum::http::{HeaderValue, header};
use serde_json::{Value, json};
use weirmq_core::CommandError;

use super::error::{done, ok};
use super::writer::{self, JSON, Writer, buffer_bytes};
use super::{Call, Problem, Reply, Tag, multipart};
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
    let attachment = call.query.get("download").map(|name| attachment(name)).transpose()?;
    let format = if only.is_some() { "single_virtual_host" } else { "cluster" };
    let app = call.app;
    let answer = writer::answer(JSON, async move |mut out| {
        let _share = app.share_for_ids(app.monitor.objects() * KEPT_BYTES + buffer_bytes(usize::MAX)).await;
        out.text("{");
        out.fields(&definitions::preamble());
        out.fields(&json!({"rabbitmq_definition_format": format}));
        let mut file = File { out, has_list: false };
        definitions::export(&app.engine, only, &mut file).await?;
        file.out.text("]}");
        file.out.finish().await
    });
    let mut response = answer.await?;
    response.headers_mut().extend(attachment.map(|value| (header::CONTENT_DISPOSITION, value)));
    Ok(response)
}

fn attachment(file_name: &str) -> Result<HeaderValue, Problem> {
    let is_plain = !file_name.contains(['"', '\\']);
    let value = HeaderValue::try_from(format!("attachment; filename=\"{file_name}\"")).ok().filter(|_| is_plain);
    value.ok_or_else(|| {
        Problem::bad("download must be a file's name, without quotes, backslashes or control characters")
    })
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
    let content_type = call.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let form_type = content_type.filter(|given| multipart::is_form(given)).map(str::to_owned);
    let read = move || {
        let file = form_type.map_or(Some(0..bytes.len()), |given| multipart::find_field(&given, &bytes, "file"));
        let file = file.ok_or_else(|| Problem::bad("a form must carry the definitions in a field named file"))?;
        let import = Import::parse(&bytes[file], only)?;
        drop(bytes);
        import.check(&*engine).map(|()| import).map_err(Problem::from)
    };
    let import = app.run_blocking(read).await?;
    let demoted = import.demoted_users();
    call.keep_an_administrator(app.engine.lock().hub(), |name| demoted.contains(name))?;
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
