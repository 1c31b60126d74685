//! Messages to and from JSON Lines, in flat memory.

use std::io::{BufRead, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::cli::admin::Session;
use crate::cli::admin::files::{BYTE_ORDER_MARK, Input, Output};
use crate::cli::api::{Refusal, Route};
use crate::cli::output;

const PART_BYTES: usize = 1 << 20;
/// Room for the largest message there can be, in base64.
const MAX_LINE_BYTES: u64 = 1 << 30;

pub(super) fn export(session: &Session, route: &Route, file: Option<&Path>) -> Result<()> {
    let mut lines = session.api.stream(route)?;
    let mut out = Output::create(session, file)?;
    let bar = output::progress("{spinner} {human_pos} messages exported")?;
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = lines.read(&mut buffer).context("the export broke off, and is incomplete")? {
        bar.suspend(|| out.write(&buffer[..length]))?;
        bar.inc(buffer[..length].iter().filter(|byte| **byte == b'\n').count() as u64);
    }
    out.finish()?;
    bar.finish_and_clear();
    output::note(format_args!("Messages exported: {}", bar.position()));
    Ok(())
}

pub(super) fn import(session: &Session, route: &Route, file: Option<&Path>, from_line: u64) -> Result<()> {
    let Input { name, mut reader, bytes } = Input::open(file)?;
    let bar =
        output::progress(if bytes.is_some() { "{wide_bar} {bytes} of {total_bytes}" } else { "{spinner} {bytes}" })?;
    bar.set_length(bytes.unwrap_or(0));
    let mut part = Part { session, route, lines: Vec::new(), first_line: 0, imported: 0, already_pending: 0 };
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let length = (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
        let length = length.with_context(|| format!("cannot read line {number} of {name}"))? as u64;
        if length == 0 {
            break;
        }
        ensure!(length < MAX_LINE_BYTES, "line {number} of {name} is longer than the limit of 1 GiB");
        bar.inc(length);
        let text = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line).trim_ascii();
        // A part ends at a blank line, so that the broker's line numbers follow the file's.
        if text.is_empty() || part.lines.len() + text.len() >= PART_BYTES {
            part.send(&name)?;
        }
        if !text.is_empty() && number >= from_line {
            part.push(number, text);
        }
    }
    part.send(&name)?;
    drop(bar);
    if part.already_pending > 0 {
        output::note(format_args!("Passed over, because their ids are pending already: {}", part.already_pending));
    }
    match session.json {
        true => output::json(&json!({"imported": part.imported})),
        false => session.done(format_args!("Messages imported: {}", part.imported)),
    }
}

/// The lines of one request, which the broker takes whole or not at all.
struct Part<'a> {
    session: &'a Session,
    route: &'a Route,
    lines: Vec<u8>,
    first_line: u64,
    imported: u64,
    /// Scheduled messages that were passed over.
    already_pending: u64,
}

impl Part<'_> {
    fn push(&mut self, number: u64, line: &[u8]) {
        if self.lines.is_empty() {
            self.first_line = number;
        }
        self.lines.extend_from_slice(line);
        self.lines.push(b'\n');
    }

    fn send(&mut self, file: &str) -> Result<()> {
        if self.lines.is_empty() {
            return Ok(());
        }
        let (first, imported) = (self.first_line, self.imported);
        let answer = self.session.api.post_bytes(self.route, "application/x-ndjson", &self.lines).map_err(|error| {
            let fate = if error.is::<Refusal>() { "was refused" } else { "may or may not have been stored" };
            error.context(format!(
                "{imported} messages are imported; go on with --from-line {first}. \
                 The part of {file} whose line 1 is the file's line {first} {fate}"
            ))
        })?;
        self.imported += answer["imported"].as_u64().unwrap_or(0);
        self.already_pending += answer["already_pending"].as_u64().unwrap_or(0);
        self.lines.clear();
        Ok(())
    }
}
