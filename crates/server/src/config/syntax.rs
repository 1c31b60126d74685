//! rabbitmq.conf's syntax: `key = value` lines, `#` comments, single quotes and `$(VARIABLE)`.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::erlang;
use super::sheet::{Sheet, Source};

/// Looks up an environment variable.
pub(super) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Adds the settings of one file's text to `sheet`.
pub(super) fn read(sheet: &mut Sheet, path: &Path, text: &str, variables: Variables<'_>) -> Result<()> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    if let Some(advice) = erlang::advice(&text) {
        bail!("{}: {advice}", path.display());
    }
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if !line.is_empty() && !line.starts_with('#') {
            let source = Source::File(path.to_owned(), number);
            read_line(sheet, line, &source, variables).with_context(|| source.to_string())?;
        }
    }
    Ok(())
}

// No message here quotes the line, which may hold a password.
fn read_line(sheet: &mut Sheet, line: &str, source: &Source, variables: Variables<'_>) -> Result<()> {
    if line.starts_with("include ") {
        bail!("`include` is not supported; pass each file, or their directory, with --config");
    }
    let (key, value) = split(line)?;
    let value = match value.strip_prefix('\'') {
        Some(quoted) => unquote(quoted).with_context(|| format!("{key} has a bad value"))?,
        None => {
            let (bare, comment) = value.split_once('#').unwrap_or((value, ""));
            if !comment.is_empty() && !bare.ends_with(char::is_whitespace) {
                sheet.warn(source, format!("# ends the value of {key}; put the value in single quotes to keep it"));
            }
            let bare = bare.trim_end();
            if bare.is_empty() {
                bail!("{key} has no value; write '' for an empty one");
            }
            if bare.starts_with('"') && bare.ends_with('"') {
                sheet.warn(source, format!("the double quotes are part of the value of {key}; use single quotes"));
            }
            bare
        }
    };
    sheet.insert(&key, substitute(value, variables)?, source.clone());
    Ok(())
}

/// The two sides of `key = value`, trimmed. In a key, `\.` is a dot within a name.
pub(super) fn split(line: &str) -> Result<(String, &str)> {
    let is_key = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "._-@\\".contains(c));
    match line.split_once('=') {
        Some((key, value)) if is_key(key.trim()) => Ok((key.trim().replace("\\.", "."), value.trim())),
        _ => bail!("expected `key = value`"),
    }
}

fn unquote(quoted: &str) -> Result<&str> {
    let (value, rest) = quoted.split_once('\'').context("the closing quote is missing")?;
    match rest.trim_start().chars().next() {
        None | Some('#') => Ok(value),
        Some(_) => bail!("only a comment may follow the closing quote"),
    }
}

fn substitute(mut value: &str, variables: Variables<'_>) -> Result<String> {
    let mut done = String::new();
    while let Some((before, rest)) = value.split_once("$(")
        && let Some((name, after)) = rest.split_once(')')
    {
        done += before;
        done += &variables(name.trim()).with_context(|| format!("the environment variable {name:?} is not set"))?;
        value = after;
    }
    Ok(done + value)
}

/// A value as a file would have to write it.
pub(super) fn quote(value: &str) -> String {
    if value.is_empty() || value.contains('#') || value.trim() != value { format!("'{value}'") } else { value.into() }
}
