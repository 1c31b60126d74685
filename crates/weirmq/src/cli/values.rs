//! The values that flags take: durations, times, sizes and `NAME=VALUE` pairs.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Number, Value};
use weirmq_server::names::Place;
use weirmq_server::takes_milliseconds;

use super::output::{self, safe};

/// The present, in Unix milliseconds.
pub(crate) fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// A duration with its unit, such as `30m` or `1h 30m`.
pub(crate) fn duration(text: &str) -> Result<Duration> {
    let advice = "give a number and a unit, as in 250ms, 45s, 30m, 12h or 7d";
    // humantime reads 30M as thirty months.
    ensure!(!text.contains('M'), "M could be minutes or months; {advice}");
    let duration = humantime::parse_duration(text).map_err(|_| anyhow!(advice))?;
    ensure!(duration.as_secs() <= u32::MAX.into(), "that is more than a century");
    Ok(duration)
}

/// A [`duration`] in milliseconds, rounded up so that nothing happens early.
pub(crate) fn duration_ms(text: &str) -> Result<u64> {
    Ok(duration(text)?.as_nanos().div_ceil(1_000_000) as u64)
}

/// A time in Unix milliseconds. Its offset from UTC must be written, since the reader may well mean another.
pub(crate) fn time_ms(text: &str) -> Result<u64> {
    let parse = || {
        let (local, offset_ms) = split_offset(text)?;
        let since_epoch = humantime::parse_rfc3339(&format!("{local}Z")).ok()?.duration_since(SystemTime::UNIX_EPOCH);
        (since_epoch.ok()?.as_millis() as u64).checked_add_signed(-offset_ms)
    };
    parse().context("give a time with its offset from UTC, as in 2030-01-31T09:00:00Z or 2030-01-31T09:00:00+08:00")
}

/// What comes before `Z` or `+HH:MM`, and how far that is ahead of UTC in milliseconds.
fn split_offset(text: &str) -> Option<(&str, i64)> {
    if let Some(local) = text.strip_suffix('Z') {
        return Some((local, 0));
    }
    let (local, offset) = text.split_at(text.rfind(['+', '-'])?);
    let (hours, minutes) = offset[1..].split_once(':')?;
    let two_digits = |part: &str, end| part.parse::<i64>().ok().filter(|number| part.len() == 2 && *number < end);
    let offset_ms = (two_digits(hours, 24)? * 60 + two_digits(minutes, 60)?) * 60_000;
    Some((local, if offset.starts_with('-') { -offset_ms } else { offset_ms }))
}

/// A size such as `500MB` or `2GiB`, in bytes.
pub(crate) fn size_bytes(text: &str) -> Result<u64> {
    text.parse::<bytesize::ByteSize>().map(|size| size.0).map_err(|_| anyhow!("give a size, as in 500MB or 2GiB"))
}

/// A [`time_ms`], or a duration that says how long ago.
pub(crate) fn past_ms(text: &str) -> Result<u64> {
    let time = time_ms(text).or_else(|_| duration_ms(text).map(|ago| now_ms().saturating_sub(ago)));
    time.map_err(|_| anyhow!("give how long ago, as in 30m, or a time, as in 2030-01-31T09:00:00Z"))
}

/// `NAME=VALUE`. A value that is JSON has that type, and any other is text.
pub(crate) fn pair(text: &str) -> Result<(String, Value)> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).context("expected NAME=VALUE")?;
    // A number that would not read the same afterwards, such as 1.10 or an id of 30 digits, is text.
    let fits = |number: &Number| number.to_string() == value && (number.is_i64() || number.is_f64());
    let typed = serde_json::from_str(value).ok().filter(|json: &Value| json.as_number().is_none_or(fits));
    Ok((name.to_owned(), typed.unwrap_or_else(|| value.into())))
}

