//! From arguments, policies and overrides to the settings in force.

use std::fmt::Display;

use weirmq_wire::{Table, Value};

use super::rate::GivenRate;
use super::{ApplyTo, Combine, Policy, SETTINGS, Setting, Subject};
use crate::error::{Error, refuse};
use crate::queue::names_stream;

/// Where a setting's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source<'a> {
    /// The declaration.
    Argument,
    /// The policy of this name.
    Policy(&'a str),
    /// The operator policy of this name.
    OperatorPolicy(&'a str),
    /// An operator's change to this one queue.
    Override,
}

/// A setting that applies.
#[derive(Clone, Copy, Debug)]
pub struct InForce<'a> {
    /// Which.
    pub setting: &'static Setting,
    /// Its value, which has been checked.
    pub value: Value<'a>,
    /// Who gave it.
    pub source: Source<'a>,
}

/// A key of a matching policy that this queue cannot take.
#[derive(Clone, Copy, Debug)]
pub struct Skipped<'a> {
    /// The key.
    pub key: &'static str,
    /// The policy's name.
    pub policy: &'a str,
    /// A sentence.
    pub reason: &'static str,
}

/// The settings of one queue or exchange.
#[derive(Clone, Debug, Default)]
pub struct Resolved<'a> {
    /// In the order of the table.
    pub in_force: Vec<InForce<'a>>,
    /// What a policy asked for in vain.
    pub skipped: Vec<Skipped<'a>>,
    /// The policy that matches.
    pub policy: Option<&'a Policy>,
    /// The operator policy that matches.
    pub operator_policy: Option<&'a Policy>,
}

/// Everything that has a say in the settings of one queue or exchange.
pub(crate) struct Sources<'a> {
    /// As narrowly as it can be said.
    pub(crate) class: ApplyTo,
    pub(crate) arguments: Table<'a>,
    pub(crate) overrides: Table<'a>,
    pub(crate) policy: Option<&'a Policy>,
    pub(crate) operator_policy: Option<&'a Policy>,
}

impl<'a> Sources<'a> {
    pub(crate) fn resolve(&self) -> Resolved<'a> {
        let mut resolved =
            Resolved { policy: self.policy, operator_policy: self.operator_policy, ..Resolved::default() };
        let rate = self.rate().unwrap_or_default();
        let choose = |setting: &'static Setting| match setting.argument {
            "x-rate-limit" => rate.limit,
            "x-rate-period" => rate.period,
            _ => self.choose(setting),
        };
        for chosen in settings_of(self.subject()).filter_map(choose) {
            match (self.why_inapplicable(chosen.setting), chosen.source) {
                (None, _) => resolved.in_force.push(chosen),
                (Some(reason), Source::Policy(policy) | Source::OperatorPolicy(policy)) => {
                    resolved.skipped.push(Skipped { key: chosen.setting.key(), policy, reason });
                }
                (Some(_), Source::Argument | Source::Override) => {}
            }
        }
        resolved
    }

    fn subject(&self) -> Subject {
        if self.class == ApplyTo::Exchanges { Subject::Exchange } else { Subject::Queue }
    }

    /// Why a setting cannot apply here, if so.
    fn why_inapplicable(&self, setting: &Setting) -> Option<&'static str> {
        let has_priorities = || self.arguments.get("x-max-priority").and_then(|value| value.as_integer()) > Some(0);
        let is_fair = || {
            let setting = settings_of(Subject::Queue).find(|setting| setting.key() == "fairness-key");
            setting.and_then(|setting| self.choose(setting)).is_some() && !has_priorities()
        };
        match setting.key() {
            _ if self.class == ApplyTo::Exchanges => None,
            _ if self.class == ApplyTo::Streams => {
                (!setting.applies_to(true)).then_some("A stream has no such setting.")
            }
            _ if !setting.applies_to(false) => Some("Only a stream has this setting."),
            "ordering-key" if has_priorities() => Some("A queue with x-max-priority cannot keep keys in order."),
            "fairness-key" if has_priorities() => Some("A queue with x-max-priority cannot serve keys in turn."),
            "key-rate-limit" | "key-max-in-flight" if !is_fair() => Some("A queue without a fairness key has no keys."),
            _ => None,
        }
    }

    fn choose(&self, setting: &'static Setting) -> Option<InForce<'a>> {
        let [argument, policy, overridden, operator] = self.given(setting);
        if setting.combine == Combine::Lower {
            lower(overridden.or(lower(argument, policy)), operator)
        } else if overridden.is_some() {
            operator.or(overridden)
        } else {
            argument.or(operator).or(policy)
        }
    }

    fn rate(&self) -> Option<GivenRate<'a>> {
        let given = |name| Some(self.given(settings_of(self.subject()).find(|setting| setting.argument == name)?));
        let (limits, periods) = (given("x-rate-limit")?, given("x-rate-period")?);
        let [argument, policy, overridden, operator] =
            std::array::from_fn(|source| GivenRate { limit: limits[source], period: periods[source] });
        Some(GivenRate::choose(argument, policy, overridden, operator))
    }

    /// The values of the argument, the policy, the override and the operator policy.
    fn given(&self, setting: &'static Setting) -> [Option<InForce<'a>>; 4] {
        let from =
            |table: Table<'a>, name, source| Some(InForce { setting, value: setting.read(table.get(name)?), source });
        let under_key =
            |table, source| from(table, setting.key(), source).or_else(|| from(table, setting.plugins_key()?, source));
        let from_policy = |policy: Option<&'a Policy>, source: fn(&'a str) -> Source<'a>| {
            let policy = policy.filter(|_| setting.combine != Combine::ArgumentOnly)?;
            under_key(policy.spec.definition.as_table(), source(&policy.name))
        };
        [
            from(self.arguments, setting.argument, Source::Argument),
            from_policy(self.policy, Source::Policy),
            under_key(self.overrides, Source::Override),
            from_policy(self.operator_policy, Source::OperatorPolicy),
        ]
    }
}

