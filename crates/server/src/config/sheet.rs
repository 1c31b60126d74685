//! The keys that were given, as text. Reading one takes it off the sheet and notes the value in effect.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::values::Value;

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// Nobody set it.
    Default,
    /// A file, and a line in it.
    File(PathBuf, usize),
    /// An environment variable.
    Variable(&'static str),
    /// A flag of the command.
    Flag(&'static str),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File(path, line) => write!(f, "{}, line {line}", path.display()),
            Self::Variable(name) => write!(f, "variable {name}"),
            Self::Flag(name) => write!(f, "flag {name}"),
        }
    }
}

/// One setting in effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// Its key in a file.
    pub key: String,
    /// Its value as a file would write it. `None` for a secret.
    pub value: Option<String>,
    /// Where the value came from.
    pub source: Source,
}

pub(super) struct Entry {
    pub(super) key: String,
    pub(super) value: String,
    pub(super) source: Source,
}

#[derive(Default)]
pub(super) struct Sheet {
    /// Given and not yet read.
    pub(super) unread: Vec<Entry>,
    /// Every key that was asked for.
    pub(super) known: Vec<String>,
    pub(super) settings: Vec<Setting>,
    pub(super) warnings: Vec<String>,
}

impl Sheet {
    /// Adds a key. A later value beats an earlier one.
    pub(super) fn insert(&mut self, key: &str, value: String, source: Source) {
        if let Some(earlier) = self.remove(key)
            && let (Source::File(earlier_path, line), Source::File(path, _)) = (&earlier.source, &source)
            && earlier_path == path
        {
            self.warn(&source, format!("{key} is also set on line {line}; this later value is used"));
        }
        self.unread.push(Entry { key: key.to_owned(), value, source });
    }

    /// Drops `key` and every key below it.
    pub(super) fn clear(&mut self, key: &str) {
        self.unread.retain(|entry| !entry.key.eq_ignore_ascii_case(key) && member(&entry.key, key).is_none());
    }

    /// Reads `old` as `key`, unless `key` was given too.
    pub(super) fn alias(&mut self, old: &str, key: &str) {
        if let Some(entry) = self.remove(old)
            && self.source(key).is_none()
        {
            self.unread.push(Entry { key: key.to_owned(), ..entry });
        }
    }

    /// Reads each key `old.NAME` as `prefix.NAME`.
    pub(super) fn alias_family(&mut self, old: &str, prefix: &str) {
        let names: Vec<_> = self.members(old).map(|entry| entry.key[old.len()..].to_owned()).collect();
        for name in names {
            self.alias(&format!("{old}{name}"), &format!("{prefix}{name}"));
        }
    }

    /// The unread keys `prefix.NAME`.
    pub(super) fn members(&self, prefix: &str) -> impl Iterator<Item = &Entry> {
        self.unread.iter().filter(move |entry| member(&entry.key, prefix).is_some())
    }

    /// Takes those of them with certain values, without putting them in effect.
    pub(super) fn take_members(&mut self, prefix: &str, is_taken: impl Fn(&str) -> bool) -> Vec<Entry> {
        self.unread.extract_if(.., |entry| member(&entry.key, prefix).is_some() && is_taken(&entry.value)).collect()
    }

    /// Where an unread key was given.
    pub(super) fn source(&self, key: &str) -> Option<Source> {
        self.unread.iter().find(|entry| entry.key.eq_ignore_ascii_case(key)).map(|entry| entry.source.clone())
    }

    pub(super) fn warn(&mut self, source: &Source, warning: String) {
        self.warnings.push(format!("{source}: {warning}"));
    }

    /// Notes that `key` is in effect with its default value.
    pub(super) fn assume<T: Value>(&mut self, key: &str, value: T) -> T {
        self.settings.push(Setting { key: key.to_owned(), value: value.show(), source: Source::Default });
        value
    }

    pub(super) fn optional<T: Value>(&mut self, key: &str) -> Result<Option<T>> {
        self.known.push(key.to_owned());
        self.remove(key).map(|entry| self.parse(key.to_owned(), entry)).transpose()
    }

    pub(super) fn get<T: Value>(&mut self, key: &str, default: T) -> Result<T> {
        Ok(self.optional(key)?.unwrap_or_else(|| self.assume(key, default)))
    }

    /// The keys `prefix.NAME` as names and values, numbered ones in the order of their numbers.
    /// `example` is the name to suggest for a misspelt key.
    pub(super) fn family<T: Value>(&mut self, prefix: &str, example: &str) -> Result<Vec<(String, T)>> {
        self.known.push(format!("{prefix}.{example}"));
        let mut entries = self.take_members(prefix, |_| true);
        entries.sort_by_key(|entry| member(&entry.key, prefix).and_then(|name| name.parse::<u64>().ok()));
        entries
            .into_iter()
            .map(|entry| {
                let name = entry.key[prefix.len() + 1..].to_owned();
                self.parse(format!("{prefix}.{name}"), entry).map(|value| (name, value))
            })
            .collect()
    }

    /// Takes a key without putting it in effect.
    pub(super) fn remove(&mut self, key: &str) -> Option<Entry> {
        let index = self.unread.iter().position(|entry| entry.key.eq_ignore_ascii_case(key))?;
        Some(self.unread.remove(index))
    }

    fn parse<T: Value>(&mut self, key: String, Entry { value, source, .. }: Entry) -> Result<T> {
        let parsed = T::parse(&value).map_err(|expected| {
            let got = if T::SECRET { String::new() } else { format!(", got {value:?}") };
            anyhow!("{source}: {key} must be {expected}{got}")
        })?;
        self.settings.push(Setting { key, value: parsed.show(), source });
        Ok(parsed)
    }
}

/// `NAME`, if `key` is `prefix.NAME`.
fn member<'a>(key: &'a str, prefix: &str) -> Option<&'a str> {
    let (head, tail) = key.split_at_checked(prefix.len())?;
    tail.strip_prefix('.').filter(|name| !name.is_empty() && head.eq_ignore_ascii_case(prefix))
}
