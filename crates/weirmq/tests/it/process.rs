//! Starting and stopping.

use std::os::unix::fs::PermissionsExt;

use futures_util::StreamExt;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_closes_connections_with_320_keeps_acknowledgements_and_exits_0() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut server = Server::start();
        server.declare("q", json!({}));
        let channel = server.channel().await;
        fill(&channel, ("", "q"), 2, 1).await;
        take(&channel, "q").await.unwrap();
        let mut consumer =
            channel.basic_consume("q".into(), "".into(), Default::default(), Default::default()).await.unwrap();
        consumer.next().await.unwrap().unwrap();
        assert!(server.stop(signal).success());
        let error = consumer.next().await.unwrap().unwrap_err();
        assert!(error.to_string().contains("CONNECTION_FORCED"), "{error}");
        server.start_again();
        assert_eq!(server.bodies("q"), ["1"]);
    }
}

#[test]
fn a_taken_port_or_a_locked_directory_is_one_clear_line() {
    let server = Server::start();
    let (free, taken) = ("127.0.0.1:0", server.address("amqp"));
    for (amqp, cause) in
        [(taken, format!("cannot listen on amqp://{taken}")), (free, "is locked by another weirmq process".to_owned())]
    {
        let (succeeded, _, errors) =
            finish(Server::command(&server.directory).args(["--amqp-listen", amqp, "--http-listen", free]), "");
        assert!(!succeeded && errors.lines().count() == 1 && errors.contains(&cause), "{errors}");
    }
}

#[test]
fn the_first_user_is_made_once_in_a_private_directory() {
    let mut server = Server::with_config("default_user = ops\ndefault_pass = hunter2\ndefault_vhost = shop\n");
    assert_eq!(std::fs::metadata(server.path("data")).unwrap().permissions().mode() & 0o777, 0o700);
    std::fs::write(server.path("weirmq.conf"), "default_user = other\ndefault_pass = other\n").unwrap();
    server.crash();
    let (_, users) = server.api_as("ops:hunter2", "GET", "/users", json!(null));
    assert_eq!(column(&users, "name"), ["ops"]);
    assert!(users[0]["password_hash"].as_str().unwrap().starts_with("$argon2id$"));
    assert_eq!(column(&server.api_as("ops:hunter2", "GET", "/vhosts", json!(null)).1, "name"), ["shop"]);
    assert!(!server.log().contains("hunter2"));
}

#[tokio::test(flavor = "multi_thread")]
async fn logs_can_be_json_and_names_stay_text_in_them() {
    let server = Server::with_config("log.console.formatter = json\n");
    assert!(server.connect_as("bad%0Aline%1B:hunter2", "%2F").await.is_err());
    let line =
        eventually(|| server.log().lines().find(|line| line.contains("closing a connection")).map(str::to_owned));
    assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap()["level"], "WARN");
    assert!(!line.contains('\u{1b}') && !line.contains("hunter2"));
}
