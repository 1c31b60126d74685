//! `weirmq backup`: copies a running broker or cluster to a directory.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Args;
use indicatif::{HumanBytes, HumanCount};
use serde_json::json;
use weirmq_store::OsDisk;
use weirmq_store::backup::{Contents, Stage, Summary, Target};

use super::Session;
use super::table::{Kind, cell};
use crate::cli::api::{Refusal, Route};
use crate::cli::output::{self, safe};

pub(super) const EXAMPLES: &str =
    "DIR becomes a data directory of one moment, with all that was confirmed before the command began.
Run it again on the same DIR, and it copies only what is new. An interrupted run leaves the last backup whole.

Examples:
  weirmq backup /backup/weirmq
  weirmq backup /backup/weirmq --max-rate 50MB --url https://mq.example.com:15671 --user admin";

/// How often a transfer may break off, as it does when a cluster's leader changes.
const MAX_ATTEMPTS: u32 = 4;
const RETRY_AFTER: Duration = Duration::from_millis(500);

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// A new or empty directory, or that of an earlier backup
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Copy at most this much a second, such as 50MB
    #[arg(long, value_name = "SIZE", value_parser = rate)]
    max_rate: Option<u64>,
}

/// The broker cuts off a client whose socket hardly drains.
fn rate(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<bytesize::ByteSize>()?.as_u64();
    if bytes >= 1_000_000 { Ok(bytes) } else { Err("it must be at least 1MB".to_owned()) }
}

pub(super) fn run(session: &Session, options: &Options) -> Result<()> {
    if session.chosen_vhost().is_some() {
        output::note("A backup holds every vhost, whichever is named.");
    }
    let disk = Arc::new(lock(session, &options.directory)?);
    let summary = copy(session, options, &disk);
    let Summary { report, at_ms, bytes, copied_bytes } = summary.context("the backup has not been made")?;
    if session.json {
        return output::json(&json!({
            "directory": options.directory.to_string_lossy(),
            "at": at_ms,
            "bytes": bytes,
            "copied_bytes": copied_bytes,
            "messages": report.items,
            "timers": report.timers,
            "ids": report.keys,
        }));
    }
    let [messages, timers, ids] = [report.items, report.timers, report.keys].map(HumanCount);
    session.done(format_args!(
        "{} holds the broker as of {}: stored messages {messages}, timers {timers}, ids {ids}. Copied {} of {}",
        options.directory.display(),
        cell(&at_ms.into(), Kind::TimeMs),
        HumanBytes(copied_bytes),
        HumanBytes(bytes)
    ))
}

fn lock(session: &Session, directory: &Path) -> Result<OsDisk> {
    // Locking for good leaves a file, which a directory that is refused should not get.
    let seen = if directory.exists() { Contents::of(&OsDisk::open_existing(directory)?)? } else { Contents::Nothing };
    let path = directory.display();
    match seen {
        Contents::Nothing | Contents::Backup | Contents::UsedBackup => {}
        Contents::Data => bail!("{path} holds a broker's data, and is no backup; choose a new or empty directory"),
        Contents::Other => bail!("{path} holds other files, and is no backup; choose a new or empty directory"),
    }
    let disk = OsDisk::open(directory)?;
    if Contents::of(&disk)? == Contents::UsedBackup {
        session.confirm(format_args!("replace {path}, on which a broker has run since it was backed up"))?;
    }
    Ok(disk)
}

fn copy(session: &Session, options: &Options, disk: &Arc<OsDisk>) -> Result<Summary> {
    let (bar, mut shown) = (output::progress("{msg:9} {wide_bar} {bytes} of {total_bytes}, {eta} left")?, None);
    let mut progress = |stage, done_bytes, total_bytes| {
        if shown.replace(stage) != Some(stage) {
            bar.reset();
            bar.set_message(match stage {
                Stage::Reading => "Reading",
                Stage::Copying => "Copying",
                Stage::Verifying => "Verifying",
            });
        }
        bar.set_length(total_bytes);
        bar.set_position(done_bytes);
    };
    let mut attempt = 1;
    loop {
        let target = Target::open(disk.clone(), &mut progress)?;
        let answer = match session.api.download(&Route::new(["backup"]), &target.request()) {
            Err(error) if [404, 405].iter().any(|status| Refusal::has(&error, *status)) => {
                return Err(error.context("this broker is RabbitMQ, or a release of WeirMQ without backups"));
            }
            answer => answer?,
        };
        let mut stream =
            Transfer { answer, max_rate: options.max_rate, next_at: Instant::now(), has_broken_off: false };
        match target.receive(&mut stream, &mut progress) {
            Err(error) if stream.has_broken_off && attempt < MAX_ATTEMPTS => {
                bar.suspend(|| output::note(format_args!("Trying again: {}", safe(&error.to_string()))));
                std::thread::sleep(RETRY_AFTER);
                attempt += 1;
            }
            Err(error) if error.is_damage() => {
                return Err(error).context("the broker has sent a damaged file; run `weirmq check` on its own data");
            }
            summary => return Ok(summary?),
        }
    }
}

/// The broker's answer, at no more than a rate.
struct Transfer<R> {
    answer: R,
    max_rate: Option<u64>,
    next_at: Instant,
    has_broken_off: bool,
}

impl<R: Read> Read for Transfer<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        /// Time that was not used counts for this long, which makes up for sleeps that overrun.
        const CREDIT: Duration = Duration::from_millis(20);
        let count = match self.answer.read(buffer) {
            Ok(0) if !buffer.is_empty() => Err(io::ErrorKind::UnexpectedEof.into()),
            read => read,
        };
        let count = count.map_err(|cause| {
            self.has_broken_off = true;
            io::Error::other(format!("the transfer broke off: {cause}"))
        })?;
        if let Some(rate) = self.max_rate {
            let now = Instant::now();
            self.next_at = self.next_at.max(now - CREDIT) + Duration::from_secs_f64(count as f64 / rate as f64);
            std::thread::sleep(self.next_at.saturating_duration_since(now));
        }
        Ok(count)
    }
}
