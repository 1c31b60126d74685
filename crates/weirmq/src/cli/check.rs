//! `weirmq check`: verifies a stopped broker's data directory, and copies what is intact to a new one.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use indicatif::HumanCount;
use weirmq_server::check::{self, Damage};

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
    let report = check::run(&options.data_dir, options.salvage.as_deref(), &mut |done_bytes, total_bytes| {
        bar.set_length(total_bytes);
        bar.set_position(done_bytes);
    });
    bar.finish_and_clear();
    let (report, mut out) = (report?, io::stdout().lock());

    for damage in &report.damage {
        writeln!(out, "{}", safe(&describe(damage)))?;
    }
    let [items, timers, batches, keys] = [report.messages, report.timers, report.batches, report.ids].map(HumanCount);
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

fn describe(Damage { description, owner, lost }: &Damage) -> String {
    if lost.is_none() && owner.is_none() {
        return description.clone();
    }
    let lost = lost.map(|lost| format!("up to {} ", HumanCount(lost))).unwrap_or_default();
    let owner = owner.as_ref().map(|owner| format!(" of {owner}")).unwrap_or_default();
    format!("{description}; {lost}messages{owner} are lost")
}
