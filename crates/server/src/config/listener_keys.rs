//! The keys that say where to listen, and with which certificates.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::keys::numbered;
use super::sheet::{Sheet, Source};
use super::values::{Integer, Nothing, VerifyPeer};
use super::{Listeners, TlsOptions, TlsVersion};

type Port = Integer<0, { u16::MAX as u64 }>;

/// `listeners.tcp.*`, `listeners.ssl.*` and `ssl_options.*`.
pub(super) fn amqp(sheet: &mut Sheet, default: Listeners) -> Result<Listeners> {
    let plain = addresses(sheet, "listeners.tcp", default.plain)?;
    let tls = addresses(sheet, "listeners.ssl", default.tls)?;
    let tls_options = tls_options(sheet, "ssl_options", !tls.is_empty())?;
    Ok(Listeners { plain, tls, tls_options })
}

fn addresses(sheet: &mut Sheet, prefix: &str, default: Vec<SocketAddr>) -> Result<Vec<SocketAddr>> {
    if sheet.optional::<Nothing>(prefix)?.is_some() {
        sheet.clear(prefix);
        return Ok(Vec::new());
    }
    let given = sheet.family(prefix, "default")?;
    Ok(if given.is_empty() {
        default.into_iter().map(|address| sheet.assume(&format!("{prefix}.default"), address)).collect()
    } else {
        given.into_iter().map(|(_, address)| address).collect()
    })
}

/// `SERVICE.tcp.*` and `SERVICE.ssl.*`. As in RabbitMQ, a TLS listener alone turns the default plain one off.
pub(super) fn http(sheet: &mut Sheet, service: &str, usual_port: u16, default: Listeners) -> Result<Listeners> {
    let (tcp, ssl) = (format!("{service}.tcp"), format!("{service}.ssl"));
    for part in ["ip", "port"] {
        sheet.alias(&format!("{service}.listener.{part}"), &format!("{tcp}.{part}"));
    }
    let plain_is_off = sheet.optional::<Nothing>(&format!("{tcp}.listener"))?.is_some();
    if plain_is_off {
        sheet.clear(&tcp);
    }
    let mut plain = Vec::from_iter(address(sheet, &tcp, usual_port)?);
    let tls = Vec::from_iter(address(sheet, &ssl, usual_port - 1)?);
    let tls_options = tls_options(sheet, &ssl, !tls.is_empty())?;
    if plain.is_empty() && tls.is_empty() && !plain_is_off {
        plain = default.plain;
        for address in &plain {
            sheet.assume(&format!("{tcp}.ip"), address.ip());
            sheet.assume::<Port>(&format!("{tcp}.port"), Integer(address.port().into()));
        }
    }
    Ok(Listeners { plain, tls, tls_options })
}

fn address(sheet: &mut Sheet, prefix: &str, usual_port: u16) -> Result<Option<SocketAddr>> {
    let (ip_key, port_key) = (format!("{prefix}.ip"), format!("{prefix}.port"));
    let (ip, port) = (sheet.optional::<IpAddr>(&ip_key)?, sheet.optional::<Port>(&port_key)?);
    if ip.is_none() && port.is_none() {
        return Ok(None);
    }
    let ip = ip.unwrap_or_else(|| sheet.assume(&ip_key, Ipv4Addr::UNSPECIFIED.into()));
    let port = port.unwrap_or_else(|| sheet.assume(&port_key, Integer(usual_port.into())));
    Ok(Some(SocketAddr::new(ip, port.0 as u16)))
}

fn tls_options(sheet: &mut Sheet, prefix: &str, has_listener: bool) -> Result<Option<TlsOptions>> {
    let key = |name: &str| format!("{prefix}.{name}");
    let listener_source = sheet.settings.iter().rev().map(|setting| &setting.source).find(|s| **s != Source::Default);
    let listener_source = listener_source.cloned().unwrap_or(Source::Default);
    let source = |sheet: &Sheet, name: &str| sheet.source(&key(name)).unwrap_or(Source::Default);
    let (verify_source, fail_source) = (source(sheet, "verify"), source(sheet, "fail_if_no_peer_cert"));
    let shown_before = sheet.settings.len();

    let certfile = sheet.optional::<PathBuf>(&key("certfile"))?;
    let keyfile = sheet.optional::<PathBuf>(&key("keyfile"))?;
    let cacertfile = sheet.optional::<PathBuf>(&key("cacertfile"))?;
    let VerifyPeer(verify_peer) = sheet.get(&key("verify"), VerifyPeer(false))?;
    // Erlang/OTP, and so RabbitMQ, demands a certificate by default once it verifies them.
    let fail_if_no_peer_cert = sheet.get(&key("fail_if_no_peer_cert"), verify_peer)?;
    let versions = numbered(sheet, &key("versions"), vec![TlsVersion::V1_3, TlsVersion::V1_2])?;

    if !has_listener {
        let given = sheet.settings.drain(shown_before..).find(|setting| setting.source != Source::Default);
        if let Some(setting) = given {
            sheet.warn(&setting.source, format!("{prefix}.* has no effect, because no TLS listener is configured"));
        }
        return Ok(None);
    }
    let (Some(certfile), Some(keyfile)) = (certfile, keyfile) else {
        bail!("{listener_source}: a TLS listener needs {prefix}.certfile and {prefix}.keyfile");
    };
    if verify_peer && cacertfile.is_none() {
        bail!("{verify_source}: verify_peer needs {prefix}.cacertfile, the authorities that sign client certificates");
    }
    if fail_if_no_peer_cert && !verify_peer {
        bail!("{fail_source}: {prefix}.fail_if_no_peer_cert needs {prefix}.verify = verify_peer");
    }
    Ok(Some(TlsOptions { certfile, keyfile, cacertfile, verify_peer, fail_if_no_peer_cert, versions }))
}
