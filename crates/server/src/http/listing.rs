//! RabbitMQ's lists: filtered by name, sorted, paged, and cut to some columns.

use std::cmp::Ordering;

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use fancy_regex::RegexBuilder;
use serde::Serializer;
use serde_json::{Value, json};

use super::error::ok;
use super::{Call, Problem, Reply};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
const MAX_BACKTRACKS: usize = 10_000;

/// Something in a list. Only the rows that are sent are rendered for good, so a long list takes little memory.
pub(super) trait Row: Send + 'static {
    fn vhost_and_name(&self) -> (&str, &str);
    fn render(&self) -> Value;
}

impl Row for Value {
    fn vhost_and_name(&self) -> (&str, &str) {
        (self["vhost"].as_str().unwrap_or_default(), self["name"].as_str().unwrap_or_default())
    }

    fn render(&self) -> Value {
        self.clone()
    }
}

/// Dotted paths, such as `message_stats.publish`.
fn paths(call: &Call, parameter: &str) -> Vec<Vec<String>> {
    let list = call.query.get(parameter).into_iter().flat_map(|list| list.split(',')).filter(|path| !path.is_empty());
    list.take(100).map(|path| path.split('.').map(str::to_owned).collect()).collect()
}

fn field<'a>(object: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(object, |value, name| value.get(name))
}

fn cut(object: Value, columns: &[Vec<String>]) -> Value {
    if columns.is_empty() {
        return object;
    }
    let mut kept = json!({});
    for (path, value) in columns.iter().filter_map(|path| Some((path, field(&object, path)?))) {
        *path.iter().fold(&mut kept, |parent, name| &mut parent[name]) = value.clone();
    }
    kept
}

fn compare(a: &Value, b: &Value) -> Ordering {
    let key = |value: &Value| (value.as_bool(), value.as_str().map(str::to_lowercase));
    let number = |value: &Value| value.as_f64().unwrap_or(f64::NEG_INFINITY);
    number(a).total_cmp(&number(b)).then_with(|| key(a).cmp(&key(b)))
}

impl Call {
    /// Answers with one object.
    pub(super) fn show(&self, object: Option<Value>) -> Reply {
        ok(cut(object.ok_or_else(Problem::missing)?, &paths(self, "columns")))
    }

    /// Answers with a list.
    pub(super) async fn list<R: Row>(&self, mut rows: Vec<R>) -> Reply {
        let invalid = |_| Problem::bad("Pagination parameters are invalid");
        let page: Option<usize> = self.parameter("page").map_err(invalid)?;
        let page_size = self.parameter("page_size").map_err(invalid)?.unwrap_or(DEFAULT_PAGE_SIZE);
        if let Some(page) = page.filter(|page| *page == 0 || !(1..=MAX_PAGE_SIZE).contains(&page_size)) {
            let reason = format!("Invalid pagination parameters: page number {page}, page size {page_size}");
            return Err(Problem::new(StatusCode::BAD_REQUEST, "invalid_pagination_parameters", reason));
        }
        let name = self.query.get("name").filter(|name| !name.is_empty());
        let pattern =
            name.map(|name| if self.flag("use_regex") { name.clone() } else { fancy_regex::escape(name).into_owned() });
        let (sort, is_reversed, columns) = (paths(self, "sort"), self.flag("sort_reverse"), paths(self, "columns"));

        let work = move || {
            let total_count = rows.len();
            if let Some(pattern) = pattern {
                let regex = RegexBuilder::new(&pattern).case_insensitive(true).backtrack_limit(MAX_BACKTRACKS).build();
                let regex =
                    regex.map_err(|error| Problem::bad(format!("name is not a regular expression: {error}")))?;
                rows.retain(|row| regex.is_match(row.vhost_and_name().1).unwrap_or(false));
            }
            let keys = |row: &R| -> Vec<Value> {
                match &sort[..] {
                    [] => Vec::new(),
                    [only] if only == &["name"] => vec![row.vhost_and_name().1.into()],
                    _ => Some(row.render())
                        .iter()
                        .flat_map(|object| sort.iter().map(|path| field(object, path).cloned().unwrap_or_default()))
                        .collect(),
                }
            };
            let mut rows: Vec<_> = rows.into_iter().map(|row| (keys(&row), row)).collect();
            rows.sort_by(|(a_keys, a), (b_keys, b)| {
                let by_keys = a_keys.iter().zip(b_keys).map(|(a, b)| compare(a, b)).find(|order| order.is_ne());
                by_keys.unwrap_or_else(|| a.vhost_and_name().cmp(&b.vhost_and_name()))
            });
            if is_reversed {
                rows.reverse();
            }
            let render = |(_, row): &(_, R)| cut(row.render(), &columns);
            let Some(page) = page else {
                let mut writer = serde_json::Serializer::new(Vec::new());
                writer.collect_seq(rows.iter().map(render)).expect("a JSON value can be written to memory");
                return Ok(([(header::CONTENT_TYPE, "application/json")], writer.into_inner()).into_response());
            };
            let page_count = rows.len().div_ceil(page_size);
            if page > page_count.max(1) {
                let reason = format!("Page out of range, page: {page} page size: {page_size}, len: {}", rows.len());
                return Err(Problem::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason));
            }
            let items: Vec<Value> = rows.iter().skip((page - 1) * page_size).take(page_size).map(render).collect();
            ok(json!({
                "total_count": total_count, "filtered_count": rows.len(), "item_count": items.len(),
                "page": page, "page_size": page_size, "page_count": page_count, "items": items,
            }))
        };
        self.app.in_turn(work).await
    }
}
