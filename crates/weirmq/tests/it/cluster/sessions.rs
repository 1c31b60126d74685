//! A login to the console outlives its leader, and nothing else.

use super::*;

/// The status, the cookie that is set and the body, once no change of leader has interrupted the request.
fn ask(node: &Server, method: &str, path: &str, cookie: &str, body: &str) -> (u16, String, String) {
    let headers = [("cookie", cookie), ("x-requested-with", "test")];
    let send = || node.request(method, &format!("/api/{path}"), &headers, body.as_bytes());
    let (status, headers, body) = eventually(|| Some(send()).filter(|(status, ..)| *status != 503));
    let cookie = headers.get("set-cookie").and_then(|line| line.to_str().unwrap().split(';').next());
    (status, cookie.unwrap_or_default().to_owned(), body)
}

fn log_in(node: &Server, name: &str) -> String {
    let (status, cookie, body) =
        ask(node, "POST", "login", "", &json!({"username": name, "password": "secret"}).to_string());
    assert_eq!(status, 200, "{body}");
    cookie
}

/// It asks for more than a node answers without a leader.
fn is_logged_in(node: &Server, cookie: &str) -> bool {
    ask(node, "GET", "vhosts", cookie, "").0 == 200
}

/// Always with the same hash, which is that of `secret`.
fn put_user(node: &Server, name: &str) {
    let hash = "c2FsdL7ekDhtRQzqi3e4IviIcGXk5avxMsL53M/Mf71Mul41";
    must_with_retries(node, "PUT", &format!("/users/{name}"), json!({"password_hash": hash, "tags": "monitoring"}));
}

#[test]
fn a_session_outlives_every_leader_unless_it_has_been_ended() {
    let mut cluster = Cluster::start();
    let (node, names) = (&cluster.nodes[0], ["kept", "retagged", "left", "changed", "deleted"]);
    names.iter().for_each(|name| put_user(node, name));
    let cookies = names.map(|name| log_in(node, name));
    must_with_retries(node, "PUT", "/users/retagged", json!({"tags": "management"}));
    assert_eq!(ask(&cluster.nodes[1], "POST", "logout", &cookies[2], "").0, 204);
    must_with_retries(node, "PUT", "/users/changed", json!({"password": "another", "tags": "monitoring"}));
    eventually(|| (node.api("DELETE", "/users/deleted", Value::Null).0 != 503).then_some(()));
    // The old password, and the old user, bring no session back.
    names[3..].iter().for_each(|name| put_user(node, name));
    let check = |node: &Server| {
        assert_eq!(cookies.each_ref().map(|cookie| is_logged_in(node, cookie)), [true, true, false, false, false]);
    };

    for signal in [Signal::KILL, Signal::TERM] {
        let leader = cluster.await_whole();
        cluster.nodes[leader].stop(signal);
        others(leader).into_iter().for_each(|node| check(&cluster.nodes[node]));
        cluster.nodes[leader].start_again();
    }
    // Each node in turn gets a snapshot, so that in the end the sessions are in no log.
    for node in 0..3 {
        cluster.await_whole();
        wipe(&mut cluster.nodes[node]);
        cluster.nodes[node].start_again();
    }
    check(&cluster.nodes[cluster.await_whole()]);
}

#[test]
fn a_new_leader_lets_a_session_expire() {
    let mut cluster = Cluster::with_config("management.login_session_timeout = 2s");
    put_user(&cluster.nodes[0], "ops");
    let (cookie, leader) = (log_in(&cluster.nodes[0], "ops"), cluster.await_whole());
    cluster.nodes[leader].stop(Signal::KILL);
    eventually(|| (!is_logged_in(&cluster.nodes[others(leader)[0]], &cookie)).then_some(()));
}

#[test]
fn without_a_leader_a_session_can_watch_the_cluster_and_is_never_told_that_it_has_ended() {
    let mut cluster = Cluster::start();
    put_user(&cluster.nodes[0], "ops");
    let cookie = log_in(&cluster.nodes[0], "ops");
    // A node has replayed the login once it knows a user who was made after it.
    put_user(&cluster.nodes[0], "later");
    eventually(|| (cluster.nodes[0].api_as("later:secret", "GET", "/cluster", Value::Null).0 == 200).then_some(()));
    cluster.nodes[1..].iter_mut().for_each(|node| _ = node.stop(Signal::KILL));
    let node = &cluster.nodes[0];
    eventually(|| ask(node, "GET", "cluster", &cookie, "").2.contains(r#""state":"no_leader""#).then_some(()));
    assert!(ask(node, "GET", "whoami", &cookie, "").2.contains(r#""name":"ops""#));

    for (method, path, cookie) in
        [("GET", "/api/users", &*cookie), ("POST", "/api/logout", &cookie), ("GET", "/api/cluster", "weirmq_session=x")]
    {
        let (status, _, body) = node.request(method, path, &[("cookie", cookie), ("prefer", "wait=1")], b"");
        assert!(status == 503 && body.contains(r#""code":"no_leader""#), "{path}: {status} {body}");
    }
}
