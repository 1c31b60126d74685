//! The keys that say what a new vhost begins with: `default_limits.*`, `default_policies.*` and `default_users.*`.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use weirmq_core::settings::{ApplyTo, PolicySpec};
use weirmq_core::{DefaultLimits, DefaultPolicy, DefaultUser, Pattern, Patterns, User, VhostDefaults};
use weirmq_wire::{TableBuf, Value};

use super::Secret;
use super::sheet::Sheet;
use super::values::{Integer, Regex, Size, Span};
use crate::forms::check_name;
use crate::passwords::Passwords;

type Count = Integer<1, { i64::MAX as u64 }>;
type Bytes = Size<1, { i64::MAX as u64 }>;

pub(super) fn read(sheet: &mut Sheet) -> Result<VhostDefaults> {
    let limit_keys = ["pattern", "max_connections", "max_queues"];
    let policy_keys = ["expires", "message_ttl", "max_length", "max_length_bytes", "delivery_limit"];
    let user_keys = ["vhost_pattern", "password", "tags", "configure", "write", "read"];
    Ok(VhostDefaults {
        limits: each(sheet, "default_limits.vhosts", &limit_keys, limits)?,
        policies: each(sheet, "default_policies.operator", &policy_keys, policy)?,
        users: each(sheet, "default_users", &user_keys, user)?,
    })
}

/// Reads each group `family.NAME.*` that has one of these keys, in order of name.
fn each<T>(
    sheet: &mut Sheet,
    family: &str,
    keys: &[&str],
    read: fn(&mut Sheet, &str, &str) -> Result<T>,
) -> Result<Vec<T>> {
    sheet.known.extend(keys.iter().map(|key| format!("{family}.name.{key}")));
    let mut names = BTreeSet::new();
    for entry in sheet.members(family) {
        if let Some((name, key)) = entry.key[family.len() + 1..].rsplit_once('.')
            && keys.iter().any(|known| known.eq_ignore_ascii_case(key))
        {
            check_name("group of keys", name).map_err(|error| anyhow!("{}: {error}", entry.source))?;
            names.insert(name.to_owned());
        }
    }
    names.iter().map(|name| read(sheet, &format!("{family}.{name}"), name)).collect()
}

fn pattern(sheet: &mut Sheet, group: &str, key: &str) -> Result<Regex> {
    sheet.get(&format!("{group}.{key}"), Regex { text: ".*".to_owned(), compiled: Pattern::everything() })
}

fn count(sheet: &mut Sheet, group: &str, key: &str) -> Result<Option<u64>> {
    Ok(sheet.optional::<Count>(&format!("{group}.{key}"))?.map(|Integer(count)| count))
}

fn limits(sheet: &mut Sheet, group: &str, _: &str) -> Result<(Pattern, DefaultLimits)> {
    let vhosts = pattern(sheet, group, "pattern")?.compiled;
    let max_connections = count(sheet, group, "max_connections")?;
    Ok((vhosts, DefaultLimits { max_connections, max_queues: count(sheet, group, "max_queues")? }))
}

fn policy(sheet: &mut Sheet, group: &str, name: &str) -> Result<(Pattern, DefaultPolicy)> {
    let source = sheet.members(group).next().map(|entry| entry.source.to_string()).unwrap_or_default();
    let vhosts = pattern(sheet, group, "vhost_pattern")?.compiled;
    let values = [
        ("expires", sheet.optional(&format!("{group}.expires"))?.map(|Span(ms)| ms)),
        ("message-ttl", sheet.optional(&format!("{group}.message_ttl"))?.map(|Span(ms)| ms)),
        ("max-length", count(sheet, group, "max_length")?),
        ("max-length-bytes", sheet.optional::<Bytes>(&format!("{group}.max_length_bytes"))?.map(|size| size.0)),
        ("delivery-limit", count(sheet, group, "delivery_limit")?),
    ];
    let given = values.into_iter().filter_map(|(key, value)| Some((key, Value::I64(value?.cast_signed()))));
    let spec = PolicySpec {
        pattern: pattern(sheet, group, "queue_pattern")?.text,
        apply_to: sheet.get(&format!("{group}.apply_to"), ApplyTo::All)?,
        priority: 0,
        definition: given.collect::<TableBuf>(),
    };
    spec.check().map_err(|error| anyhow!("{source}: {group}: {}", error.text))?;
    Ok((vhosts, DefaultPolicy { name: name.to_owned(), spec }))
}

fn user(sheet: &mut Sheet, group: &str, name: &str) -> Result<(Pattern, DefaultUser)> {
    let vhosts = pattern(sheet, group, "vhost_pattern")?.compiled;
    let password = sheet.optional::<Secret>(&format!("{group}.password"))?;
    let tags = sheet.optional::<String>(&format!("{group}.tags"))?.unwrap_or_default();
    let user = User {
        password_hash: password.map(|password| Passwords::hash(password.expose())),
        tags: tags.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(str::to_owned).collect(),
        ..User::default()
    };
    let permissions = Patterns {
        configure: pattern(sheet, group, "configure")?.text,
        write: pattern(sheet, group, "write")?.text,
        read: pattern(sheet, group, "read")?.text,
    };
    Ok((vhosts, DefaultUser { name: name.to_owned(), user, permissions }))
}
