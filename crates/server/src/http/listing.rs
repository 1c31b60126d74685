//! RabbitMQ's lists. Their items are put in order first, and each row is copied and rendered only as it is sent.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use weirmq_core::{Broker, Direction};

use super::columns::{Path, cut, paths};
use super::error::ok;
use super::order::{Order, Ranked};
use super::share::Share;
use super::writer::{self, JSON, Writer, buffer_bytes};
use super::{App, Call, Problem, Reply};
use crate::forms::Listed;
use crate::forms::json::heap_bytes;
use crate::walk::Walk;

/// The rows that are held at once end at any of these.
const BATCH_ROWS: usize = 64;
const BATCH_BYTES: usize = 32 << 10;
/// A row can be slow to copy, since each policy of its vhost is tried on its name.
const BATCH_TIME: Duration = Duration::from_millis(1);
const BATCH_NAMES: usize = 1024;
/// A guess at a row, as a copy and as text.
const ROW_BYTES: usize = 2 << 10;

/// A copy of something, which is rendered once the broker's lock is free.
pub(super) trait Row: Send + Sync + 'static {
    fn vhost_and_name(&self) -> (&str, &str);
    fn render(&self) -> Value;
    /// About the size of those parts that a client can make long.
    fn heap_bytes(&self) -> usize;
}

/// What stands for a row in a list: an id, or else the row itself.
pub(super) trait Item: Send + Sync + 'static {
    type Row: Row;

    /// `None` if the thing has gone.
    fn row(&self, app: &App, broker: &Broker) -> Option<Self::Row>;

    fn names(&self, app: &App, broker: &Broker) -> Option<(String, String)> {
        let row = self.row(app, broker)?;
        let (vhost, name) = row.vhost_and_name();
        Some((vhost.to_owned(), name.to_owned()))
    }

    /// What it holds beyond its own size.
    fn held_bytes(&self) -> usize {
        0
    }
}

/// A row that has been copied already.
pub(super) struct Copied<R>(pub(super) R);

impl<R: Row + Clone> Item for Copied<R> {
    type Row = R;

    fn row(&self, _: &App, _: &Broker) -> Option<R> {
        Some(self.0.clone())
    }

    fn held_bytes(&self) -> usize {
        self.0.heap_bytes()
    }
}

impl<K: Listed> Item for K {
    type Row = Value;

    fn row(&self, _: &App, broker: &Broker) -> Option<Value> {
        self.define(broker.hub())
    }

    fn held_bytes(&self) -> usize {
        self.heap_bytes()
    }
}

impl Row for Value {
    fn vhost_and_name(&self) -> (&str, &str) {
        (self["vhost"].as_str().unwrap_or_default(), self["name"].as_str().unwrap_or_default())
    }

    fn render(&self) -> Value {
        self.clone()
    }

    fn heap_bytes(&self) -> usize {
        heap_bytes(self)
    }
}

/// What it takes to send these items.
pub(super) fn sending_bytes<I: Item>(items: &[I]) -> usize {
    size_of_val(items) + items.iter().map(I::held_bytes).sum::<usize>() + buffer_bytes(items.len() * ROW_BYTES)
}

/// The rows of the first few items.
async fn next_rows<I: Item>(app: &App, items: &[I]) -> Vec<Option<I::Row>> {
    let (batch, bytes) = (items.iter().take(BATCH_ROWS).collect::<Vec<_>>(), AtomicUsize::new(0));
    let began = OnceLock::new();
    let copy = |broker: &mut Broker, item: &I| {
        let is_late = began.get().is_some_and(|began: &Instant| began.elapsed() >= BATCH_TIME);
        began.get_or_init(Instant::now);
        (!is_late && bytes.load(Ordering::Relaxed) < BATCH_BYTES)
            .then(|| item.row(app, broker).inspect(|row| _ = bytes.fetch_add(row.heap_bytes(), Ordering::Relaxed)))
    };
    app.engine.gather(&batch, copy).await
}

async fn rank<I: Item>(app: &App, order: &Arc<Order>, items: Vec<I>) -> Vec<Ranked<I>> {
    let (mut ranked, mut items) = (Vec::with_capacity(items.len()), items.into_iter());
    while items.len() > 0 {
        if order.needs_fields() {
            let (rows, order) = (next_rows(app, items.as_slice()).await, order.clone());
            let batch: Vec<_> =
                rows.into_iter().zip(&mut items).filter_map(|(row, item)| row.zip(Some(item))).collect();
            let rank = move |(row, item): (I::Row, I)| order.rank(item, row.vhost_and_name(), Some(&row.render()));
            ranked.extend(app.run_blocking(move || batch.into_iter().map(rank).collect::<Vec<_>>()).await);
        } else {
            let batch: Vec<_> = items.as_slice().iter().take(BATCH_NAMES).collect();
            let names = app.engine.gather(&batch, |broker, item| [item.names(app, broker)]).await;
            for (names, item) in names.into_iter().zip(&mut items) {
                ranked.extend(names.map(|(vhost, name)| order.rank(item, (&vhost, &name), None)));
            }
            tokio::task::yield_now().await;
        }
    }
    ranked
}

