//! Running the command line.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{Server, eventually};

pub(crate) fn weirmq() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weirmq"));
    let is_setting = |name: &str| name.starts_with("WEIRMQ_") || name.starts_with("RABBITMQ_DEFAULT_");
    for (name, _) in std::env::vars().filter(|(name, _)| is_setting(name)) {
        command.env_remove(name);
    }
    command
}

/// Whether it has succeeded, then its output and its errors.
pub(crate) fn finish(command: &mut Command, input: &str) -> (bool, String, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

/// The same lines, with single spaces between their words.
pub(crate) fn squeezed(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

/// A command that runs beside the test. Dropping it kills it, so it does not outlive a test that fails.
pub(crate) struct Background(pub(crate) Child);

impl Background {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Waits for its end.
    #[track_caller]
    pub(crate) fn succeeds(&mut self) -> bool {
        eventually(|| self.0.try_wait().unwrap()).success()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

impl Server {
    /// Runs an admin command, whose words are separated by spaces.
    pub(crate) fn run(&self, words: &str, input: &str) -> (bool, String, String) {
        finish(weirmq().current_dir(&self.directory).env("WEIRMQ_URL", self.url("http")).args(words.split(' ')), input)
    }

    /// Puts messages in a queue. Each is the fields of an export's line that are not to be empty.
    #[track_caller]
    pub(crate) fn import(&self, queue: &str, messages: &[Value]) {
        let line = |given: &Value| {
            let mut line = json!({"routing_key": "", "properties": {}, "payload": "", "payload_encoding": "string"});
            given.as_object().unwrap().iter().for_each(|(name, value)| line[name] = value.clone());
            format!("{line}\n")
        };
        let (succeeded, _, errors) =
            self.run(&format!("queues import {queue}"), &String::from_iter(messages.iter().map(line)));
        assert!(succeeded, "{errors}");
    }

    /// A queue's messages with the types of their headers, and without the times at which they came.
    #[track_caller]
    pub(crate) fn export(&self, queue: &str) -> Vec<Value> {
        let untimed = |line: &str| {
            let mut message: Value = serde_json::from_str(line).unwrap();
            message["enqueued_at"].take();
            message
        };
        let (succeeded, lines, errors) = self.run(&format!("queues export {queue}"), "");
        assert!(succeeded, "{errors}");
        lines.lines().map(untimed).collect()
    }

    /// The bodies of all of a queue's messages. It repeats an export that a change of leader interrupts.
    #[track_caller]
    pub(crate) fn all_bodies(&self, queue: &str) -> Vec<String> {
        let lines = eventually(|| {
            let (succeeded, lines, _) = self.run(&format!("queues export {queue}"), "");
            succeeded.then_some(lines)
        });
        let body = |line| serde_json::from_str::<Value>(line).unwrap()["payload"].as_str().unwrap().to_owned();
        lines.lines().map(body).collect()
    }
}
