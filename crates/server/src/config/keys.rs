//! Every key but those of listeners, and the field of [`Config`], [`Limits`] or [`Extras`] that it sets.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use weirmq_core::Totals;

use super::sheet::{Sheet, Source};
use super::values::{
    FrameSize, Integer, InternalBackend, Minutes, Name, Nothing, OnAllInterfaces, Share, Size, UrlPath, Value,
};
use super::{
    AuthMechanism, Config, Extras, FirstStart, Limits, Log, Threshold, cluster_keys, listener_keys, tls_keys,
    vhost_keys,
};

type Millis = Integer<1, { u32::MAX as u64 }>;
type Short = Integer<0, { u16::MAX as u64 }>;

const CORS_ORIGINS: &str = "management.cors.allow_origins";
const CORS_MAX_AGE_S: u64 = 1800;

pub(super) fn read(sheet: &mut Sheet, extras: &mut Extras) -> Result<Config> {
    let mut default = Config::default();
    let millis = |duration: Duration| Integer(duration.as_millis() as u64);
    let duration = |Integer(ms): Millis| Duration::from_millis(ms);

    sheet.alias("load_definitions", "definitions.local.path");
    sheet.alias("management.load_definitions", "definitions.local.path");
    sheet.alias("log.default.level", "log.console.level");
    // Read so that naming any other back end is an error.
    sheet.family::<InternalBackend>("auth_backends", "1")?;
    sheet.family::<InternalBackend>("http_dispatch.auth_backends", "1")?;
    if sheet.get("default_listeners", OnAllInterfaces(false))?.0 {
        for address in default.amqp.plain.iter_mut().chain(&mut default.http.plain) {
            address.set_ip(Ipv4Addr::UNSPECIFIED.into());
        }
    }

    Ok(Config {
        data_dir: sheet.get("data_dir", default.data_dir)?,
        amqp: listener_keys::amqp(sheet, default.amqp, extras)?,
        http: listener_keys::http(sheet, "management", 15672, default.http, &mut extras.http_tls)?,
        prometheus: listener_keys::http(sheet, "prometheus", 15692, default.prometheus, &mut extras.prometheus_tls)?,
        auth_mechanisms: auth_mechanisms(sheet, default.auth_mechanisms)?,
        ssl_cert_login_from: tls_keys::login(sheet, default.ssl_cert_login_from, extras)?,
        first_start: first_start(sheet, default.first_start)?,
        loopback_users: names(sheet, "loopback_users", default.loopback_users)?,
        definitions_path: sheet.optional("definitions.local.path")?,
        memory_high_watermark: threshold::<1>(sheet, "vm_memory_high_watermark", default.memory_high_watermark)?,
        disk_free_limit: threshold::<1000>(sheet, "disk_free_limit", default.disk_free_limit)?,
        consumer_timeout: sheet
            .get::<Option<Integer<1, { 1 << 42 }>>>(
                "consumer_timeout",
                default.consumer_timeout.map(|timeout| Integer(timeout.as_millis() as u64)),
            )?
            .map(|Integer(ms)| Duration::from_millis(ms)),
        max_message_size: sheet.get("max_message_size", Size::<1, { 512 << 20 }>(default.max_message_size))?.0,
        frame_max: sheet.get("frame_max", FrameSize(default.frame_max))?.0,
        channel_max: match sheet.get::<Short>("channel_max", Integer(default.channel_max.into()))?.0 {
            0 => u16::MAX,
            limit => limit as u16,
        },
        connection_max: sheet
            .get::<Option<Integer<0, { u32::MAX as u64 }>>>(
                "connection_max",
                default.connection_max.map(|limit| Integer(limit.into())),
            )?
            .map(|Integer(limit)| limit as u32),
        heartbeat_s: sheet.get::<Short>("heartbeat", Integer(default.heartbeat_s.into()))?.0 as u16,
        handshake_timeout: duration(sheet.get("handshake_timeout", millis(default.handshake_timeout))?),
        ssl_handshake_timeout: duration(sheet.get("ssl_handshake_timeout", millis(default.ssl_handshake_timeout))?),
        default_queue_type: sheet.get("default_queue_type", default.default_queue_type)?,
        cluster_name: sheet.optional("cluster_name")?.map(|Name(name)| name),
        log: Log {
            level: sheet.get("log.console.level", default.log.level)?,
            format: sheet.get("log.console.formatter", default.log.format)?,
        },
    })
}

