//! The arguments, policy keys and headers that the broker acts on, and names that only look like them.

use serde::Deserialize;
use weirmq_core::settings::{Combine, Kind, SETTINGS, Setting, Subject};
use weirmq_core::{MAX_DELAY_MS, SCHEDULE_ID};

const DELAY: Kind = Kind::Milliseconds(0, MAX_DELAY_MS as i64);
const HEADERS: [(&str, Kind); 12] = [
    ("x-opt-delivery-delay", DELAY),
    ("x-opt-delivery-time", Kind::Integer(0, i64::MAX)),
    ("x-delay", DELAY),
    (SCHEDULE_ID, Kind::Name),
    ("x-schedule-cancel", Kind::Name),
    ("x-schedule-every", Kind::Milliseconds(1000, MAX_DELAY_MS as i64)),
    ("x-schedule-cron", Kind::Name),
    ("x-schedule-timezone", Kind::Name),
    ("x-schedule-until", Kind::Integer(0, i64::MAX)),
    ("x-stream-filter-value", Kind::Name),
    ("x-deduplication-header", Kind::Name),
    ("x-cache-ttl", DELAY),
];
const BINDING_ARGUMENTS: [(&str, Kind); 1] = [("x-match", Kind::Choice(&["all", "any", "all-with-x", "any-with-x"]))];
/// A longer name is nobody's slip, and would be slow to compare.
const MAX_COMPARED_BYTES: usize = 48;

/// Where names stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    /// In a queue's arguments.
    Queue,
    /// In an exchange's.
    Exchange,
    /// In a binding's.
    Binding,
    /// In a message's headers.
    Message,
    /// In a policy's definition.
    Policy,
    /// Where none has a meaning.
    Other,
}

/// A name that is allowed, and is probably not what was meant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Warning {
    /// It is close to one that has a meaning.
    #[error("{name:?} has no effect; did you mean {suggestion:?}?")]
    NearMiss {
        /// As given.
        name: String,
        /// That other one.
        suggestion: &'static str,
    },
    /// It begins or ends with a space.
    #[error("{0:?} begins or ends with a space, which is part of the name")]
    SurroundingSpace(String),
}

impl Place {
    /// The names that have a meaning here, with the values that they take.
    pub fn known(self) -> Vec<(&'static str, Kind)> {
        let of = |subject| SETTINGS.iter().filter(move |setting| setting.subject == subject);
        match self {
            Self::Queue => of(Subject::Queue).map(|setting| (setting.argument, setting.kind)).collect(),
            Self::Exchange => of(Subject::Exchange).map(|setting| (setting.argument, setting.kind)).collect(),
            Self::Binding => BINDING_ARGUMENTS.into(),
            Self::Message => HEADERS.into(),
            Self::Policy => {
                let keys = SETTINGS.iter().filter(|setting| setting.combine != Combine::ArgumentOnly);
                keys.map(|setting| (setting.key(), setting.kind)).collect()
            }
            Self::Other => Vec::new(),
        }
    }

    /// Whether the value under this name is text, even if it reads like a number.
    pub fn takes_text(self, name: &str) -> bool {
        let is_text = |kind| matches!(kind, Kind::Name | Kind::Choice(_) | Kind::OrderingKey);
        self.known().into_iter().any(|(known, kind)| known == name && is_text(kind))
    }

    /// What looks wrong with the name of an object, and with the names of its arguments, keys or headers.
    pub fn warnings<'a>(self, name: &str, keys: impl IntoIterator<Item = &'a str>) -> Vec<Warning> {
        let (known, space) = (self.known(), |name: &str| Warning::SurroundingSpace(name.to_owned()));
        let of_key = |key: &str| match self.nearest(key, &known) {
            _ if key.trim() != key => Some(space(key)),
            Some(suggestion) if suggestion != key => Some(Warning::NearMiss { name: key.to_owned(), suggestion }),
            _ => None,
        };
        (name.trim() != name).then(|| space(name)).into_iter().chain(keys.into_iter().filter_map(of_key)).collect()
    }

    fn nearest(self, key: &str, known: &[(&'static str, Kind)]) -> Option<&'static str> {
        let spelt = Some(key).filter(|key| key.len() <= MAX_COMPARED_BYTES)?.to_lowercase().replace('_', "-");
        // Applications have headers of their own, such as `delay`, and match on them.
        let is_plugins_key = self == Self::Policy && Setting::for_policy_key(key.as_bytes()).is_some();
        if is_plugins_key || (matches!(self, Self::Message | Self::Binding) && !spelt.starts_with('x')) {
            return None;
        }
        let stem = |name: &'_ str| name.strip_prefix("x-").unwrap_or(name).to_owned();
        let distances = known.iter().map(|(name, _)| (strsim::osa_distance(&stem(&spelt), &stem(name)), *name));
        let (distance, nearest) = distances.min()?;
        (distance <= if nearest.len() < 10 { 1 } else { 2 }).then_some(nearest)
    }
}
