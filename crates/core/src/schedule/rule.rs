//! When a message that repeats falls due: at a fixed interval, or at the local times that a cron expression names.

use std::sync::LazyLock;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::ZonedDateTime;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use xxhash_rust::xxh3::xxh3_64;

use crate::time::Timestamp;

const HOUR_MS: u64 = 3600 * 1000;
/// What it takes to find one time of a cron expression.
const SEARCH_STEPS: u64 = 8;

static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// The times at which a message repeats.
#[doc(hidden)]
pub struct Rule {
    period: Period,
    /// No tick is later.
    until: Option<Timestamp>,
}

pub(super) enum Period {
    Every { ms: u64 },
    Cron(Box<Calendar>),
}

pub(super) struct Calendar {
    cron: Cron,
    zone: TimeZone,
}

/// The ticks that have fallen due.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Elapsed {
    pub(super) count: u64,
    pub(super) latest: Timestamp,
}

pub(super) fn zone_named(name: &str) -> Option<TimeZone> {
    ZONES.get(name).ok().filter(|zone| !zone.is_unknown())
}

impl Period {
    /// The error says what is wrong with the expression.
    pub(super) fn cron(expression: &str, zone: TimeZone) -> Result<Self, String> {
        // Quartz and Spring write `0/5` for every fifth.
        let parser = CronParser::builder().year(Year::Disallowed).sloppy_ranges(true);
        let cron = parser.fixed_time_rule(FixedTimeRule::All).build().parse(expression);
        Ok(Self::Cron(Box::new(Calendar { cron: cron.map_err(|error| error.to_string())?, zone })))
    }
}

impl Rule {
    pub(super) fn new(period: Period, until: Option<Timestamp>) -> Self {
        Self { period, until }
    }

    /// The interval, if it has one.
    pub fn every_ms(&self) -> Option<u64> {
        if let Period::Every { ms } = self.period { Some(ms) } else { None }
    }

    /// Its end, if it has one.
    pub fn until(&self) -> Option<Timestamp> {
        self.until
    }

    /// The same for two rules that have the same ticks, their ends aside. It is stored.
    pub(crate) fn fingerprint(&self) -> u64 {
        match &self.period {
            Period::Every { ms } => *ms,
            Period::Cron(calendar) => {
                let fields: Vec<_> = calendar.cron.as_str().split_whitespace().collect();
                xxh3_64(format!("{} {}", fields.join(" "), calendar.zone.iana_name().unwrap_or("UTC")).as_bytes())
            }
        }
    }

    pub(crate) fn reaches(&self, tick: Timestamp) -> bool {
        self.until.is_none_or(|until| tick <= until)
    }

    /// The first tick of a rule that is given `now`, and may have been told when to `start`.
    pub(crate) fn first(&self, start: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
        let first = match (&self.period, start.map(|start| start.max(now))) {
            (Period::Every { ms }, start) => start.unwrap_or(now.after(*ms)),
            (Period::Cron(calendar), Some(start)) => calendar.after(Timestamp(start.0.saturating_sub(1)))?,
            (Period::Cron(calendar), None) => calendar.after(now)?,
        };
        Some(first).filter(|first| self.reaches(*first))
    }

    /// The tick that follows this one.
    pub fn after(&self, tick: Timestamp) -> Option<Timestamp> {
        let next = match &self.period {
            Period::Every { ms } => Timestamp(tick.0.checked_add(*ms)?),
            Period::Cron(calendar) => calendar.after(tick)?,
        };
        Some(next).filter(|next| self.reaches(*next))
    }

    /// The ticks from `first` until `now`.
    pub(super) fn elapsed(&self, first: Timestamp, now: Timestamp, steps: &mut u64) -> Elapsed {
        let end = self.until.map_or(now, |until| until.min(now)).max(first);
        match &self.period {
            Period::Every { ms } => {
                let further = (end.0 - first.0) / ms;
                Elapsed { count: further + 1, latest: Timestamp(first.0 + further * ms) }
            }
            Period::Cron(calendar) => calendar.elapsed(first, end, steps),
        }
    }
}

impl Calendar {
    fn local(&self, time: Timestamp) -> Option<ZonedDateTime> {
        let second = jiff::Timestamp::from_second((time.0 / 1000).try_into().ok()?).ok()?;
        Some(ZonedDateTime::new(second, self.zone.clone()))
    }

    fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let next = self.cron.find_next_occurrence(&self.local(time)?, false).ok()?;
        Some(Timestamp(next.timestamp().as_millisecond().try_into().ok()?))
    }

    fn elapsed(&self, first: Timestamp, end: Timestamp, steps: &mut u64) -> Elapsed {
        let mut elapsed = Elapsed { count: 1, latest: first };
        while let Some(next) = self.after(elapsed.latest).filter(|next| *next <= end) {
            let more = self.rest_of_hour(next, end).unwrap_or(Elapsed { count: 1, latest: next });
            elapsed = Elapsed { count: elapsed.count + more.count, latest: more.latest };
            *steps += SEARCH_STEPS;
        }
        elapsed
    }

    /// The ticks from `first` to the end of its local hour, or to `end`. A tick for each second of a long outage is too
    /// many to search for one by one, which is left for the hours around a change of the clocks.
    fn rest_of_hour(&self, first: Timestamp, end: Timestamp) -> Option<Elapsed> {
        let local = self.local(first)?;
        let change = self.zone.following(self.local(Timestamp(first.0.checked_sub(3 * HOUR_MS)?))?.timestamp()).next();
        if change.is_some_and(|change| change.timestamp().as_millisecond() <= (first.0 + HOUR_MS).cast_signed()) {
            return None;
        }
        let hour = first.0 - (local.minute() as u64 * 60 + local.second() as u64) * 1000;
        let (seconds, mut elapsed) = (self.cron.pattern.seconds.values(), Elapsed { count: 0, latest: first });
        for minute in self.cron.pattern.minutes.values() {
            let time = |second: &u16| Timestamp(hour + (u64::from(minute) * 60 + u64::from(*second)) * 1000);
            let until_end = &seconds[..seconds.partition_point(|second| time(second) <= end)];
            let due = &until_end[until_end.partition_point(|second| time(second) < first)..];
            elapsed.count += due.len() as u64;
            elapsed.latest = due.last().map_or(elapsed.latest, time);
        }
        Some(elapsed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Timestamp {
        Timestamp(time.parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64)
    }

    fn cron(expression: &str, zone: &str) -> Rule {
        Rule::new(Period::cron(expression, zone_named(zone).unwrap()).unwrap(), None)
    }

    fn ticks(rule: &Rule, now: &str) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(rule.first(None, at(now)), |tick| rule.after(*tick))
    }

    #[test]
    fn a_skipped_local_time_fires_when_the_gap_ends() {
        for expression in ["30 2 * * *", "15,30 2 * * *", "*/15 2 * * *"] {
            let ticks: Vec<_> = ticks(&cron(expression, "Europe/Berlin"), "2027-03-27T12:00Z").take(2).collect();
            assert_eq!(ticks[0], at("2027-03-28T03:00+02:00"), "{expression}");
            assert!(ticks[1] >= at("2027-03-29T02:00+02:00"), "{expression}");
        }
    }

    #[test]
    fn a_local_time_that_occurs_twice_fires_at_the_first() {
        let rule = cron("30 2 * * *", "europe/berlin");
        let expected = [at("2027-10-31T02:30+02:00"), at("2027-11-01T02:30+01:00")];
        assert!(ticks(&rule, "2027-10-30T12:00Z").take(2).eq(expected));
        assert_eq!(ticks(&rule, "2027-10-31T02:10+01:00").next(), Some(expected[1]));
    }

    #[test]
    fn a_start_that_matches_is_the_first_tick() {
        let (rule, now) = (cron("0 9 * * *", "UTC"), at("2027-01-01T00:00Z"));
        assert_eq!(rule.first(Some(at("2027-02-01T09:00Z")), now), Some(at("2027-02-01T09:00Z")));
        assert_eq!(rule.first(Some(at("2027-02-01T09:00:00.001Z")), now), Some(at("2027-02-02T09:00Z")));
        assert_eq!(cron("0 9 30 2 *", "UTC").first(None, now), None);
    }

    #[test]
    fn missed_ticks_are_counted_as_they_would_have_come() {
        for zone in ["Europe/Berlin", "Australia/Lord_Howe", "Asia/Kathmandu"] {
            for expression in ["*/20 */7 * * * *", "30 2 * * *", "0/5 1-3 * * SUN"] {
                for start in ["2027-03-27T11:22:33Z", "2027-04-02T11:22:33Z", "2027-10-30T11:22:33Z"] {
                    let (rule, end) = (cron(expression, zone), Timestamp(at(start).0 + 60 * HOUR_MS + 1234));
                    let all: Vec<_> = ticks(&rule, start).take_while(|tick| *tick <= end).collect();
                    let expected = Elapsed { count: all.len() as u64, latest: *all.last().unwrap() };
                    assert_eq!(rule.elapsed(all[0], end, &mut 0), expected, "{expression} in {zone} from {start}");
                }
            }
        }
    }

    #[test]
    fn a_month_of_missed_seconds_takes_one_search_an_hour() {
        let (first, end, mut steps) = (at("2027-01-01T00:00Z"), at("2027-01-31T00:00Z"), 0);
        let elapsed = cron("* * * * * *", "America/New_York").elapsed(first, end, &mut steps);
        assert_eq!((elapsed, steps), (Elapsed { count: 30 * 86_400 + 1, latest: end }, 721 * SEARCH_STEPS));
    }
}
