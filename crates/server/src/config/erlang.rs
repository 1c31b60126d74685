//! Recognises RabbitMQ's old Erlang-term format, and says what to write in its place.

use super::syntax::quote;

const MAX_DEPTH: usize = 16;

/// Where the two formats name a setting differently: the old path, and the new key.
const RENAMED: &[(&str, &str)] = &[
    ("tcp_listeners", "listeners.tcp"),
    ("ssl_listeners", "listeners.ssl"),
    ("vm_memory_high_watermark", "vm_memory_high_watermark.relative"),
    ("disk_free_limit", "disk_free_limit.absolute"),
    ("disk_free_limit.mem_relative", "disk_free_limit.relative"),
    ("management.listener.port", "management.tcp.port"),
    ("management.listener.ip", "management.tcp.ip"),
    ("management.load_definitions", "definitions.local.path"),
];

enum Term {
    Scalar(String),
    Tuple(Vec<Term>),
    List(Vec<Term>),
}

/// What to tell the owner of `text`, if it is in the old format.
pub(super) fn advice(text: &str) -> Option<String> {
    let mut rest = text;
    skip_blanks(&mut rest);
    // A list of tuples, which tells it from an INI file's `[section]`.
    let mut inside = rest.strip_prefix('[')?;
    skip_blanks(&mut inside);
    if !inside.starts_with(['{', ']']) {
        return None;
    }
    let mut lines = Vec::new();
    if let Some(term) = term(&mut rest, 0) {
        translate("", &term, &mut lines);
    }
    if lines.is_empty() {
        lines.push("listeners.tcp.default = 5672   # an example, for {tcp_listeners, [5672]}".to_owned());
    }
    Some(format!(
        "this is RabbitMQ's old Erlang-term format, and WeirMQ reads only `key = value` lines. Write instead:\n  {}",
        lines.join("\n  ")
    ))
}

fn skip_blanks(rest: &mut &str) {
    loop {
        *rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == ',');
        match rest.strip_prefix('%') {
            Some(comment) => *rest = comment.split_once('\n').map_or("", |(_, after)| after),
            None => return,
        }
    }
}

fn term(rest: &mut &str, depth: usize) -> Option<Term> {
    if depth > MAX_DEPTH {
        return None;
    }
    for (open, close) in [("<<\"", "\">>"), ("\"", "\""), ("'", "'")] {
        if let Some(inside) = rest.strip_prefix(open) {
            let (text, after) = inside.split_once(close)?;
            *rest = after;
            return Some(Term::Scalar(text.to_owned()));
        }
    }
    match rest.chars().next()? {
        '{' => items(rest, '}', depth).map(Term::Tuple),
        '[' => items(rest, ']', depth).map(Term::List),
        _ => {
            let (word, after) = rest.split_at(rest.find(|c: char| c.is_whitespace() || ",}]%".contains(c))?);
            *rest = after;
            (!word.is_empty()).then(|| Term::Scalar(word.to_owned()))
        }
    }
}

fn items(rest: &mut &str, close: char, depth: usize) -> Option<Vec<Term>> {
    let mut items = Vec::new();
    *rest = &rest[1..];
    loop {
        skip_blanks(rest);
        if let Some(after) = rest.strip_prefix(close) {
            *rest = after;
            return Some(items);
        }
        items.push(term(rest, depth + 1)?);
    }
}

fn translate(path: &str, term: &Term, lines: &mut Vec<String>) {
    let key = RENAMED.iter().find(|(old, _)| *old == path).map_or(path, |(_, new)| new);
    match term {
        Term::Scalar(_) if key.contains("pass") || key.contains("secret") => {
            lines.push(format!("{key} = (the secret)"))
        }
        Term::Scalar(value) => lines.push(format!("{key} = {}", quote(value))),
        Term::Tuple(pair) => {
            if let [Term::Scalar(name), value] = &pair[..] {
                let name = if path.is_empty() { name.trim_start_matches("rabbitmq_") } else { name };
                let path = if matches!(path, "" | "rabbit") { name.to_owned() } else { format!("{path}.{name}") };
                translate(&path, value, lines);
            }
        }
        Term::List(items) if items.is_empty() && !matches!(path, "" | "rabbit") => lines.push(format!("{key} = none")),
        Term::List(items) => {
            for (item, index) in items.iter().zip(0..) {
                match (key, item) {
                    ("loopback_users" | "default_user_tags", Term::Scalar(name)) => {
                        lines.push(format!("{key}.{name} = true"));
                    }
                    ("default_permissions", _) => {
                        let right = ["configure", "read", "write"].get(index).unwrap_or(&"other");
                        translate(&format!("{key}.{right}"), item, lines);
                    }
                    ("listeners.tcp" | "listeners.ssl", Term::Tuple(pair)) => {
                        if let [Term::Scalar(ip), Term::Scalar(port)] = &pair[..] {
                            translate(&format!("{key}.{}", index + 1), &Term::Scalar(format!("{ip}:{port}")), lines);
                        }
                    }
                    (_, Term::Scalar(_)) => translate(&format!("{key}.{}", index + 1), item, lines),
                    _ => translate(path, item, lines),
                }
            }
        }
    }
}