/// Writes rows into the open list.
pub(super) async fn write_rows<R: Row>(
    app: &App,
    out: &mut Writer,
    rows: Vec<R>,
    columns: &Arc<[Path]>,
) -> Result<(), Problem> {
    let columns = columns.clone();
    let render = move || rows.iter().map(|row| cut(row.render(), &columns).to_string()).collect::<Vec<_>>();
    for text in app.run_blocking(render).await {
        out.item(&text).await?;
    }
    Ok(())
}

/// Writes a list of those items that still exist, and returns how many they are.
async fn write_list<I: Item>(
    app: &App,
    out: &mut Writer,
    mut items: &[I],
    columns: &Arc<[Path]>,
) -> Result<usize, Problem> {
    let mut count = 0;
    out.open_list();
    while !items.is_empty() {
        let rows = next_rows(app, items).await;
        items = &items[rows.len()..];
        let rows: Vec<_> = rows.into_iter().flatten().collect();
        count += rows.len();
        write_rows(app, out, rows, columns).await?;
    }
    out.text("]");
    Ok(count)
}

impl Call {
    pub(super) fn define(&self, key: &impl Listed) -> Option<Value> {
        key.define(self.app.engine.lock().hub())
    }

    /// Answers with one object.
    pub(super) fn show(&self, object: Option<Value>) -> Reply {
        ok(cut(object.ok_or_else(Problem::missing)?, &paths(self, "columns")))
    }

    /// The same for an object whose last field is a list, which may be long.
    pub(super) async fn show_with_list<P: Clone, I: Item + Clone>(
        &self,
        object: Value,
        field: &'static str,
        walk: Walk<P, I>,
    ) -> Reply {
        let columns = paths(self, "columns");
        if !columns.is_empty() && !columns.iter().any(|path| *path == [field]) {
            return self.show(Some(object));
        }
        let (count, held_bytes) = self.measure(walk.clone(), |_| true).await;
        let bytes = count * size_of::<I>() + held_bytes + buffer_bytes(count * ROW_BYTES);
        let share = self.app.share(Direction::Out, bytes).await;
        let items = walk.collect(&self.app.engine).await;
        let app = self.app.clone();
        writer::answer(JSON, async move |mut out| {
            let _share = share;
            out.text("{");
            out.fields(&cut(object, &columns));
            out.text(&format!(r#""{field}":"#));
            write_list(&app, &mut out, &items, &Arc::default()).await?;
            out.text("}");
            out.finish().await
        })
        .await
    }

    /// How many of the items are wanted, and what they hold.
    async fn measure<P, I: Item + Clone>(&self, walk: Walk<P, I>, is_wanted: impl Fn(&I) -> bool) -> (usize, usize) {
        let (mut count, mut held_bytes) = (0, 0);
        let note = |item: I| {
            if is_wanted(&item) {
                count += 1;
                held_bytes += item.held_bytes();
            }
        };
        walk.for_each(&self.app.engine, note).await;
        (count, held_bytes)
    }

    /// Answers with a list of all that the walk finds.
    pub(super) async fn list<P: Clone, I: Item + Clone>(&self, walk: Walk<P, I>) -> Reply {
        self.list_some(walk, |_| true).await
    }

    /// The same for some of it. It is measured first, so that nothing is held without a share of memory.
    pub(super) async fn list_some<P: Clone, I: Item + Clone>(
        &self,
        walk: Walk<P, I>,
        is_wanted: impl Fn(&I) -> bool,
    ) -> Reply {
        let (count, held_bytes) = self.measure(walk.clone(), &is_wanted).await;
        let collect = async {
            let mut items = Vec::with_capacity(count);
            walk.for_each(&self.app.engine, |item| items.extend(Some(item).filter(&is_wanted))).await;
            Ok(items)
        };
        self.list_counted(count, held_bytes, collect).await
    }

    /// The same for a few objects that have been made already.
    pub(super) async fn list_few(&self, objects: impl IntoIterator<Item = Value>) -> Reply {
        let items: Vec<_> = objects.into_iter().map(Copied).collect();
        self.answer_list(items, Order::of(self)?, Share::Free).await
    }

    /// The same where `collect` gives about `count` items that hold `held_bytes` in all.
    pub(super) async fn list_counted<I: Item>(
        &self,
        count: usize,
        held_bytes: usize,
        collect: impl Future<Output = Result<Vec<I>, Problem>>,
    ) -> Reply {
        let order = Order::of(self)?;
        let bytes = count * order.bytes_per_item::<I>() + held_bytes + buffer_bytes(count * ROW_BYTES);
        let share = self.app.share(Direction::Out, bytes).await;
        self.answer_list(collect.await?, order, share).await
    }

    async fn answer_list<I: Item>(&self, items: Vec<I>, order: Order, mut share: Share) -> Reply {
        let (app, order, columns) = (self.app.clone(), Arc::new(order), paths(self, "columns").into());
        let ranked = rank(&app, &order, items).await;
        let (items, page) = app.run_blocking(move || order.select(ranked)).await?;
        share.resize(&app, Direction::Out, sending_bytes(&items)).await;
        writer::answer(JSON, async move |mut out| {
            let _share = share;
            if let Some(page) = &page {
                out.text("{");
                out.fields(page);
                out.text(r#""items":"#);
            }
            let count = write_list(&app, &mut out, &items, &columns).await?;
            if page.is_some() {
                out.text(",");
                out.last_fields(&json!({"item_count": count}));
            }
            out.finish().await
        })
        .await
    }
}
