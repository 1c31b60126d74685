//! What becomes of a key that WeirMQ does not read: a warning, or a refusal where security rests on it.

use std::mem;

use anyhow::{Result, bail};

use super::foreign::reason_to_ignore;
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

/// Lines that ask for what WeirMQ does anyway.
const AS_IT_IS: &[(&str, &str)] = &[
    ("anonymous_login_user", "none"),
    ("credential_validator.validation_backend", "rabbit_credential_validator_accept_everything"),
    ("definitions.import_backend", "local_filesystem"),
    ("log.console", "true"),
    ("log.file", "false"),
    ("management.disable_basic_auth", "false"),
    ("management.listener.ssl_opts", "none"),
    ("management.oauth_enabled", "false"),
    ("management.restrictions.operator_policy_changes.disabled", "false"),
    ("management.ssl.crl_check", "false"),
    ("prometheus.authentication.enabled", "false"),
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
        if let Some(reason) = reason_to_ignore(&lower) {
            sheet.warn(&source, format!("{key} is ignored: {reason}"));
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
    GUARDED.iter().any(|word| key.contains(word)) && !key.ends_with("_timeout")
}
