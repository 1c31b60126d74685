//! What a move tells its operator: a running count, and each problem once.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::cli::output;

/// How often the count is printed when there is no terminal to redraw it on.
const LOG_INTERVAL: Duration = Duration::from_secs(5);
/// A problem is not repeated within this time, and only so many different ones are shown.
const QUIET_PERIOD: Duration = Duration::from_secs(60);
const PROBLEMS_PER_PERIOD: usize = 20;

/// Clones are handles to the same one.
#[derive(Clone)]
pub(crate) struct Progress {
    bar: ProgressBar,
    log: Rc<RefCell<Log>>,
}

struct Log {
    status: String,
    /// The count and the status that were last printed, and when.
    printed: (u64, String),
    printed_at: Instant,
    reported: HashSet<String>,
    reported_since: Instant,
}

impl Progress {
    pub(crate) fn start() -> Self {
        let style = ProgressStyle::with_template("{spinner} moved {human_pos} in {elapsed} {wide_msg}");
        let bar = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
        bar.enable_steady_tick(Duration::from_millis(200));
        let log = Log {
            status: String::new(),
            printed: (0, String::new()),
            printed_at: Instant::now(),
            reported: HashSet::new(),
            reported_since: Instant::now(),
        };
        Self { bar, log: Rc::new(log.into()) }
    }

    pub(crate) fn moved(&self) -> u64 {
        self.bar.position()
    }

    pub(super) fn advance(&self, moved: u64) {
        self.bar.inc(moved);
        self.show();
    }

    /// Sets what stands after the count.
    pub(crate) fn set_status(&self, status: String) {
        self.log.borrow_mut().status = status;
        self.show();
    }

    fn show(&self) {
        let (moved, mut log) = (self.moved(), self.log.borrow_mut());
        let rate = moved as f64 / self.bar.elapsed().as_secs_f64();
        self.bar.set_message(format!("({rate:.1}/s) {}", output::safe(&log.status)));
        let is_news = (moved, &log.status) != (log.printed.0, &log.printed.1);
        if self.bar.is_hidden() && is_news && log.printed_at.elapsed() >= LOG_INTERVAL {
            (log.printed, log.printed_at) = ((moved, log.status.clone()), Instant::now());
            self.say(format!("moved {} {}", HumanCount(moved), self.bar.message()).trim_end());
        }
    }

    /// Names and reasons come from brokers and their users, and must not drive the terminal.
    pub(crate) fn say(&self, line: &str) {
        self.bar.suspend(|| output::note(output::safe(line)));
    }

    pub(crate) fn report(&self, problem: String) {
        let mut log = self.log.borrow_mut();
        if log.reported_since.elapsed() > QUIET_PERIOD {
            (log.reported, log.reported_since) = (HashSet::new(), Instant::now());
        }
        if log.reported.len() < PROBLEMS_PER_PERIOD && !log.reported.contains(&problem) {
            self.say(&problem);
            log.reported.insert(problem);
        }
    }

    /// Clears the count from the terminal, and returns it in words.
    pub(crate) fn finish(&self) -> String {
        self.bar.finish_and_clear();
        format!("moved {} in {:.1} s", messages(self.moved()), self.bar.elapsed().as_secs_f64())
    }
}

pub(crate) fn messages(count: u64) -> String {
    format!("{} message{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
