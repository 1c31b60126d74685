//! A private broker in one line, and short ways to talk to it.

mod amqp;
mod api;
mod command;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub(crate) use self::amqp::*;
pub(crate) use self::api::*;
pub(crate) use self::command::*;

pub(crate) const HOUR_MS: u64 = 3_600_000;

/// Long enough for a busy machine. No test passes by waiting this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A broker whose configuration has this key listens where that says, and so in the same place after a restart.
pub(crate) const FIXED_PORT: &str = "listeners.tcp.fixed";

pub(crate) fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// Asks until there is an answer.
#[track_caller]
pub(crate) fn eventually<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(began.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub(crate) struct Server {
    pub(crate) directory: TempDir,
    child: Child,
    /// What it has printed.
    urls: Vec<String>,
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}

impl Server {
    pub(crate) fn start() -> Self {
        Self::with_config("")
    }

    pub(crate) fn with_config(config: &str) -> Self {
        Self::in_directory(tempfile::tempdir().unwrap(), config)
    }

    /// The broker runs in `directory`, and keeps its data in `data` there.
    pub(crate) fn in_directory(directory: TempDir, config: &str) -> Self {
        std::fs::write(directory.path().join("weirmq.conf"), config).unwrap();
        let (child, urls) = Self::launch(&directory, Self::command(&directory));
        Self { directory, child, urls }
    }

    /// A broker with more flags or variables.
    pub(crate) fn with_command(adapt: impl FnOnce(&mut Command)) -> Self {
        let (directory, mut command) = (tempfile::tempdir().unwrap(), weirmq());
        adapt(command.current_dir(&directory).arg("serve"));
        let (child, urls) = Self::launch(&directory, command);
        Self { directory, child, urls }
    }

    /// A broker that may not open more than so many files and sockets.
    pub(crate) fn with_file_limit(files: u32) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut shell = Command::new("sh");
        shell.current_dir(&directory).args(["-c", &format!(r#"ulimit -n {files} && exec "$0" serve "$@""#)]);
        shell.args([env!("CARGO_BIN_EXE_weirmq"), "--data-dir", "data"]);
        let (child, urls) = Self::launch(&directory, shell);
        Self { directory, child, urls }
    }

    pub(crate) fn command(directory: &TempDir) -> Command {
        let mut command = weirmq();
        command.current_dir(directory).args(["serve", "--config", "weirmq.conf", "--data-dir", "data"]);
        command
    }

    fn launch(directory: &TempDir, mut command: Command) -> (Child, Vec<String>) {
        let log = std::fs::File::options().create(true).append(true).open(directory.path().join("log")).unwrap();
        let config = std::fs::read_to_string(directory.path().join("weirmq.conf")).unwrap_or_default();
        if !config.contains(FIXED_PORT) {
            command.args(["--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]);
        }
        command.stdout(Stdio::piped()).stderr(log);
        let mut child = command.spawn().unwrap();
        // The broker prints all of its URLs with one write.
        let mut output = BufReader::new(child.stdout.take().unwrap());
        let urls: Vec<_> = String::from_utf8_lossy(output.fill_buf().unwrap())
            .lines()
            .skip(1)
            .map(|line| line.trim().to_owned())
            .collect();
        if urls.is_empty() {
            let _ = (child.kill(), child.wait());
            panic!("{}", std::fs::read_to_string(directory.path().join("log")).unwrap());
        }
        (child, urls)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.path("log")).unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.child.wait().unwrap()
    }

    pub(crate) fn start_again(&mut self) {
        (self.child, self.urls) = Self::launch(&self.directory, Self::command(&self.directory));
    }

    pub(crate) fn config(&self) -> String {
        std::fs::read_to_string(self.path("weirmq.conf")).unwrap()
    }

    pub(crate) fn start_again_with(&mut self, config: &str) {
        std::fs::write(self.path("weirmq.conf"), config).unwrap();
        self.start_again();
    }

    /// `kill -9`, and a new start on other ports.
    pub(crate) fn crash(&mut self) {
        self.stop(Signal::KILL);
        self.start_again();
    }

    pub(crate) fn url(&self, scheme: &str) -> &str {
        self.urls.iter().find(|url| url.starts_with(&format!("{scheme}://"))).unwrap()
    }

    pub(crate) fn address(&self, scheme: &str) -> &str {
        &self.url(scheme)[scheme.len() + 3..]
    }
}