/// A [`pair`] whose value is text if the broker wants text under its name, as in `x-schedule-id=1001`.
fn pair_in(places: &[Place], text: &str) -> Result<(String, Value)> {
    let (name, value) = pair(text)?;
    let is_text = !value.is_string() && places.iter().any(|place| place.takes_text(&name));
    let value = if is_text { text[name.len() + 1..].into() } else { value };
    Ok((name, value))
}

/// A pair that is a message's header.
pub(crate) fn header(text: &str) -> Result<(String, Value)> {
    pair_in(&[Place::Message], text)
}

/// A pair that sets up a queue, where a setting that holds milliseconds also takes a [`duration`].
pub(crate) fn setting(text: &str) -> Result<(String, Value)> {
    let is_duration = |name: &str| takes_milliseconds(name.trim_start_matches("x-"));
    match pair_in(&[Place::Queue, Place::Exchange, Place::Policy], text)? {
        (name, Value::String(text)) if is_duration(&name) => Ok((name, duration_ms(&text)?.into())),
        other => Ok(other),
    }
}

/// Says what looks wrong with a name, and with those of its pairs.
pub(crate) fn warn_of_names(place: Place, name: &str, pairs: &[(String, Value)]) {
    for warning in place.warnings(name, pairs.iter().map(|(key, _)| key.as_str())) {
        output::warn(safe(&warning.to_string()));
    }
}

/// Pairs as a JSON object.
pub(crate) fn object(pairs: &[(String, Value)]) -> Value {
    pairs.iter().cloned().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_duration_needs_a_unit_that_has_one_meaning() {
        assert_eq!(["30m", "1h 30m", "1500us"].map(|text| duration_ms(text).unwrap()), [1_800_000, 5_400_000, 2]);
        assert!(["30", "30M", "-1s", "999999999999d"].iter().all(|text| duration(text).is_err()));
    }

    #[test]
    fn a_time_needs_its_zone() {
        assert_eq!(time_ms("1970-01-01T00:00:01.5Z").unwrap(), 1500);
        assert!(time_ms("2030-01-31T09:00:00").is_err());
    }

    #[test]
    fn an_offset_is_taken_off_the_local_time() {
        for text in ["2030-01-31T17:00:00+08:00", "2030-01-31T05:30:00-03:30", "2030-01-31T09:00:00+00:00"] {
            assert_eq!(time_ms(text).unwrap(), time_ms("2030-01-31T09:00:00Z").unwrap(), "{text}");
        }
        for text in ["2030-01-31T09:00:00+24:00", "2030-01-31T09:00:00+8:00", "1970-01-01T00:00:00+01:00", "+", "é-é"]
        {
            assert!(time_ms(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_value_is_json_where_that_loses_nothing() {
        let values = ["n=7", "n=\"7\"", "n=true", "n=a=b", "n=007", "n=1.10", "n=123456789012345678901234"];
        let expected = json!([7, "7", true, "a=b", "007", "1.10", "123456789012345678901234"]);
        assert_eq!(json!(values.map(|text| pair(text).unwrap().1)), expected);
    }

    #[test]
    fn a_value_that_the_broker_wants_as_text_is_text() {
        let headers = ["x-schedule-id=1001", "x-schedule-id=\"7\"", "order=1001", "order=18446744073709551615"];
        assert_eq!(
            json!(headers.map(|text| header(text).unwrap().1)),
            json!(["1001", "7", 1001, "18446744073709551615"])
        );
        let settings = ["x-dead-letter-routing-key=7", "rate-group=true", "x-max-length=7"];
        assert_eq!(json!(settings.map(|text| setting(text).unwrap().1)), json!(["7", "true", 7]));
    }

    #[test]
    fn only_settings_in_milliseconds_take_durations() {
        let values = ["x-message-ttl=30m", "rate-period=500", "dead-letter-routing-key=30m"];
        assert_eq!(json!(values.map(|text| setting(text).unwrap().1)), json!([1_800_000, 500, "30m"]));
    }
}