pub(super) fn limits(sheet: &mut Sheet) -> Result<Limits> {
    type Cost = Integer<1, { u64::MAX }>;
    let default = Limits::default();
    let most_consumers = default.consumer_max_per_channel as u64;
    let stall_ms = Integer(default.memory_stall_timeout.as_millis() as u64);
    Ok(Limits {
        total_memory_override: sheet.optional::<Size<1>>("total_memory_available_override_value")?.map(|size| size.0),
        transaction_cost_limit: sheet.get::<Cost>("transaction_cost_limit", Integer(default.transaction_cost_limit))?.0,
        routing_cost_limit: sheet.get::<Cost>("routing_cost_limit", Integer(default.routing_cost_limit))?.0,
        argument_memory_limit: sheet.get::<Size<0>>("argument_memory_limit", Size(default.argument_memory_limit))?.0,
        memory_stall_timeout: Duration::from_millis(sheet.get::<Millis>("memory_stall_timeout", stall_ms)?.0),
        consumer_max_per_channel: sheet
            .optional::<Option<Cost>>("consumer_max_per_channel")?
            .flatten()
            .map_or(most_consumers, |Integer(limit)| limit.min(most_consumers))
            as usize,
        max_totals: Totals {
            vhosts: total(sheet, "vhost_max")?,
            queues: total(sheet, "cluster_queue_limit")?,
            exchanges: total(sheet, "cluster_exchange_limit")?,
            channels: total(sheet, "channel_max_per_node")?,
        },
    })
}

fn total(sheet: &mut Sheet, key: &str) -> Result<u64> {
    Ok(sheet.optional::<Option<Integer<0, { u64::MAX }>>>(key)?.flatten().map_or(u64::MAX, |Integer(limit)| limit))
}

/// Those that belong to no listener.
pub(super) fn extras(sheet: &mut Sheet, extras: &mut Extras) -> Result<()> {
    extras.path_prefix = sheet.optional("management.path_prefix")?.map(|UrlPath(path)| path).unwrap_or_default();
    extras.metrics_path = sheet.optional("prometheus.path")?.map(|UrlPath(path)| path);
    if sheet.optional::<Nothing>(CORS_ORIGINS)?.is_some() {
        sheet.clear(CORS_ORIGINS);
    }
    extras.cors_origins = numbered(sheet, CORS_ORIGINS, Vec::new())?;
    let max_age = sheet.optional::<Integer<0, { u32::MAX as u64 }>>("management.cors.max_age")?;
    extras.cors_max_age = Duration::from_secs(max_age.map_or(CORS_MAX_AGE_S, |Integer(seconds)| seconds));
    extras.vhost_defaults = vhost_keys::read(sheet)?.into();
    extras.login_session_timeout = sheet.optional("management.login_session_timeout")?.map(|Minutes(life)| life);
    extras.cluster = cluster_keys::read(sheet)?;
    extras.return_per_object_metrics = sheet.get("prometheus.return_per_object_metrics", false)?;
    extras.proxy_protocol = sheet.get("proxy_protocol", false)?;
    extras.relaxes_quorum_redeclarations =
        sheet.get("quorum_queue.property_equivalence.relaxed_checks_on_redeclaration", false)?;
    Ok(())
}

fn auth_mechanisms(sheet: &mut Sheet, default: Vec<AuthMechanism>) -> Result<Vec<AuthMechanism>> {
    // RabbitMQ 4 lists it by default, and leaving it out lets nobody in who was not let in before.
    for entry in sheet.take_members("auth_mechanisms", |name| name.eq_ignore_ascii_case("ANONYMOUS")) {
        sheet.warn(&entry.source, "WeirMQ does not offer the mechanism ANONYMOUS".to_owned());
    }
    numbered(sheet, "auth_mechanisms", default)
}

