//! The console's sessions: how long they last, and two brokers on one host.

use std::collections::BTreeMap;

use crate::harness::*;

pub(crate) const LOGIN: &str = r#"{"username": "guest", "password": "guest"}"#;

/// The cookies of one host, which a browser sends to all of its ports. It heeds no `Max-Age` but zero.
#[derive(Default)]
struct Browser(BTreeMap<String, String>);

impl Browser {
    fn send(&mut self, server: &Server, method: &str, path: &str, body: &str) -> u16 {
        let cookies = self.0.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("; ");
        let (status, headers, _) =
            server.request(method, &format!("/api/{path}"), &[("cookie", &cookies)], body.as_bytes());
        for line in headers.get_all("set-cookie").iter().map(|line| line.to_str().unwrap()) {
            let (name, value) = line.split(';').next().unwrap().split_once('=').unwrap();
            match line.contains("Max-Age=0;") {
                true => self.0.remove(name),
                false => self.0.insert(name.to_owned(), value.to_owned()),
            };
        }
        status
    }

    fn is_logged_in(&mut self, server: &Server) -> bool {
        self.send(server, "GET", "whoami", "") == 200
    }
}

#[test]
fn two_brokers_on_one_host_keep_their_sessions_apart() {
    let (servers, mut browser) = ([Server::start(), Server::start()], Browser::default());
    for server in &servers {
        assert_eq!(browser.send(server, "POST", "login", LOGIN), 200);
    }
    assert_eq!(servers.each_ref().map(|server| browser.is_logged_in(server)), [true, true]);
    browser.send(&servers[0], "POST", "logout", "");
    assert_eq!(servers.each_ref().map(|server| browser.is_logged_in(server)), [false, true]);
}

#[test]
fn a_session_expires_in_the_broker_whatever_the_browser_keeps() {
    let (lasting, brief) = (
        Server::with_config("management.login_session_timeout = 60"),
        Server::with_config("management.login_session_timeout = 1s"),
    );
    let mut browser = Browser::default();
    for server in [&lasting, &brief] {
        assert_eq!(browser.send(server, "POST", "login", LOGIN), 200);
    }
    eventually(|| (!browser.is_logged_in(&brief)).then_some(()));
    assert!(browser.is_logged_in(&lasting));
    let headers = lasting.request("POST", "/api/login", &[("x-forwarded-proto", "https")], LOGIN.as_bytes()).1;
    assert!(headers["set-cookie"].to_str().unwrap().ends_with("Max-Age=3600; HttpOnly; SameSite=Strict; Secure"));
}
