//! What the shovel tells its operator: a running count, and each problem once.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tokio::sync::watch;
use weirmq_client::Status;

use crate::cli::output;

/// How often the count is printed when there is no terminal to redraw it on.
const LOG_INTERVAL: Duration = Duration::from_secs(5);
/// A problem is not repeated within this time, and only so many different ones are shown.
const QUIET_PERIOD: Duration = Duration::from_secs(60);
const PROBLEMS_PER_PERIOD: usize = 20;

pub(super) struct Progress {
    bar: ProgressBar,
    last_log: Instant,
    reported: HashSet<String>,
    reported_since: Instant,
}

impl Progress {
    pub(super) fn start(target: watch::Receiver<Status>) -> Self {
        let style = ProgressStyle::with_template("{spinner} moved {human_pos} in {elapsed} {msg}");
        let bar = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
        bar.enable_steady_tick(Duration::from_millis(200));
        tokio::spawn(follow_target(bar.clone(), target));
        Self { bar, last_log: Instant::now(), reported: HashSet::new(), reported_since: Instant::now() }
    }

    pub(super) fn moved(&self) -> u64 {
        self.bar.position()
    }

    pub(super) fn advance(&mut self, moved: u64, stuck: u64) {
        self.bar.inc(moved);
        let rate = self.moved() as f64 / self.bar.elapsed().as_secs_f64();
        let stuck = if stuck > 0 { format!(", {} stuck", HumanCount(stuck)) } else { String::new() };
        self.bar.set_message(format!("({rate:.1}/s{stuck})"));
        if self.bar.is_hidden() && self.last_log.elapsed() >= LOG_INTERVAL {
            self.last_log = Instant::now();
            self.say(&format!("moved {} {}", HumanCount(self.moved()), self.bar.message()));
        }
    }

    pub(super) fn say(&self, line: &str) {
        say(&self.bar, line);
    }

    pub(super) fn report(&mut self, problem: String) {
        if self.reported_since.elapsed() > QUIET_PERIOD {
            (self.reported, self.reported_since) = (HashSet::new(), Instant::now());
        }
        if self.reported.len() < PROBLEMS_PER_PERIOD && !self.reported.contains(&problem) {
            self.say(&problem);
            self.reported.insert(problem);
        }
    }

    pub(super) fn finish(&self) {
        self.bar.finish_and_clear();
        let summary = format!("moved {} in {:.1} s", messages(self.moved()), self.bar.elapsed().as_secs_f64());
        // A closed pipe is no reason to call the move a failure.
        drop(output::line(summary));
    }
}

pub(super) fn messages(count: u64) -> String {
    format!("{} message{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Names and reasons come from brokers and their users, and must not drive the terminal.
fn say(bar: &ProgressBar, line: &str) {
    bar.suspend(|| output::note(output::safe(line)));
}

async fn follow_target(bar: ProgressBar, mut status: watch::Receiver<Status>) {
    let mut last = String::new();
    while status.changed().await.is_ok() {
        let line = match &*status.borrow_and_update() {
            Status::Blocked(reason) => format!("the target has stopped taking messages: {reason}"),
            Status::Reconnecting(reason) => format!("reconnecting to the target: {reason}"),
            _ => "the target is taking messages again".to_owned(),
        };
        if line != last {
            say(&bar, &line);
            last = line;
        }
    }
}
