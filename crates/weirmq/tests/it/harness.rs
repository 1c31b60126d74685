//! A private broker in one line, and short ways to talk to it.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use weirmq_client::lapin::message::Delivery;
use weirmq_client::lapin::options::{BasicGetOptions, BasicPublishOptions};
use weirmq_client::lapin::{self, BasicProperties, Channel, Connection};

/// Long enough for a busy machine. No test passes by waiting this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A broker whose configuration has this key listens where that says, and so in the same place after a restart.
pub(crate) const FIXED_PORT: &str = "listeners.tcp.fixed";

pub(crate) fn weirmq() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weirmq"));
    let is_setting = |name: &str| name.starts_with("WEIRMQ_") || name.starts_with("RABBITMQ_DEFAULT_");
    std::env::vars().filter(|(name, _)| is_setting(name)).for_each(|(name, _)| _ = command.env_remove(name));
    command
}

/// Whether it has succeeded, then its output and its errors.
pub(crate) fn finish(command: &mut Command, input: &str) -> (bool, String, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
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

    pub(crate) fn broker(&self) -> weirmq_client::Broker {
        weirmq_client::Broker::new(self.url("amqp")).unwrap()
    }

    pub(crate) async fn connect_as(&self, login: &str, vhost: &str) -> lapin::Result<Connection> {
        Connection::connect(&format!("amqp://{login}@{}/{vhost}", self.address("amqp")), Default::default()).await
    }

    /// A channel with confirms. Its connection lasts as long as the test.
    pub(crate) async fn channel(&self) -> Channel {
        confirming(Box::leak(Box::new(self.broker().connect().await.unwrap()))).await
    }

    /// The status, the headers and the body of any request.
    pub(crate) fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> (u16, ureq::http::HeaderMap, String) {
        let agent: ureq::Agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url("http")));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (parts, mut body) = agent.run(request.body(body).unwrap()).unwrap().into_parts();
        (parts.status.as_u16(), parts.headers, body.with_config().limit(1 << 30).read_to_string().unwrap())
    }

    /// A request to the API as `user:password`.
    pub(crate) fn api_as(&self, login: &str, method: &str, path: &str, body: Value) -> (u16, Value) {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (status, _, text) =
            self.request(method, &format!("/api{path}"), &[("authorization", &basic(login))], body.as_bytes());
        (status, serde_json::from_str(&text).unwrap_or(text.into()))
    }

    pub(crate) fn api(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        self.api_as("guest:guest", method, path, body)
    }

    /// A request that has to succeed.
    #[track_caller]
    pub(crate) fn must(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, answer) = self.api(method, path, body);
        assert!(status < 300, "{method} {path}: {status} {answer}");
        answer
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.must("GET", path, Value::Null)
    }

    #[track_caller]
    pub(crate) fn declare(&self, queue: &str, arguments: Value) {
        self.must("PUT", &format!("/queues/%2F/{queue}"), json!({"durable": true, "arguments": arguments}));
    }

    /// Publishes a persistent message to a queue over HTTP.
    #[track_caller]
    pub(crate) fn publish(&self, queue: &str, payload: &str, headers: Value) {
        let properties = json!({"delivery_mode": 2, "headers": headers});
        let message =
            json!({"routing_key": queue, "payload": payload, "payload_encoding": "string", "properties": properties});
        self.must("POST", "/exchanges/%2F/amq.default/publish", message);
    }

    /// Takes up to so many messages of a queue, and rejects them.
    #[track_caller]
    pub(crate) fn reject(&self, queue: &str, count: usize) {
        let body = json!({"count": count, "ackmode": "reject_requeue_false", "encoding": "auto"});
        self.must("POST", &format!("/queues/%2F/{queue}/get"), body);
    }

    /// Declares a queue that keeps so many dead letters, `k0` and on, because its exchange `gone` does not exist.
    #[track_caller]
    pub(crate) fn keep_dead_letters(&self, queue: &str, count: usize) {
        self.declare(queue, json!({"x-dead-letter-exchange": "gone", "x-dead-letter-strategy": "at-least-once"}));
        (0..count).for_each(|number| self.publish(queue, &format!("k{number}"), json!({})));
        self.reject(queue, count);
        eventually(|| (self.get(&format!("/queues/%2F/{queue}"))["messages_kept"] == count).then_some(()));
    }

    /// A connection that tells the broker its name.
    pub(crate) async fn connect_named(&self, login: &str, name: &str) -> Connection {
        let properties = lapin::ConnectionProperties::default().with_connection_name(name.into());
        Connection::connect(&format!("amqp://{login}@{}/%2F", self.address("amqp")), properties).await.unwrap()
    }

    #[track_caller]
    pub(crate) fn count(&self, queue: &str) -> u64 {
        self.get(&format!("/queues/%2F/{queue}"))["messages"].as_u64().unwrap()
    }

    /// The bodies of the first thousand messages of a queue, which stay there.
    #[track_caller]
    pub(crate) fn bodies(&self, queue: &str) -> Vec<String> {
        column(&self.get(&format!("/queues/%2F/{queue}/messages?limit=1000"))["items"], "payload")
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
    pub(crate) fn export(&self, queue: &str) -> Vec<Value> {
        let untimed = |line: &str| {
            let mut message: Value = serde_json::from_str(line).unwrap();
            message["enqueued_at"].take();
            message
        };
        self.run(&format!("queues export {queue}"), "").1.lines().map(untimed).collect()
    }

    /// Adds a user whose password is `secret`, with these three patterns in a vhost.
    pub(crate) fn add_user(&self, name: &str, tags: &str, vhost: &str, [configure, write, read]: [&str; 3]) {
        self.must("PUT", &format!("/users/{name}"), json!({"password": "secret", "tags": tags}));
        self.must(
            "PUT",
            &format!("/permissions/{vhost}/{name}"),
            json!({"configure": configure, "write": write, "read": read}),
        );
    }

    /// Runs an admin command, whose words are separated by spaces.
    pub(crate) fn run(&self, words: &str, input: &str) -> (bool, String, String) {
        finish(weirmq().current_dir(&self.directory).env("WEIRMQ_URL", self.url("http")).args(words.split(' ')), input)
    }
}

