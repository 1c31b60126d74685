//! The keys that say where to listen.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Result;

use super::sheet::Sheet;
use super::values::{Endpoint, Integer, Nothing};
use super::{Extras, Listeners, TlsExtras, tls_keys};

type Port = Integer<0, { u16::MAX as u64 }>;

/// `listeners.tcp.*`, `listeners.ssl.*` and `ssl_options.*`.
pub(super) fn amqp(sheet: &mut Sheet, default: Listeners, extras: &mut Extras) -> Result<Listeners> {
    let plain = addresses(sheet, "listeners.tcp", default.plain, extras)?;
    let tls = addresses(sheet, "listeners.ssl", default.tls, extras)?;
    let tls_options = tls_keys::options(sheet, "ssl_options", !tls.is_empty(), &mut extras.amqp_tls)?;
    Ok(Listeners { plain, tls, tls_options })
}

fn addresses(
    sheet: &mut Sheet,
    prefix: &str,
    default: Vec<SocketAddr>,
    extras: &mut Extras,
) -> Result<Vec<SocketAddr>> {
    if sheet.optional::<Nothing>(prefix)?.is_some() {
        sheet.clear(prefix);
        return Ok(Vec::new());
    }
    let mut endpoints: Vec<Endpoint> = sheet.family(prefix, "default")?.into_iter().map(|(_, given)| given).collect();
    if endpoints.is_empty() {
        for address in default {
            let is_everywhere = address.ip().is_unspecified();
            let endpoint = if is_everywhere { Endpoint::Port(address.port()) } else { Endpoint::Address(address) };
            endpoints.push(sheet.assume(&format!("{prefix}.default"), endpoint));
        }
    }
    let ports = endpoints.iter().filter(|endpoint| matches!(endpoint, Endpoint::Port(_)));
    extras.dual_stack.extend(ports.map(Endpoint::address));
    Ok(endpoints.iter().map(Endpoint::address).collect())
}

/// `SERVICE.tcp.*` and `SERVICE.ssl.*`. As in RabbitMQ, a TLS listener alone turns the default plain one off.
pub(super) fn http(
    sheet: &mut Sheet,
    service: &str,
    usual_port: u16,
    default: Listeners,
    extras: &mut TlsExtras,
) -> Result<Listeners> {
    let (tcp, ssl) = (format!("{service}.tcp"), format!("{service}.ssl"));
    // The older keys describe one listener, with or without TLS.
    let is_secure = sheet.optional(&format!("{service}.listener.ssl"))? == Some(true);
    let given = sheet.settings.pop_if(|setting| setting.key == format!("{service}.listener.ssl"));
    for part in ["ip", "port"] {
        sheet.alias(&format!("{service}.listener.{part}"), &format!("{}.{part}", if is_secure { &ssl } else { &tcp }));
    }
    if let Some(setting) = given.filter(|_| is_secure && sheet.source(&format!("{ssl}.port")).is_none()) {
        sheet.insert(&format!("{ssl}.port"), usual_port.to_string(), setting.source);
    }
    sheet.alias_family(&format!("{service}.listener.ssl_opts"), &ssl);
    let plain_is_off = sheet.optional::<Nothing>(&format!("{tcp}.listener"))?.is_some();
    if plain_is_off {
        sheet.clear(&tcp);
    }
    let mut plain = Vec::from_iter(address(sheet, &tcp, usual_port)?);
    let tls = Vec::from_iter(address(sheet, &ssl, usual_port - 1)?);
    let tls_options = tls_keys::options(sheet, &ssl, !tls.is_empty(), extras)?;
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
