//! `weirmq check`: verifies a stopped broker's data directory, and copies what is intact to a new one.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use indicatif::HumanCount;
use weirmq_core::{StreamId, stream_names};
use weirmq_store::{Damage, OsDisk, Report};

use super::output::{self, safe};

#[derive(clap::Args)]
pub(super) struct Options {
    /// The data directory, which no broker may be using
    #[arg(long, env = "WEIRMQ_DATA_DIR", value_name = "DIR", default_value = "./weirmq-data")]
    data_dir: PathBuf,
    /// Also copy all that is intact to this new or empty directory
    #[arg(long, value_name = "NEW_DIR")]
    salvage: Option<PathBuf>,
}

pub(super) fn run(options: &Options) -> Result<()> {
    let bar = output::progress("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    let report = read(options, &mut |done_bytes, total_bytes| {
        bar.set_length(total_bytes);
        bar.set_position(done_bytes);
    });
    bar.finish_and_clear();
    let (report, mut out) = (report?, io::stdout().lock());

    let owner_of = stream_names(report.state.as_deref().unwrap_or_default());
    for damage in &report.damage {
        let owner = damage.stream.and_then(|stream| owner_of(StreamId(stream)));
        writeln!(out, "{}", safe(&describe(damage, owner)))?;
    }
    let [items, timers, batches, keys] = [report.items, report.timers, report.batches, report.keys].map(HumanCount);
    writeln!(out, "Intact: stored messages {items}, timers {timers}, ids {keys}, journal batches {batches}")?;
    let (directory, places) = (options.data_dir.display(), report.damage.len());
    if let Some(target) = &options.salvage {
        writeln!(out, "All of that is now in {0}. To use it: weirmq serve --data-dir {0}", target.display())?;
    }
    let noun = if places == 1 { "place" } else { "places" };
    let cure = if options.salvage.is_some() {
        "what was there is not in the copy"
    } else {
        "--salvage NEW_DIR copies what is intact"
    };
    ensure!(places == 0, "{directory} is damaged in {places} {noun}; {cure}");
    Ok(writeln!(out, "{directory} has no damage")?)
}

fn read(options: &Options, progress: weirmq_store::Progress) -> Result<Report> {
    let disk = Arc::new(OsDisk::open_existing(&options.data_dir)?);
    let Some(target) = &options.salvage else { return Ok(weirmq_store::check(disk, progress)?) };
    ensure!(
        target.canonicalize().ok() != Some(options.data_dir.canonicalize()?),
        "--salvage needs another directory than --data-dir"
    );
    Ok(weirmq_store::salvage(disk, Arc::new(OsDisk::open(target)?), progress)?)
}

fn describe(damage: &Damage, owner: Option<String>) -> String {
    let lost =
        damage.positions.as_ref().map(|lost| format!("up to {} ", HumanCount(lost.end.saturating_sub(lost.start))));
    match (lost, owner) {
        (None, None) => damage.to_string(),
        (lost, owner) => {
            let owner = owner.map(|owner| format!(" of {owner}"));
            format!("{damage}; {}messages{} are lost", lost.unwrap_or_default(), owner.unwrap_or_default())
        }
    }
}
