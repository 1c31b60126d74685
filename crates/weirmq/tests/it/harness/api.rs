//! Talking to a broker over HTTP.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Server, eventually};

impl Server {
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

    /// A `GET` of any path as `guest`, with the answer as [`request`](Self::request) gives it.
    pub(crate) fn fetch(&self, path: &str) -> (u16, ureq::http::HeaderMap, String) {
        self.request("GET", path, &[("authorization", &basic("guest:guest"))], b"")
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

    #[track_caller]
    pub(crate) fn count(&self, queue: &str) -> u64 {
        self.get(&format!("/queues/%2F/{queue}"))["messages"].as_u64().unwrap()
    }

    /// The bodies of the first thousand messages of a queue, which stay there.
    #[track_caller]
    pub(crate) fn bodies(&self, queue: &str) -> Vec<String> {
        column(&self.get(&format!("/queues/%2F/{queue}/messages?limit=1000"))["items"], "payload")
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
