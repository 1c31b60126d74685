//! The OpenMetrics text format.

use std::fmt::Display;

use crate::http::writer::Writer;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Gauge,
    Counter,
}

/// Such as `{vhost="/",queue="q"}`, or nothing.
pub(super) fn labels(pairs: &[(&str, &str)]) -> String {
    let mut text = String::new();
    for (name, value) in pairs {
        text.extend([if text.is_empty() { "{" } else { "," }, name, "=\""]);
        for letter in value.chars() {
            match letter {
                '\\' | '"' => text.extend(['\\', letter]),
                '\n' => text.push_str(r"\n"),
                _ => text.push(letter),
            }
        }
        text.push('"');
    }
    if text.is_empty() { text } else { text + "}" }
}

/// A metric whose head has been written. Its series have to follow at once.
pub(super) struct Metric {
    series_name: String,
}

fn write_head(out: &mut Writer, name: &str, help: &str, kind: &str) {
    out.text(&format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
}

impl Metric {
    pub(super) fn begin(out: &mut Writer, name: &str, help: &str, kind: Kind) -> Self {
        let (kind, suffix) = if kind == Kind::Counter { ("counter", "_total") } else { ("gauge", "") };
        write_head(out, name, help, kind);
        Self { series_name: format!("{name}{suffix}") }
    }

    pub(super) fn series(&self, out: &mut Writer, labels: &str, value: impl Display) {
        out.text(&format!("{}{labels} {value}\n", self.series_name));
    }
}

pub(super) struct Histogram<'a> {
    /// The upper bounds, as they are to be written.
    pub(super) bounds: &'a [String],
    /// What fell into each bucket and no earlier one, then the rest.
    pub(super) counts: &'a [u64],
    pub(super) sum: f64,
}

impl Histogram<'_> {
    pub(super) fn write(&self, out: &mut Writer, name: &str, help: &str) {
        write_head(out, name, help, "histogram");
        let mut total = 0;
        for (bound, count) in self.bounds.iter().map(String::as_str).chain(["+Inf"]).zip(self.counts) {
            total += count;
            out.text(&format!("{name}_bucket{{le=\"{bound}\"}} {total}\n"));
        }
        out.text(&format!("{name}_sum {}\n{name}_count {total}\n", self.sum));
    }
}
