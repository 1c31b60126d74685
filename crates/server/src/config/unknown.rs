//! What becomes of a key that WeirMQ does not read: a warning, or a refusal where security rests on it.

use std::mem;

use anyhow::{Result, bail};

use super::sheet::{Entry, Sheet};

/// A key is about security if it contains one of these.
const GUARDED: &[&str] = &[
    "auth",
    "ssl",
    "tls",
    "credential_validator",
    "default_pass",
    "default_permissions",
    "default_user",
    "loopback",
    "management.restrictions",
    "proxy_protocol",
];

/// Keys that contain a guarded word and yet protect nothing that WeirMQ would leave open, by their start.
const HARMLESS_STARTS: &[&str] =
    &["default_users.", "definitions.tls.", "log.", "num_acceptors.", "cluster_formation."];

/// The same, by their end: tuning, and protections that are always on.
const HARMLESS_ENDS: &[&str] = &[
    "_timeout",
    ".backlog",
    ".bypass_pem_cache",
    ".client_renegotiation",
    ".compress",
    ".dhfile",
    ".honor_cipher_order",
    ".honor_ecc_order",
    ".log_alert",
    ".log_level",
    ".max_keepalive",
    ".reuse_sessions",
    ".secure_renegotiate",
];

/// Lines that ask for what WeirMQ does anyway.
const AS_IT_IS: &[(&str, &str)] = &[
    ("anonymous_login_user", "none"),
    ("definitions.import_backend", "local_filesystem"),
    ("log.console", "true"),
    ("log.file", "false"),
    ("management.disable_basic_auth", "false"),
    ("management.listener.ssl", "false"),
    ("management.oauth_enabled", "false"),
    ("prometheus.authentication.enabled", "false"),
    ("proxy_protocol", "false"),
    ("ssl_allow_poodle_attack", "false"),
    ("ssl_options", "none"),
    ("ssl_options.crl_check", "false"),
];

/// How many slips of the hand still make a key a misspelling of a known one.
const TYPO_DISTANCE: usize = 2;

/// Judges the keys left on the sheet. All refusals are reported together.
pub(super) fn judge(sheet: &mut Sheet) -> Result<()> {
    let mut refusals = Vec::new();
    for Entry { key, value, source } in mem::take(&mut sheet.unread) {
        let lower = key.to_ascii_lowercase();
        if AS_IT_IS.iter().any(|(known, usual)| *known == lower && usual.eq_ignore_ascii_case(&value)) {
            continue;
        }
        let distances = sheet.known.iter().map(|known| (strsim::damerau_levenshtein(&lower, known), known));
        let (distance, nearest) = distances.min().unwrap_or((usize::MAX, &key));
        if is_guarded(&lower) || (distance <= TYPO_DISTANCE && is_guarded(nearest)) {
            refusals.push(format!(
                "{source}: WeirMQ does not support {key}, and ignoring it could weaken security. \
                 Correct or remove the line; the nearest known key is {nearest}"
            ));
        } else {
            let warning = format!("the unknown key {key} is ignored; the nearest known key is {nearest}");
            sheet.warn(&source, warning);
        }
    }
    if !refusals.is_empty() {
        bail!(refusals.join("\n"));
    }
    Ok(())
}

fn is_guarded(key: &str) -> bool {
    GUARDED.iter().any(|word| key.contains(word))
        && !HARMLESS_STARTS.iter().any(|start| key.starts_with(start))
        && !HARMLESS_ENDS.iter().any(|end| key.ends_with(end))
}
