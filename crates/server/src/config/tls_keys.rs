//! The keys that say with which certificates, versions and ciphers a service speaks TLS.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::keys::numbered;
use super::sheet::{Sheet, Source};
use super::values::{Integer, LoginFrom, VerifyPeer};
use super::{AltNameKind, CertLogin, Extras, TlsExtras, TlsOptions, TlsVersion};

/// The cipher suites that there are: OpenSSL's name, IANA's name and IANA's number.
const CIPHERS: [(&str, &str, u16); 9] = [
    ("TLS_AES_128_GCM_SHA256", "TLS_AES_128_GCM_SHA256", 0x1301),
    ("TLS_AES_256_GCM_SHA384", "TLS_AES_256_GCM_SHA384", 0x1302),
    ("TLS_CHACHA20_POLY1305_SHA256", "TLS_CHACHA20_POLY1305_SHA256", 0x1303),
    ("ECDHE-ECDSA-AES128-GCM-SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", 0xC02B),
    ("ECDHE-ECDSA-AES256-GCM-SHA384", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", 0xC02C),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", 0xCCA9),
    ("ECDHE-RSA-AES128-GCM-SHA256", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", 0xC02F),
    ("ECDHE-RSA-AES256-GCM-SHA384", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", 0xC030),
    ("ECDHE-RSA-CHACHA20-POLY1305", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256", 0xCCA8),
];

/// The keys below `prefix`, for the listeners that were read last.
pub(super) fn options(
    sheet: &mut Sheet,
    prefix: &str,
    has_listener: bool,
    extras: &mut TlsExtras,
) -> Result<Option<TlsOptions>> {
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
    let mut versions = versions(sheet, &key("versions"))?;
    *extras = TlsExtras {
        password: sheet.optional(&key("password"))?,
        depth: sheet.optional::<Integer<0, 255>>(&key("depth"))?.map(|depth| depth.0 as usize),
        ciphers: ciphers(sheet, &key("ciphers"), &mut versions)?,
    };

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

/// Obsolete versions are left out of a list that has a current one too.
fn versions(sheet: &mut Sheet, prefix: &str) -> Result<Vec<TlsVersion>> {
    let is_obsolete = |value: &str| ["sslv3", "tlsv1", "tlsv1.1"].iter().any(|old| old.eq_ignore_ascii_case(value));
    if sheet.members(prefix).any(|entry| !is_obsolete(&entry.value)) {
        for entry in sheet.take_members(prefix, is_obsolete) {
            sheet.warn(&entry.source, format!("WeirMQ does not offer {}, only TLS 1.2 and 1.3", entry.value));
        }
    }
    numbered(sheet, prefix, vec![TlsVersion::V1_3, TlsVersion::V1_2])
}

/// The listed suites that there are. A version for which none is listed goes, since it could only fail.
fn ciphers(sheet: &mut Sheet, prefix: &str, versions: &mut Vec<TlsVersion>) -> Result<Vec<u16>> {
    let number = |name: &str| {
        let found = CIPHERS.iter().find(|(a, b, _)| a.eq_ignore_ascii_case(name) || b.eq_ignore_ascii_case(name));
        found.map(|(.., number)| *number)
    };
    let source = sheet.members(prefix).next().map(|entry| entry.source.clone());
    let lacking = sheet.take_members(prefix, |name| number(name).is_none());
    let listed: Vec<u16> = sheet.family::<String>(prefix, "1")?.iter().filter_map(|(_, name)| number(name)).collect();
    let Some(source) = source else { return Ok(listed) };
    versions.retain(|version| listed.iter().any(|number| (number >> 8 == 0x13) == (*version == TlsVersion::V1_3)));
    if versions.is_empty() {
        let names = CIPHERS.map(|(name, ..)| name).join(", ");
        bail!("{source}: {prefix} lists no cipher that WeirMQ has for the TLS versions in use; it has {names}");
    }
    if let Some(first) = lacking.first() {
        let names = Vec::from_iter(lacking.iter().map(|entry| entry.value.as_str())).join(", ");
        sheet.warn(&first.source, format!("WeirMQ does not offer these ciphers: {names}"));
    }
    Ok(listed)
}

/// `ssl_cert_login_*`. [`CertLogin`] cannot say that an alternative name counts, so that goes in `extras`.
pub(super) fn login(sheet: &mut Sheet, default: CertLogin, extras: &mut Extras) -> Result<CertLogin> {
    let from = sheet.get("ssl_cert_login_from", LoginFrom::Subject(default))?;
    let kind = sheet.optional("ssl_cert_login_san_type")?.unwrap_or(AltNameKind::Dns);
    let index = sheet.optional::<Integer<0, 65535>>("ssl_cert_login_san_index")?.map_or(0, |index| index.0 as usize);
    extras.login_alt_name = (from == LoginFrom::AltName).then_some((kind, index));
    Ok(if let LoginFrom::Subject(part) = from { part } else { default })
}
