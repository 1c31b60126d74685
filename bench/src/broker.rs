//! A private broker, and its memory and disk as seen from outside.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) struct Broker {
    process: Process,
    /// Dropped after the process that uses it.
    directory: TempDir,
    flags: &'static [&'static str],
}

pub(crate) struct Process {
    child: Child,
    pub(crate) amqp: String,
    pub(crate) http: String,
    pub(crate) start_time: Duration,
    peak_bytes: Arc<AtomicU64>,
}

impl std::ops::Deref for Broker {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        RUNNING.lock().unwrap().retain(|(pid, _)| *pid != self.child.id());
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// Each broker with its data directory.
static RUNNING: Mutex<Vec<(u32, PathBuf)>> = Mutex::new(Vec::new());

pub(crate) fn signal(pid: u32, signal: &str) {
    Command::new("kill").args([signal, &pid.to_string()]).status().unwrap();
}

/// A release build aborts on a panic, and drops nothing.
pub(crate) fn end_brokers_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        for (pid, data) in RUNNING.lock().unwrap().iter() {
            signal(*pid, "-KILL");
            let _ = std::fs::remove_dir_all(data);
        }
    }));
}

/// The sum of these sizes in the process's status.
fn status_bytes(pid: u32, fields: &[&str]) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = |field| {
        status.lines().find_map(|line| line.strip_prefix(field))?.trim_end_matches("kB").trim().parse::<u64>().ok()
    };
    Some(fields.iter().copied().map(kib).sum::<Option<u64>>()? * 1024)
}

pub(crate) fn anonymous_bytes(pid: u32) -> Option<u64> {
    status_bytes(pid, &["RssAnon:", "RssShmem:"])
}

/// The time that the threads of a process have run.
pub(crate) fn cpu_time(pid: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let run_ns = threads.filter_map(|thread| {
        std::fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    });
    Duration::from_nanos(run_ns.sum())
}

fn size(path: &Path) -> u64 {
    path.read_dir().map_or_else(
        |_| path.metadata().map_or(0, |file| file.len()),
        |entries| entries.flatten().map(|entry| size(&entry.path())).sum(),
    )
}

pub(crate) fn binary() -> PathBuf {
    let path = std::env::var_os("WEIRMQ_BIN")
        .map_or_else(|| std::env::current_exe().unwrap().with_file_name("weirmq"), PathBuf::from);
    assert!(path.is_file(), "there is no broker at {}: build it, or set WEIRMQ_BIN", path.display());
    path
}

impl Process {
    pub(crate) fn start(data: &Path, flags: &[&str]) -> Self {
        let (began, listen) =
            (Instant::now(), ["--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0", "--log-level", "error"]);
        let mut child = Command::new(binary())
            .arg("serve")
            .arg("--data-dir")
            .arg(data)
            .args(if flags.contains(&"--amqp-listen") { &listen[2..] } else { &listen })
            .args(flags)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        RUNNING.lock().unwrap().push((child.id(), data.to_owned()));
        let mut urls =
            BufReader::new(child.stdout.take().unwrap()).lines().skip(1).map(|line| line.unwrap().trim().to_owned());
        let (amqp, http, peak_bytes) =
            (urls.next().unwrap().replace("amqp://", ""), urls.next().unwrap(), Arc::<AtomicU64>::default());
        let (start_time, pid, peak) = (began.elapsed(), child.id(), Arc::downgrade(&peak_bytes));
        std::thread::spawn(move || {
            while let Some((peak, bytes)) = peak.upgrade().zip(anonymous_bytes(pid)) {
                peak.fetch_max(bytes, Ordering::Relaxed);
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        Self { child, amqp, http, start_time, peak_bytes }
    }

    pub(crate) fn url(&self) -> String {
        format!("amqp://{}", self.amqp)
    }

    /// Sends it a signal, and waits for its end.
    pub(crate) fn stop(&mut self, how: &str) {
        signal(self.child.id(), how);
        self.child.wait().unwrap();
    }

    /// The peak of anonymous memory since this was last asked.
    pub(crate) fn peak_mb(&self) -> u64 {
        self.peak_bytes.swap(0, Ordering::Relaxed).max(anonymous_bytes(self.child.id()).unwrap()) / 1_000_000
    }

    /// Its anonymous memory at this moment.
    pub(crate) fn present_mb(&self) -> u64 {
        anonymous_bytes(self.child.id()).unwrap() / 1_000_000
    }

    /// The kernel's own peak of all resident memory since the start. That is what the watermark is compared with.
    pub(crate) fn resident_peak_mb(&self) -> u64 {
        status_bytes(self.child.id(), &["VmHWM:"]).unwrap() / 1_000_000
    }

    /// What it has read since it started, from files and sockets alike.
    pub(crate) fn read_mb(&self) -> u64 {
        let counters = std::fs::read_to_string(format!("/proc/{}/io", self.child.id())).unwrap();
        counters.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse::<u64>().unwrap() / 1_000_000
    }

    /// Asks for a page, and reads none of it.
    pub(crate) fn ask_and_ignore(&self, path: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.http.trim_start_matches("http://")).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n")
            .unwrap();
        stream
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn cpu_time(&self) -> Duration {
        cpu_time(self.pid())
    }

    /// A refusal is an error, unless a `login` other than guest's is given.
    pub(crate) fn request(&self, login: Option<&str>, method: &str, path: &str, body: &Value) -> String {
        let body = if method == "GET" { String::new() } else { body.to_string() };
        self.send(login, method, path, &body).into_with_config().limit(u64::MAX).read_to_string().unwrap()
    }

    /// Sends a long body, or drops a long answer as it comes.
    pub(crate) fn transfer(&self, method: &str, path: &str, body: &str) {
        std::io::copy(&mut self.send(None, method, path, body).into_reader(), &mut std::io::sink()).unwrap();
    }

    fn send(&self, login: Option<&str>, method: &str, path: &str, body: &str) -> ureq::Body {
        let agent: ureq::Agent =
            ureq::Agent::config_builder().proxy(None).http_status_as_error(login.is_none()).build().into();
        let url = format!("{}{path}", self.http.replace("://", &format!("://{}@", login.unwrap_or("guest:guest"))));
        let request = ureq::http::Request::builder().method(method).uri(url).body(body).unwrap();
        agent.run(request).unwrap().into_body()
    }

    pub(crate) fn api(&self, method: &str, path: &str, body: Value) -> Value {
        serde_json::from_str(&self.request(None, method, &format!("/api{path}"), &body)).unwrap_or_default()
    }

    pub(crate) fn declare(&self, queue: &str, arguments: Value) {
        self.api("PUT", &format!("/queues/%2F/{queue}"), json!({"durable": true, "arguments": arguments}));
    }

    pub(crate) fn count(&self, queue: &str, field: &str) -> u64 {
        self.api("GET", &format!("/queues/%2F/{queue}"), Value::Null)[field].as_u64().unwrap()
    }
}

impl Broker {
    /// With the durable queue `q`.
    pub(crate) fn start(arguments: Value) -> Self {
        Self::with_flags(arguments, &[])
    }

    pub(crate) fn with_flags(arguments: Value, flags: &'static [&'static str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let broker = Self { process: Process::start(directory.path(), flags), directory, flags };
        broker.declare("q", arguments);
        broker
    }

    /// Stops it with a signal, and starts it again.
    pub(crate) fn restart(&mut self, how: &str) -> Duration {
        self.process.stop(how);
        self.process = Process::start(self.directory.path(), self.flags);
        self.start_time
    }

    pub(crate) fn disk_mb(&self) -> u64 {
        size(self.directory.path()) / 1_000_000
    }
}
