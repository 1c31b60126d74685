//! Configuration files as people write them, and what is said of their mistakes.

use std::path::Path;

use super::*;

fn loader(text: &str) -> anyhow::Result<Loader> {
    let mut loader = Loader::default();
    loader.text(Path::new("my.conf"), text, &|name| (name == "SITE").then(|| "paris".to_owned()))?;
    Ok(loader)
}

fn load(text: &str) -> Loaded {
    loader(text).and_then(Loader::finish).unwrap()
}

fn extras(text: &str) -> Extras {
    loader(text).and_then(Loader::finish_all).unwrap().2
}

fn error(text: &str) -> String {
    format!("{:#}", loader(text).and_then(Loader::finish).unwrap_err())
}

fn addresses(list: &[&str]) -> Vec<std::net::SocketAddr> {
    list.iter().map(|address| address.parse().unwrap()).collect()
}

const PRODUCTION: &str = "\
# Brought from RabbitMQ
listeners.tcp.default = 5672
listeners.tcp.local6 = ::1:5673
listeners.ssl.default = 10.0.0.1:5671   # partners
ssl_options.certfile = /etc/tls/cert.pem
ssl_options.keyfile = /etc/tls/key.pem
ssl_options.cacertfile = /etc/tls/ca.pem
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = false
ssl_options.versions.1 = tlsv1.3
auth_backends.1 = internal
auth_mechanisms.2 = PLAIN
auth_mechanisms.1 = EXTERNAL
ssl_cert_login_from = common_name

management.tcp.port = 8080
prometheus.tcp.ip = 127.0.0.1
default_user = ops
default_pass = 'se#cret'
default_vhost = shop
default_permissions.read = ^shop\\..*
loopback_users.guest = false
load_definitions = /etc/definitions.json
vm_memory_high_watermark.absolute = 2GiB
disk_free_limit.relative = 1.5
consumer_timeout = 3600000
max_message_size = 134217728
frame_max = 64KB
channel_max = 0
connection_max = 5000
heartbeat = 30
handshake_timeout = 20000
default_queue_type = quorum
cluster_name = mq-$(SITE)
log.console = true
log.console.level = warning
log.console.formatter = json
";

#[test]
fn an_empty_file_gives_the_defaults() {
    let loaded = load("");
    assert_eq!(loaded.config, Config::default());
    assert!(loaded.settings.iter().all(|setting| setting.source == Source::Default));
}

#[test]
fn rabbitmq_keys_keep_their_names_and_units() {
    let Loaded { config, warnings, .. } = load(PRODUCTION);
    assert_eq!(warnings, [""; 0]);
    let tls_options = TlsOptions {
        certfile: "/etc/tls/cert.pem".into(),
        keyfile: "/etc/tls/key.pem".into(),
        cacertfile: Some("/etc/tls/ca.pem".into()),
        verify_peer: true,
        fail_if_no_peer_cert: false,
        versions: vec![TlsVersion::V1_3],
    };
    let expected = Config {
        amqp: Listeners {
            plain: addresses(&["0.0.0.0:5672", "[::1]:5673"]),
            tls: addresses(&["10.0.0.1:5671"]),
            tls_options: Some(tls_options),
        },
        http: Listeners { plain: addresses(&["0.0.0.0:8080"]), ..Listeners::default() },
        prometheus: Listeners { plain: addresses(&["127.0.0.1:15692"]), ..Listeners::default() },
        auth_mechanisms: vec![AuthMechanism::External, AuthMechanism::Plain],
        ssl_cert_login_from: CertLogin::CommonName,
        first_start: FirstStart {
            user: "ops".into(),
            password: "se#cret".to_owned().into(),
            vhost: "shop".into(),
            read: r"^shop\..*".into(),
            ..FirstStart::default()
        },
        loopback_users: BTreeSet::new(),
        definitions_path: Some("/etc/definitions.json".into()),
        memory_high_watermark: Threshold::Absolute(2 << 30),
        disk_free_limit: Threshold::Relative(1.5),
        consumer_timeout: Some(Duration::from_secs(3600)),
        max_message_size: 128 << 20,
        frame_max: 65_536,
        channel_max: u16::MAX,
        connection_max: Some(5000),
        heartbeat_s: 30,
        handshake_timeout: Duration::from_secs(20),
        default_queue_type: QueueType::Quorum,
        cluster_name: Some("mq-paris".into()),
        log: Log { level: tracing::level_filters::LevelFilter::WARN, format: LogFormat::Json },
        ..Config::default()
    };
    assert_eq!(config, expected);
}

