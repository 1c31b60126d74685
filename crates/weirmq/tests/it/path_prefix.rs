//! The API and the console under `management.path_prefix`.

use std::io::{Read, Write};

use crate::harness::*;

#[test]
fn everything_is_served_under_the_prefix_and_only_monitoring_beside_it() {
    let server = Server::with_config("management.path_prefix = /ops/mq");
    let login = basic("guest:guest");
    let status = |method, path| server.request(method, path, &[("authorization", &login)], b"").0;
    assert_eq!(status("PUT", "/ops/mq/api/queues/%2F/q"), 201);
    for path in ["/ops/mq/", "/ops/mq/main.js", "/ops/mq/api/queues/?page=1", "/ops/mq/metrics", "/metrics", "/health"]
    {
        assert_eq!(status("GET", path), 200, "{path}");
    }
    for path in ["/api/queues", "/main.js", "/ops", "/ops/mqx/api/queues", "/ops/mqapi/queues"] {
        assert_eq!(status("GET", path), 404, "{path}");
    }
    let url = format!("{}/ops/mq", server.url("http"));
    let (has_succeeded, listed, errors) =
        finish(weirmq().env("WEIRMQ_URL", url).args(["queues", "list", "--json"]), "");
    assert!(has_succeeded, "{errors}");
    assert_eq!(column(&serde_json::from_str(&listed).unwrap(), "name"), ["q"]);
}

#[test]
fn a_browser_is_led_to_the_console_and_its_cookie_stays_there() {
    let server = Server::with_config("management.path_prefix = /mq");
    for path in ["/", "/mq"] {
        let (mut stream, mut answer) = (std::net::TcpStream::connect(server.address("http")).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 307") && answer.contains("\r\nlocation: /mq/\r\n"), "{answer}");
    }
    let (_, headers, _) =
        server.request("POST", "/mq/api/login", &[], br#"{"username": "guest", "password": "guest"}"#);
    assert!(headers["set-cookie"].to_str().unwrap().contains("; Path=/mq;"));
}
