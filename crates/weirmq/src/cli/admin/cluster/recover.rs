//! `weirmq cluster recover`: says what may be lost, asks, and makes a stopped member a single node.

use std::path::Path;

use anyhow::Result;
use weirmq_server::survivor::{self, Survivor};

use super::super::Target;
use super::super::table::{Kind, cell};
use crate::cli::output::{self, safe};

pub(super) fn run(target: &Target, data_dir: &Path) -> Result<()> {
    let survivor = survivor::open(data_dir)?;
    let Survivor { name, others, last_change, last_entry: (term, index), .. } = &survivor;
    let (time, others) = (cell(&last_change.0.into(), Kind::TimeMs), others.join(", "));
    for line in [
        format!("{name} has the cluster's data up to {time} (term {term}, entry {index})."),
        "Of several survivors, choose the one with the highest term, and then the highest entry.".to_owned(),
        "Whatever the cluster did after that is lost, even if it was confirmed. Messages that were acknowledged or \
         cancelled after that come back, perhaps without the redelivered flag."
            .to_owned(),
        format!("The other members ({others}) must never start again with their data, or two brokers may serve."),
    ] {
        output::note(safe(&line));
    }
    target.confirm(format_args!("make {name} a single node, for good"))?;
    survivor.make_single()?;
    let directory = data_dir.display();
    output::line(safe(&format!("Start it without the cluster's settings: weirmq serve --data-dir {directory}")))
}
