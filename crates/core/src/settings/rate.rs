//! Which rate limit is in force. A limit means nothing without its period, so the two are chosen together.

use super::InForce;

/// The period of a limit that is given without one.
pub(crate) const DEFAULT_PERIOD_MS: u64 = 1000;

/// What one source says of `rate-limit` and `rate-period`.
#[derive(Clone, Copy, Default)]
pub(super) struct GivenRate<'a> {
    pub(super) limit: Option<InForce<'a>>,
    pub(super) period: Option<InForce<'a>>,
}

impl<'a> GivenRate<'a> {
    /// The slower of the argument and the policy, unless it is overridden, and never more than the operator's cap.
    pub(super) fn choose(argument: Self, policy: Self, overridden: Self, operator: Self) -> Self {
        // A period that is given alone completes a limit that is given alone.
        let lone_period = [argument, operator, policy].into_iter().find_map(|given| given.lone_period());
        let completed = |given: Self| Self { period: given.period.or(lone_period), ..given };
        let declared = completed(argument).slower(completed(policy));
        let limit = overridden.limit.or(declared.limit);
        let period = overridden.period.or(declared.period).or(operator.period.filter(|_| limit.is_none()));
        Self { limit: limit.or(operator.limit), period }.slower(operator)
    }

    fn lone_period(self) -> Option<InForce<'a>> {
        self.period.filter(|_| self.limit.is_none())
    }

    /// Messages and milliseconds.
    fn fraction(self) -> Option<(u128, u128)> {
        let number = |given: InForce<'_>| u128::try_from(given.value.as_integer()?).ok();
        Some((number(self.limit?)?, self.period.and_then(number).unwrap_or(DEFAULT_PERIOD_MS.into())))
    }

    /// Of two equal rates the shorter period wins, because it allows less catching up.
    fn slower(self, other: Self) -> Self {
        match (self.fraction(), other.fraction()) {
            (None, Some(_)) => other,
            (Some((own, own_ms)), Some((theirs, their_ms)))
                if (theirs * own_ms, their_ms) < (own * their_ms, own_ms) =>
            {
                other
            }
            _ => self,
        }
    }
}
