//! What a request asks of a list: a filter by name, an order, and a page.

use std::cmp::Ordering;

use axum::http::StatusCode;
use fancy_regex::{Regex, RegexBuilder};
use serde_json::{Value, json};

use super::columns::{Path, field, paths};
use super::{Call, Problem};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
const MAX_BACKTRACKS: usize = 10_000;
/// Each takes memory for every row.
const MAX_SORT_FIELDS: usize = 8;
/// A guess at the text of a row's names, or of one sort key.
const TEXT_BYTES: usize = 32;

#[derive(Clone)]
pub(super) struct Order {
    pattern: Option<String>,
    sort: Vec<Path>,
    is_reversed: bool,
    page: Option<usize>,
    page_size: usize,
}

/// An item, with no more of its row than ordering takes.
pub(super) struct Ranked<I> {
    item: I,
    vhost: Box<str>,
    name: Box<str>,
    keys: Box<[SortKey]>,
}

struct SortKey {
    number: f64,
    flag: Option<bool>,
    text: Option<Box<str>>,
}

impl SortKey {
    fn new(value: &Value) -> Self {
        Self {
            number: value.as_f64().unwrap_or(f64::NEG_INFINITY),
            flag: value.as_bool(),
            text: value.as_str().map(|text| text.to_lowercase().into()),
        }
    }

    fn compare(&self, other: &Self) -> Ordering {
        self.number.total_cmp(&other.number).then_with(|| (self.flag, &self.text).cmp(&(other.flag, &other.text)))
    }
}

impl Order {
    pub(super) fn of(call: &Call) -> Result<Self, Problem> {
        let invalid = |_| Problem::bad("Pagination parameters are invalid");
        let page: Option<usize> = call.parameter("page").map_err(invalid)?;
        let page_size = call.parameter("page_size").map_err(invalid)?.unwrap_or(DEFAULT_PAGE_SIZE);
        if let Some(page) = page.filter(|page| *page == 0 || !(1..=MAX_PAGE_SIZE).contains(&page_size)) {
            let reason = format!("Invalid pagination parameters: page number {page}, page size {page_size}");
            return Err(Problem::new(StatusCode::BAD_REQUEST, "invalid_pagination_parameters", reason));
        }
        let sort = paths(call, "sort");
        if sort.len() > MAX_SORT_FIELDS {
            return Err(Problem::bad(format!("sort takes at most {MAX_SORT_FIELDS} fields")));
        }
        let name = call.query.get("name").filter(|name| !name.is_empty());
        let pattern =
            name.map(|name| if call.flag("use_regex") { name.clone() } else { fancy_regex::escape(name).into_owned() });
        Ok(Self { pattern, sort, is_reversed: call.flag("sort_reverse"), page, page_size })
    }

    /// Whether it asks for all rows, by vhost and name.
    pub(super) fn is_default(&self) -> bool {
        self.pattern.is_none() && self.sort.is_empty() && !self.is_reversed && self.page.is_none()
    }

    /// Whether it sorts by anything but the name.
    pub(super) fn needs_fields(&self) -> bool {
        !self.sort.is_empty() && self.sort != [["name"]]
    }

    /// About what it takes to order one item.
    pub(super) fn bytes_per_item<I>(&self) -> usize {
        2 * size_of::<I>() + size_of::<Ranked<I>>() + TEXT_BYTES + self.sort.len() * (size_of::<SortKey>() + TEXT_BYTES)
    }

    /// `object` is the rendered row, if this order [needs](Self::needs_fields) it.
    pub(super) fn rank<I>(&self, item: I, (vhost, name): (&str, &str), object: Option<&Value>) -> Ranked<I> {
        let key = |path: &Path| match object {
            Some(object) => SortKey::new(field(object, path).unwrap_or(&Value::Null)),
            None => SortKey::new(&name.into()),
        };
        Ranked { item, vhost: vhost.into(), name: name.into(), keys: self.sort.iter().map(key).collect() }
    }

    fn regex(&self) -> Result<Option<Regex>, Problem> {
        let build = |pattern| RegexBuilder::new(pattern).case_insensitive(true).backtrack_limit(MAX_BACKTRACKS).build();
        let regex = self.pattern.as_deref().map(build).transpose();
        regex.map_err(|error| Problem::bad(format!("name is not a regular expression: {error}")))
    }

    /// The items to send, and for a page the fields that say where it stands.
    pub(super) fn select<I>(&self, mut rows: Vec<Ranked<I>>) -> Result<(Vec<I>, Option<Value>), Problem> {
        let total_count = rows.len();
        if let Some(regex) = self.regex()? {
            rows.retain(|row| regex.is_match(&*row.name).unwrap_or(false));
        }
        rows.sort_by(|a, b| {
            let by_keys = a.keys.iter().zip(&b.keys).map(|(a, b)| a.compare(b)).find(|order| order.is_ne());
            by_keys.unwrap_or_else(|| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)))
        });
        if self.is_reversed {
            rows.reverse();
        }
        let (count, page_size) = (rows.len(), self.page_size);
        let (page_count, mut skipped, mut taken) = (count.div_ceil(page_size.max(1)), 0, count);
        if let Some(page) = self.page {
            if page > page_count.max(1) {
                let reason = format!("Page out of range, page: {page} page size: {page_size}, len: {count}");
                return Err(Problem::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason));
            }
            (skipped, taken) = ((page - 1) * page_size, page_size);
        }
        let mut items: Vec<I> = rows.into_iter().skip(skipped).take(taken).map(|row| row.item).collect();
        items.shrink_to_fit();
        let fields = self.page.map(|page| {
            json!({
                "total_count": total_count, "filtered_count": count,
                "page": page, "page_size": page_size, "page_count": page_count,
            })
        });
        Ok((items, fields))
    }
}