/// Runs a job to its end.
pub(crate) fn job(server: &Server, path: &str, body: Value) -> Value {
    let (status, started) = server.api("POST", &format!("/queues/%2F/{path}"), body);
    assert_eq!(status, 202, "{started}");
    eventually(|| {
        Some(server.get(&format!("/jobs/{}", started["id"].as_str().unwrap()))).filter(|job| job["state"] != "running")
    })
}

/// A name as a segment of a path, or as the value of a parameter.
pub(crate) fn encoded(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

/// The status and the code of a refusal, as in `409 preview_expired`.
pub(crate) fn refusal((status, body): (u16, Value)) -> String {
    format!("{status} {}", body["code"].as_str().unwrap_or_else(|| panic!("{status} {body}")))
}

pub(crate) fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

/// One text field of each item of a list.
pub(crate) fn column(items: &Value, field: &str) -> Vec<String> {
    items.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()).collect()
}

pub(crate) async fn confirming(connection: &Connection) -> Channel {
    let channel = connection.create_channel().await.unwrap();
    channel.confirm_select(Default::default()).await.unwrap();
    channel
}

pub(crate) fn persistent() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2)
}

/// Publishes, and returns whether the broker has confirmed.
pub(crate) async fn send(
    channel: &Channel,
    (exchange, key): (&str, &str),
    body: &[u8],
    properties: BasicProperties,
) -> lapin::Result<bool> {
    Ok(channel
        .basic_publish(exchange.into(), key.into(), BasicPublishOptions::default(), body, properties)
        .await?
        .await?
        .is_ack())
}

/// Publishes the numbers from zero on, padded to `size`, and waits for the confirms.
pub(crate) async fn fill(channel: &Channel, route: (&str, &str), count: usize, size: usize) {
    let sends =
        (0..count).map(async |number| send(channel, route, format!("{number:<size$}").as_bytes(), persistent()).await);
    let confirms = futures_util::StreamExt::buffered(futures_util::stream::iter(sends), 200);
    assert!(futures_util::StreamExt::all(confirms, async |confirmed| confirmed.unwrap()).await);
}

pub(crate) async fn take(channel: &Channel, queue: &str) -> Option<Delivery> {
    channel.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await.unwrap().map(|message| message.delivery)
}
