//! Durations and points in time, as flags and the configuration file spell them.

use std::time::{Duration, SystemTime};

use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// The longest duration that a flag or the configuration file takes.
const TEN_YEARS: Duration = Duration::from_hours(3653 * 24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadDuration {
    #[error("M is ambiguous: write m for minutes, or months in full")]
    Ambiguous,
    #[error("a time can be 10 years at most")]
    TooLong,
    #[error("give a time such as 10s, 500ms, 1.5h or 1h30m")]
    Malformed,
}

/// Parses plain seconds (`10`, `0.5`) or a sum of terms (`500ms`, `1h30m`, `1.5 days`).
pub fn parse_duration(text: &str) -> Result<Duration, BadDuration> {
    let text = text.trim();
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // humantime wants a digit before a point.
        Err(_) if text.starts_with('.') => humantime::parse_duration(&format!("0{text}")).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    match duration {
        None => Err(BadDuration::Malformed),
        Some(_) if text.contains('M') => Err(BadDuration::Ambiguous),
        Some(duration) if duration > TEN_YEARS => Err(BadDuration::TooLong),
        Some(duration) => Ok(duration),
    }
}

/// Parses an ISO 8601 date into the time since the Unix epoch. The time of day defaults to
/// midnight, and the time zone to UTC.
pub fn parse_timestamp(text: &str) -> Option<Duration> {
    let pieces = Pieces::parse(text).ok()?;
    let zone = match pieces.to_numeric_offset() {
        Some(offset) => TimeZone::fixed(offset),
        None => pieces.to_time_zone().ok()?.unwrap_or(TimeZone::UTC),
    };
    let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    zone.to_timestamp(civil).ok()?.as_duration().try_into().ok()
}

/// Formats a duration exactly, as in `1m 30s`.
pub fn format_duration(duration: Duration) -> String {
    let signed = SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
    format!("{signed:#}")
}

/// Formats a time as RFC 3339 in UTC, with the seconds cut off after `decimals` digits.
pub fn format_timestamp(time: SystemTime, decimals: usize) -> String {
    let timestamp = Timestamp::try_from(time).unwrap_or(Timestamp::MAX);
    format!("{timestamp:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;
    const HOUR: u64 = 3600 * SECOND;
    const DAY: u64 = 24 * HOUR;

    #[test]
    fn durations_are_plain_seconds_or_sums_of_terms() {
        let cases = [
            ("0", 0),
            ("0s", 0),
            ("10", 10 * SECOND),
            ("0.1", SECOND / 10),
            (".5s", SECOND / 2),
            ("7µs", 7000),
            ("2months", 2 * DAY * 3044 / 100),
            ("1e3", 1000 * SECOND),
            ("500ms", SECOND / 2),
            ("1.5s", 3 * SECOND / 2),
            ("1h30m", 3 * HOUR / 2),
            ("30m1h", 3 * HOUR / 2),
            (" 1 hour 30 min ", 3 * HOUR / 2),
            ("0.5h 1h", 3 * HOUR / 2),
            ("1.5d", 36 * HOUR),
            ("0.5w", 84 * HOUR),
            ("1w2d3ns", 9 * DAY + 3),
        ];
        for (text, ns) in cases {
            let duration = Duration::from_nanos(ns);
            assert_eq!(parse_duration(text), Ok(duration), "{text}");
            assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
        }
        let wrong = "|s|-1|-1s|1h-5m|1h30|1x|1S|1m s|1,5s|1h ago|nan|inf|1e30|99999999999999y|1:30";
        for text in wrong.split('|') {
            assert_eq!(parse_duration(text), Err(BadDuration::Malformed), "{text}");
        }
        assert_eq!(parse_duration("1h5M"), Err(BadDuration::Ambiguous));
        assert_eq!(parse_duration("11y"), Err(BadDuration::TooLong));
    }

    #[test]
    fn dates_are_in_utc_unless_they_have_an_offset() {
        let midnight = Duration::from_secs(1_769_817_600);
        let cases = [
            ("2026-01-31", 0),
            ("2026-01-31T08:00", 8 * HOUR),
            ("2026-01-31 08:00", 8 * HOUR),
            ("2026-01-31T08:00:00", 8 * HOUR),
            ("2026-01-31 08:00:00Z", 8 * HOUR),
            ("2026-01-31T08:00:00Z", 8 * HOUR),
            ("2026-01-31T08:00:00+00:00", 8 * HOUR),
            ("2026-01-31T08:00:00.25Z", 8 * HOUR + SECOND / 4),
            ("2026-01-31T08:00:00+02:00", 6 * HOUR),
            ("2026-01-31T08:00:00.5-01:00", 9 * HOUR + SECOND / 2),
            ("2026-01-31T23:59:60Z", DAY - SECOND),
        ];
        for (text, ns) in cases {
            let expected = midnight + Duration::from_nanos(ns);
            assert_eq!(parse_timestamp(text), Some(expected), "{text}");
        }
        for text in "|08:00|2026-02-30|2026-01-31T25:00|1969-12-31|31.01.2026".split('|') {
            assert_eq!(parse_timestamp(text), None, "{text}");
        }
    }

    #[test]
    fn formatting_cuts_off_and_does_not_round() {
        let time = SystemTime::UNIX_EPOCH + Duration::new(1_769_817_600, 999_999_999);
        assert_eq!(format_timestamp(time, 0), "2026-01-31T00:00:00Z");
        assert_eq!(format_timestamp(time, 3), "2026-01-31T00:00:00.999Z");
        assert_eq!(
            format_duration(Duration::from_millis(90_500)),
            "1m 30s 500ms"
        );
    }
}