fn lower<'a>(a: Option<InForce<'a>>, b: Option<InForce<'a>>) -> Option<InForce<'a>> {
    a.into_iter().chain(b).min_by_key(|candidate| Setting::magnitude(candidate.value))
}

fn settings_of(subject: Subject) -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().filter(move |setting| setting.subject == subject)
}

impl<'a> Resolved<'a> {
    /// The value under a policy key.
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        debug_assert!(SETTINGS.iter().any(|setting| setting.key() == key), "{key} is not in the table");
        self.in_force.iter().find(|entry| entry.setting.key() == key).map(|entry| entry.value)
    }

    /// `None` also for a negative value.
    pub(crate) fn count(&self, key: &str) -> Option<u64> {
        self.get(key)?.as_integer()?.try_into().ok()
    }

    pub(crate) fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?.as_number()
    }

    pub(crate) fn text(&self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_str()
    }

    pub(crate) fn flag(&self, key: &str) -> bool {
        self.get(key) == Some(Value::Bool(true))
    }
}

/// The steps that it takes to look for every setting among these arguments.
pub(crate) fn search_steps(arguments: Table<'_>) -> u64 {
    arguments.as_bytes().len() as u64 / 8
}

/// Refuses a declaration in which a known argument has a bad value. Unknown arguments are kept and ignored.
pub(crate) fn check_arguments(subject: Subject, arguments: Table<'_>, whose: impl Display) -> Result<(), Error> {
    let is_stream = subject == Subject::Queue && names_stream(arguments);
    for setting in settings_of(subject) {
        let Some(value) = arguments.get(setting.argument) else { continue };
        let applies = subject == Subject::Exchange || setting.applies_to(is_stream);
        if is_stream && !applies {
            refuse!(PreconditionFailed, "invalid arg '{}' for {whose} of queue type stream", setting.argument);
        } else if let Err(problem) = setting.check(value)
            && applies
        {
            refuse!(PreconditionFailed, "invalid arg '{}' for {whose}: {problem}", setting.argument);
        }
    }
    Ok(())
}
