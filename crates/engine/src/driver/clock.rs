//! The calendar of a cluster: the leader's, corrected by what the other members say, and never going back.

use weirmq_core::Timestamp;

/// Time stands still for a leader that is behind the last one by up to this much. A greater gap means that most
/// members' clocks were wrong, and waiting it out would stop every timer for as long.
const MAX_STANDSTILL_MS: u64 = 60_000;

#[derive(Default)]
pub(super) struct ClusterClock {
    /// What a leader adds to its own clock. A follower knows the time only from batches.
    offset_ms: Option<i64>,
    latest: Timestamp,
}

impl ClusterClock {
    /// A leader has said this.
    pub(super) fn follow(&mut self, at: Timestamp) {
        self.latest = at;
    }

    /// The cluster's time was `cluster` when the machine's was `local`. Returns whether that changes anything.
    pub(super) fn set(&mut self, local: Timestamp, cluster: Timestamp) -> bool {
        let is_far_behind = self.latest.0.saturating_sub(cluster.0) > MAX_STANDSTILL_MS;
        if is_far_behind {
            tracing::warn!("the cluster's time goes back by {} s", (self.latest.0 - cluster.0) / 1000);
            self.latest = cluster;
        }
        let offset_ms = cluster.0.wrapping_sub(local.0) as i64;
        self.offset_ms.replace(offset_ms) != Some(offset_ms) || is_far_behind
    }

    /// The cluster's time, given the machine's.
    #[inline]
    pub(super) fn read(&mut self, local: Timestamp) -> Timestamp {
        if let Some(offset_ms) = self.offset_ms {
            self.latest = self.latest.max(Timestamp(local.0.saturating_add_signed(offset_ms)));
        }
        self.latest
    }

    /// What the machine's clock will say at this deadline.
    pub(super) fn to_local(&self, deadline: Timestamp) -> Timestamp {
        Timestamp(deadline.0.saturating_sub_signed(self.offset_ms.unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_knows_only_the_leaders_time() {
        let mut clock = ClusterClock::default();
        clock.follow(Timestamp(5000));
        assert_eq!(clock.read(Timestamp(9_000_000)), Timestamp(5000));
    }

    #[test]
    fn time_stands_still_until_a_new_leader_has_caught_up() {
        let mut clock = ClusterClock::default();
        clock.follow(Timestamp(5000));
        clock.set(Timestamp(1000), Timestamp(4000));
        assert_eq!([1500, 2001].map(|local| clock.read(Timestamp(local)).0), [5000, 5001]);
        assert_eq!(clock.to_local(Timestamp(6000)), Timestamp(3000));
    }

    #[test]
    fn a_time_far_in_the_future_does_not_stop_the_clock_until_then() {
        let mut clock = ClusterClock::default();
        clock.follow(Timestamp(9_000_000));
        clock.set(Timestamp(1000), Timestamp(1000));
        assert_eq!(clock.read(Timestamp(1001)), Timestamp(1001));
    }
}