/// A list written as `prefix.1`, `prefix.2` and so on.
pub(super) fn numbered<T: Value>(sheet: &mut Sheet, prefix: &str, default: Vec<T>) -> Result<Vec<T>> {
    let given = sheet.family(prefix, "1")?;
    Ok(if given.is_empty() {
        default.into_iter().zip(1..).map(|(value, number)| sheet.assume(&format!("{prefix}.{number}"), value)).collect()
    } else {
        given.into_iter().map(|(_, value)| value).collect()
    })
}

/// A set written as `prefix.NAME = true`, or as `prefix = none`.
/// A default name stays until it is set to `false`, so that adding a loopback user never frees guest.
fn names(sheet: &mut Sheet, prefix: &str, default: BTreeSet<String>) -> Result<BTreeSet<String>> {
    if sheet.optional::<Nothing>(prefix)?.is_some() {
        sheet.clear(prefix);
        return Ok(BTreeSet::new());
    }
    let mut given = sheet.family(prefix, default.first().map_or("name", String::as_str))?;
    for name in default {
        if given.iter().all(|(given, _)| *given != name) {
            given.push((name.clone(), sheet.assume(&format!("{prefix}.{name}"), true)));
        }
    }
    Ok(given.into_iter().filter_map(|(name, included)| included.then_some(name)).collect())
}

fn first_start(sheet: &mut Sheet, default: FirstStart) -> Result<FirstStart> {
    let user_source = sheet.source("default_user");
    let has_password = sheet.source("default_pass").is_some();
    // Tags that are given replace the default, so that a lesser first user is not made an administrator.
    let has_tags = sheet.members("default_user_tags").next().is_some();
    let first_start = FirstStart {
        user: sheet.get("default_user", Name(default.user.clone()))?.0,
        password: sheet.get("default_pass", default.password)?,
        tags: names(sheet, "default_user_tags", if has_tags { BTreeSet::new() } else { default.tags })?,
        vhost: sheet.get("default_vhost", Name(default.vhost))?.0,
        configure: sheet.get("default_permissions.configure", default.configure)?,
        write: sheet.get("default_permissions.write", default.write)?,
        read: sheet.get("default_permissions.read", default.read)?,
    };
    if let Some(source) = user_source.filter(|_| !has_password && first_start.user != default.user) {
        anyhow::bail!(
            "{source}: default_user needs a password of its own; set default_pass or the variable WEIRMQ_DEFAULT_PASS"
        );
    }
    Ok(first_start)
}

/// `prefix.absolute` or `prefix.relative`. In files the first wins, as in RabbitMQ; a flag beats either.
fn threshold<const MAX_SHARE: u32>(sheet: &mut Sheet, prefix: &str, default: Threshold) -> Result<Threshold> {
    let (absolute, relative) = (format!("{prefix}.absolute"), format!("{prefix}.relative"));
    match (sheet.source(&absolute), sheet.source(&relative)) {
        (Some(Source::File(..)), Some(Source::Flag(_))) => sheet.clear(&absolute),
        (Some(_), Some(source)) => {
            sheet.warn(&source, format!("{relative} is ignored, because {absolute} is set too"));
            sheet.clear(&relative);
        }
        _ => {}
    }
    Ok(match (sheet.optional::<Size>(&absolute)?, sheet.optional::<Share<MAX_SHARE>>(&relative)?, default) {
        (Some(Size(bytes)), ..) => Threshold::Absolute(bytes),
        (None, Some(Share(share)), _) => Threshold::Relative(share),
        (None, None, Threshold::Absolute(bytes)) => Threshold::Absolute(sheet.assume::<Size>(&absolute, Size(bytes)).0),
        (None, None, Threshold::Relative(share)) => Threshold::Relative(sheet.assume(&relative, Share::<0>(share)).0),
    })
}