#[test]
fn the_settings_shown_load_again_as_the_same_config() {
    for (text, password) in [(PRODUCTION, "default_pass = 'se#cret'\n"), ("", "")] {
        let first = load(text);
        let lines = first.settings.iter().filter_map(|s| Some(format!("{} = {}\n", s.key, s.value.as_ref()?)));
        assert_eq!(load(&(lines.collect::<String>() + password)).config, first.config);
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = load(PRODUCTION).config;
    let variants = [
        format!("\u{feff}{}", PRODUCTION.replace('\n', "\r\n")),
        PRODUCTION.replace('\n', "\r"),
        PRODUCTION.replace(" = ", "\t=\u{a0}").replace('\n', "  \n\n  "),
        PRODUCTION.replace("heartbeat", "Heartbeat").replace("listeners.", "LISTENERS.").replace("quorum", "Quorum"),
    ];
    for text in variants {
        assert_eq!(load(&text).config, clean);
    }
}

#[test]
fn sizes_have_rabbitmqs_units() {
    for (text, bytes) in [("1000", 1000), ("1kB", 1000), ("50MB", 50_000_000), ("1Gi", 1 << 30), ("2G", 2_000_000_000)]
    {
        let config = load(&format!("disk_free_limit.absolute = {text}")).config;
        assert_eq!(config.disk_free_limit, Threshold::Absolute(bytes), "{text}");
    }
}

#[test]
fn a_bad_value_is_an_error_with_its_line() {
    assert_eq!(
        error("\nheartbeat = 1m"),
        r#"my.conf, line 2: heartbeat must be a whole number from 0 to 65535, got "1m""#
    );
    for (text, part) in [
        ("max_message_size = 1GiB", "from 1 to 536870912 bytes"),
        ("vm_memory_high_watermark.relative = 60", "from 0 to 1"),
        ("vm_memory_high_watermark.relative = NaN", "from 0 to 1"),
        ("listeners.tcp.default = 70000", "a port"),
        ("heartbeat 60", "expected `key = value`"),
        ("heartbeat = # later", "has no value"),
        ("cluster_name = 'open", "closing quote"),
        ("cluster_name = $(NOWHERE)", "\"NOWHERE\" is not set"),
        ("default_user = ops", "needs a password"),
        ("listeners.ssl.default = 5671", "needs ssl_options.certfile"),
        ("default_users.a.read = (", "a regular expression"),
        ("default_users..read = a", "1 to 255 bytes"),
        ("default_policies.operator.a.message_ttl = soon", "a duration"),
        ("default_policies.operator.a.expires = 0", "'expires' must be"),
        ("vhost_max = -1", "or infinity"),
    ] {
        let error = error(text);
        assert!(error.starts_with("my.conf, line 1: ") && error.contains(part), "{error}");
    }
}

#[test]
fn an_unknown_key_warns_with_its_line_and_the_nearest_key() {
    let loaded = load("# first\nhartbeat = 5\nssl_options.honor_cipher_order = true");
    assert_eq!(loaded.config, Config::default());
    assert_eq!(loaded.warnings.len(), 2);
    assert_eq!(
        loaded.warnings[0],
        "my.conf, line 2: the unknown key hartbeat is ignored; the nearest known key is heartbeat"
    );
}

#[test]
fn a_key_that_security_rests_on_stops_the_start() {
    for line in [
        "auth_backends.1 = ldap",
        "auth_backends.1.authz = http",
        "auth_ldap.servers.1 = ldap.example",
        "ssl_options.ciphers.1 = RC4-MD5",
        "ssl_options.crl_check = true",
        "ssl_options.verfy = verify_peer",
        "ssl_options.versions.1 = tlsv1.1",
        "management.listener.ssl = true",
        "management.oauth_enabled = true",
        "prometheus.authentication.enabled = true",
        "credential_validator.min_length = 12",
        "defualt_pass = hunter2",
    ] {
        assert!(error(line).starts_with("my.conf, line 1: "), "{line}");
    }
}

#[test]
fn no_message_shows_a_password() {
    for text in [
        "default_pass hunter2",
        "default_pass = 'hunter2",
        "default_pass = encrypted:hunter2",
        "ssl_options.password = encrypted:hunter2",
        "[{rabbit, [{default_pass, <<\"hunter2\">>}]}].",
    ] {
        assert!(!error(text).contains("hunter2"), "{text}");
    }
    assert!(!format!("{:?}", load("default_pass = hunter2#x")).contains("hunter2"));
}

#[test]
fn likely_slips_are_warned_of() {
    for (text, part) in [
        ("default_pass = a#b", "# ends the value"),
        ("cluster_name = \"a\"", "double quotes"),
        ("heartbeat = 1\nheartbeat = 2", "also set on line 1"),
        ("ssl_options.certfile = a.pem", "no TLS listener"),
        ("disk_free_limit.relative = 1\ndisk_free_limit.absolute = 1GB", "relative is ignored"),
        ("auth_mechanisms.1 = PLAIN\nauth_mechanisms.2 = ANONYMOUS", "ANONYMOUS"),
    ] {
        let warnings = load(text).warnings;
        assert!(warnings.len() == 1 && warnings[0].contains(part), "{warnings:?}");
    }
}

#[test]
fn the_erlang_format_is_answered_with_the_lines_to_write() {
    let error = error(
        r#"%% -*- mode: erlang -*-
        [{rabbit, [{tcp_listeners, [5672, {"127.0.0.1", 5673}]}, % both
                   {loopback_users, []}, {vm_memory_high_watermark, 0.4}, {disk_free_limit, {mem_relative, 1.0}},
                   {default_user, <<"ops">>}, {ssl_options, [{versions, ['tlsv1.2']}]}]},
         {rabbitmq_management, [{listener, [{port, 8080}]}]}]."#,
    );
    let lines: Vec<_> = error.lines().skip(1).map(str::trim).collect();
    let expected = [
        "listeners.tcp.1 = 5672",
        "listeners.tcp.2 = 127.0.0.1:5673",
        "loopback_users = none",
        "vm_memory_high_watermark.relative = 0.4",
        "disk_free_limit.relative = 1.0",
        "default_user = ops",
        "ssl_options.versions.1 = tlsv1.2",
        "management.tcp.port = 8080",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn another_loopback_user_does_not_free_guest() {
    assert_eq!(load("loopback_users.ops = true").config.loopback_users, ["guest".into(), "ops".into()].into());
    assert!(load("loopback_users = none").config.loopback_users.is_empty());
}

#[test]
fn given_tags_replace_administrator() {
    assert_eq!(load("default_user_tags.monitoring = true").config.first_start.tags, ["monitoring".into()].into());
}

#[test]
fn a_tls_listener_alone_turns_plain_http_off() {
    let http = load("management.ssl.port = 443\nmanagement.ssl.certfile = c\nmanagement.ssl.keyfile = k").config.http;
    assert_eq!((http.plain, http.tls), (vec![], addresses(&["0.0.0.0:443"])));
}

#[test]
fn flags_beat_the_file() {
    let mut loader = loader(&format!("{PRODUCTION}management.tcp.listener = none\nloopback_users = none")).unwrap();
    let flag = || Source::Flag("--x");
    loader.amqp_listen("127.0.0.1:1", flag());
    loader.http_listen("[::1]:2", flag()).unwrap();
    for assignment in ["heartbeat=7", "vm_memory_high_watermark.relative=0", "loopback_users.guest=true"] {
        loader.assign(assignment, flag()).unwrap();
    }
    let Loaded { config, settings, warnings } = loader.finish().unwrap();
    assert_eq!((config.amqp.plain, config.http.plain), (addresses(&["127.0.0.1:1"]), addresses(&["[::1]:2"])));
    assert_eq!((config.heartbeat_s, config.memory_high_watermark), (7, Threshold::Relative(0.0)));
    assert_eq!((config.loopback_users.len(), warnings.len()), (1, 0));
    let source = |key: &str| settings.iter().find(|setting| setting.key == key).unwrap().source.to_string();
    assert_eq!(
        [source("heartbeat"), source("frame_max"), source("data_dir")],
        ["flag --x", "my.conf, line 28", "default"]
    );
}

#[test]
fn the_limits_on_memory_are_read_and_must_be_positive() {
    let limits = |text| loader(text).and_then(Loader::finish_all).unwrap().1;
    let values = |limits: Limits| {
        (limits.total_memory_override, limits.transaction_cost_limit, limits.memory_stall_timeout.as_millis())
    };
    assert_eq!(values(limits("")), (None, 500_000, 20_000));
    let given = "total_memory_available_override_value = 2GB\ntransaction_cost_limit = 7\nmemory_stall_timeout = 50";
    assert_eq!(values(limits(given)), (Some(2_000_000_000), 7, 50));
    let bounds = |limits: Limits| (limits.routing_cost_limit, limits.argument_memory_limit);
    assert_eq!(bounds(limits("")), (500_000, 32 << 20));
    assert_eq!(bounds(limits("routing_cost_limit = 9\nargument_memory_limit = 1GB")), (9, 1_000_000_000));
    for key in ["total_memory_available_override_value", "transaction_cost_limit", "memory_stall_timeout"] {
        assert!(error(&format!("{key} = 0")).contains(key));
    }
}

#[test]
fn a_path_prefix_gets_one_slash_before_each_segment() {
    for (given, prefix) in [("/mq", "/mq"), ("mq/", "/mq"), ("/ops//mq-1/", "/ops/mq-1"), ("/", ""), ("''", "")] {
        assert_eq!(extras(&format!("management.path_prefix = {given}")).path_prefix, prefix);
    }
    for given in ["/a/../b", "/{name}", "/a b", "https://example.com/mq"] {
        assert!(error(&format!("management.path_prefix = {given}")).contains("a path such as /mq"), "{given}");
    }
}

#[test]
fn metrics_are_per_object_only_on_request() {
    assert!(!extras("").return_per_object_metrics);
    assert!(extras("prometheus.return_per_object_metrics = true").return_per_object_metrics);
}

const TLS: &str = "listeners.ssl.default = 5671\nssl_options.certfile = c\nssl_options.keyfile = k\n";

#[test]
fn keys_for_what_weirmq_lacks_warn_with_the_reason_and_stop_nothing() {
    for (line, reason) in [
        ("mqtt.listeners.ssl.default = 8883", "no MQTT"),
        ("web_mqtt.ssl.password = hunter2", "no MQTT"),
        ("stomp.default_user = guest", "no STOMP"),
        ("stomp.proxy_protocol = true", "no STOMP"),
        ("stream.listeners.ssl.1 = 5551", "no stream protocol"),
        ("amqp1_0.default_user = guest", "no AMQP 1.0"),
        ("log.syslog.ssl_options.verify = verify_peer", "standard error"),
        ("cluster_formation.etcd.ssl_options.verify = verify_peer", "clustering"),
        ("TCP_listen_options.backlog = 4096", "Erlang"),
        ("default_policies.operator.a.classic_queues.ha_mode = all", "no use for others"),
        ("trust_store.directory = /etc/allowed", "no trust store"),
    ] {
        let Loaded { config, warnings, .. } = load(line);
        assert_eq!(config, Config::default());
        assert!(
            warnings.len() == 1 && warnings[0].contains(reason) && !warnings[0].contains("hunter2"),
            "{warnings:?}"
        );
    }
}

#[test]
fn only_a_port_alone_stands_for_ipv6_too() {
    let text = format!("{TLS}listeners.tcp.1 = 1\nlisteners.tcp.2 = 0.0.0.0:2\nmanagement.tcp.port = 3");
    assert_eq!(extras(&text).dual_stack, addresses(&["0.0.0.0:1", "0.0.0.0:5671"]));
    assert_eq!(extras("default_listeners = all_interfaces").dual_stack, addresses(&["0.0.0.0:5672"]));
    let mut loader = Loader::default();
    loader.http_listen("4", Source::Flag("--x")).unwrap();
    assert_eq!(loader.finish_all().unwrap().2.dual_stack, addresses(&["0.0.0.0:4"]));
}

#[test]
fn tls_keeps_the_listed_versions_and_ciphers_that_there_are() {
    let text = format!(
        "{TLS}ssl_options.depth = 2\nssl_options.password = hunter2
         ssl_options.versions.1 = tlsv1.3\nssl_options.versions.2 = tlsv1.2\nssl_options.versions.3 = tlsv1.1
         ssl_options.ciphers.1 = ECDHE-RSA-AES256-GCM-SHA384\nssl_options.ciphers.2 = DHE-RSA-AES256-GCM-SHA384
         ssl_cert_login_from = subject_alternative_name\nssl_cert_login_san_type = uri\nssl_cert_login_san_index = 1"
    );
    let (Loaded { config, warnings, .. }, _, extras) = loader(&text).and_then(Loader::finish_all).unwrap();
    let password = Some("hunter2".to_owned().into());
    assert_eq!(extras.amqp_tls, TlsExtras { password, depth: Some(2), ciphers: vec![0xC030] });
    assert_eq!(extras.login_alt_name, Some((AltNameKind::Uri, 1)));
    assert_eq!(config.amqp.tls_options.unwrap().versions, [TlsVersion::V1_2]);
    assert!(matches!(&warnings[..], [a, b] if a.contains("tlsv1.1") && b.ends_with(": DHE-RSA-AES256-GCM-SHA384")));
}

#[test]
fn the_older_keys_of_the_http_listener_can_turn_tls_on() {
    let text = "management.listener.ssl = true
                management.listener.ssl_opts.certfile = c\nmanagement.listener.ssl_opts.keyfile = k\n";
    for (more, address) in [("", "0.0.0.0:15672"), ("management.listener.port = 443", "0.0.0.0:443")] {
        let http = load(&format!("{text}{more}")).config.http;
        assert_eq!((http.plain, http.tls), (vec![], addresses(&[address])));
        assert_eq!(http.tls_options.unwrap().certfile, Path::new("c"));
    }
}
