//! The library's deprecated paths, which programs may still use.

#![allow(deprecated, reason = "these paths are what is tested")]

#[allow(unused_imports, reason = "that each path resolves is the check")]
use weirmq::{
    config::{
        AuthMechanism, CertLogin, Config, FirstStart, Listeners, Loaded, Loader, Log, LogFormat, QueueType, Secret,
        Setting, Source, Threshold, TlsOptions, TlsVersion,
    },
    console::router,
    engine::bridge::{answer, checkpoint, recover},
    http::route_table,
    logging::init,
    passwords::{ImportError, Passwords, export, import},
    tls::{Handshake, PeerCertificate, Tls, TlsStream, provider, reload_on_hangup},
};

#[test]
fn the_deprecated_loader_takes_the_keys_that_it_has_no_field_for() {
    let mut loader = Loader::default();
    loader.assign("transaction_cost_limit=7", Source::Flag("--set")).unwrap();
    // No `..`, since a new field would break a program that names them all.
    let Loaded { config, settings, warnings } = loader.finish().unwrap();
    assert_eq!((config, warnings.len()), (Config::default(), 0));
    assert!(
        settings.iter().any(|setting| setting.key == "transaction_cost_limit" && setting.value.as_deref() == Some("7"))
    );
}
