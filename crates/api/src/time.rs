//! The times and periods that requests give as text.
//!
//! The present is an argument, and its time zone is the one in which local times are read.

use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

/// A time that is no further ahead than this is taken for the present.
const MAX_SKEW: SignedDuration = SignedDuration::from_secs(2);
/// Two times of day in falling order span midnight if that makes a period shorter than this.
/// Otherwise they are more likely swapped.
const MAX_OVERNIGHT: SignedDuration = SignedDuration::from_hours(12);
/// How much of a text an error repeats.
const MAX_QUOTED_CHARS: usize = 64;

/// What is wrong with a time or a period.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum TimeError {
    #[error(
        "cannot read {0:?} as a time; write it like 03:12, 2026-11-01, \"2026-11-01 03:12\", 2026-11-01T03:12:00Z or \"10m ago\""
    )]
    Unreadable(String),
    #[error("M is ambiguous; write m for minutes, or months in full")]
    AmbiguousUnit,
    #[error(
        "{time} does not exist here, since the clocks went forward; write {time}{before} or {time}{after}"
    )]
    Skipped { time: DateTime, before: String, after: String },
    #[error(
        "{time} happened twice here, since the clocks went back; write {time}{before} for the first or {time}{after} for the second"
    )]
    Repeated { time: DateTime, before: String, after: String },
    #[error("{time} is in the future; it is now {now}")]
    Future { time: String, now: String },
    #[error("{0} is too early; nothing is recorded before 1970")]
    TooEarly(String),
    #[error("the period is reversed: `from` is {from}, which is after `to`, {to}")]
    Reversed { from: String, to: String },
    #[error("the period is empty: `from` and `to` are both {0}")]
    Empty(String),
    #[error("the period is empty: `since` has to be a millisecond or more")]
    NoLength,
    #[error("`from` and `since` both say when the period starts; give only one")]
    TwoStarts,
    #[error("`{0}`: {1}")]
    Field(&'static str, Box<TimeError>),
}

impl TimeError {
    /// The same error, naming the field or flag whose value caused it.
    pub fn in_field(self, name: &'static str) -> Self {
        Self::Field(name, Box::new(self))
    }
}

/// Reads RFC 3339, a local date, a date and a time, a time of day, an age such as `10m ago`, `now`,
/// `today` or `yesterday`. A time of day is the latest such time that is not in the future.
pub fn parse(text: &str, now: &ZonedDateTime) -> Result<Timestamp, TimeError> {
    Written::read(text, now)?.latest(now)
}

/// As [`parse`], for a time that has to be past. One that is ahead only by clock skew is the present.
pub fn parse_past(text: &str, now: &ZonedDateTime) -> Result<Timestamp, TimeError> {
    end_of_period(parse(text, now)?, now)
}

/// The start and the end of a request's period. It ends now unless `to` is given, and has no start
/// unless `from` or `since` is. Neither is in the future or before 1970.
pub fn resolve(
    from: Option<&str>,
    to: Option<&str>,
    since: Option<Duration>,
    now: &ZonedDateTime,
) -> Result<(Option<Timestamp>, Timestamp), TimeError> {
    if from.is_some() && since.is_some() {
        return Err(TimeError::TwoStarts);
    }
    if since.is_some_and(|length| length.as_millis() == 0) {
        return Err(TimeError::NoLength);
    }
    let [start, end] = read_both(from, to, now)?.map(|end| end.map(|(_, time)| time));
    let start = start.map(|time| not_ahead(time, now)).transpose().map_err(in_from)?;
    let end = end_of_period(end.unwrap_or(now.timestamp()), now).map_err(in_to)?;
    let start = start.or(since.map(|length| earlier(end, length)));
    let show = |time| with_offset(time, now.time_zone());
    match start.map(|start| start.max(Timestamp::UNIX_EPOCH)) {
        Some(start) if start > end => Err(TimeError::Reversed { from: show(start), to: show(end) }),
        Some(start) if start == end => Err(TimeError::Empty(show(end))),
        start => Ok((start, end)),
    }
}

/// `from` and `to` as a client sends them. Local times become RFC 3339, since the server may be in
/// another time zone. Ages stay as they are, since its clock may differ.
pub fn for_request(
    from: Option<&str>,
    to: Option<&str>,
    now: &ZonedDateTime,
) -> Result<[Option<String>; 2], TimeError> {
    let [start, end] = read_both(from, to, now)?;
    Ok([from.zip(start), to.zip(end)].map(|one| Some(portable(one?, now))))
}

/// As [`for_request`], for a single time.
pub fn one_for_request(text: &str, now: &ZonedDateTime) -> Result<String, TimeError> {
    let written = Written::read(text, now)?;
    let time = written.latest(now)?;
    Ok(portable((text, (written, time)), now))
}

/// RFC 3339 in UTC, with milliseconds.
pub fn format(unix_ms: u64) -> String {
    let time = i64::try_from(unix_ms).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
    format!("{:.3}", time.unwrap_or(Timestamp::MAX))
}

/// RFC 3339 with the offset that `zone` has at that time, to the millisecond.
pub fn with_offset(time: Timestamp, zone: &TimeZone) -> String {
    let digits = if time.subsec_millisecond() == 0 { 0 } else { 3 };
    format!("{:.digits$}", time.display_with_offset(zone.to_offset(time)))
}

/// A time as it was written. An offset that was written with it replaces the local zone.
#[derive(Clone, Copy)]
enum Written {
    Age(Duration),
    Day(Date),
    DateTime(DateTime, Option<Offset>),
    TimeOfDay(Time, Option<Offset>),
}

/// A time as it was written, and what that stands for.
type Resolved = (Written, Timestamp);

impl Written {
    fn read(text: &str, now: &ZonedDateTime) -> Result<Self, TimeError> {
        let unreadable = || TimeError::Unreadable(text.chars().take(MAX_QUOTED_CHARS).collect());
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase();
        if words == "now" {
            return Ok(Self::Age(Duration::ZERO));
        }
        if let Some(age) = words.strip_suffix("ago") {
            // To the library it is a month, and whoever types `2H` for hours means minutes by it.
            if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
                return Err(TimeError::AmbiguousUnit);
            }
            return humantime::parse_duration(age.trim()).map(Self::Age).map_err(|_| unreadable());
        }
        let written = match split_date(&words, now.date()) {
            Some((date, "")) => Some(Self::Day(date)),
            Some((date, rest)) => rest
                .strip_prefix([' ', 't'])
                .and_then(|rest| read_time(rest, true))
                .map(|(time, offset)| Self::DateTime(date.to_datetime(time), offset)),
            None => read_time(&words, false).map(|(time, offset)| Self::TimeOfDay(time, offset)),
        };
        written.ok_or_else(unreadable)
    }

    fn offset(self) -> Option<Offset> {
        match self {
            Self::DateTime(_, offset) | Self::TimeOfDay(_, offset) => offset,
            Self::Age(_) | Self::Day(_) => None,
        }
    }

    fn zone(self, now: &ZonedDateTime) -> TimeZone {
        self.offset().map_or_else(|| now.time_zone().clone(), TimeZone::fixed)
    }

    fn latest(self, now: &ZonedDateTime) -> Result<Timestamp, TimeError> {
        let zone = self.zone(now);
        match self {
            Self::Age(age) => Ok(earlier(now.timestamp(), age)),
            // Where the clocks skip midnight, this is the first time that the day has.
            Self::Day(date) => Ok(first_reading(date.into(), &zone)),
            Self::DateTime(time, _) => only_reading(time, &zone, now),
            Self::TimeOfDay(time, _) => {
                let today = zone.to_datetime(now.timestamp()).date();
                let is_ahead = is_future(first_reading(today.to_datetime(time), &zone), now);
                let day = if is_ahead { today.yesterday().unwrap_or(today) } else { today };
                only_reading(day.to_datetime(time), &zone, now)
            }
        }
    }
}

/// A date at the start of `words`, and what follows it.
fn split_date(words: &str, today: Date) -> Option<(Date, &str)> {
    if let Some(rest) = words.strip_prefix("today") {
        return Some((today, rest));
    }
    if let Some(rest) = words.strip_prefix("yesterday") {
        return Some((today.yesterday().ok()?, rest));
    }
    let (date, rest) = words.split_at(words.find([' ', 't']).unwrap_or(words.len()));
    // Without this, `26-11-01` would be in the first century.
    let has_year = date.find('-') == Some("2026".len());
    Some((Date::strptime("%Y-%m-%d", date).ok().filter(|_| has_year)?, rest))
}

/// A time of day, and the offset after it. After a date, a space may be the `+` of an offset that
/// was not escaped in a URL.
fn read_time(words: &str, follows_date: bool) -> Option<(Time, Option<Offset>)> {
    let end = words.find(|c: char| !c.is_ascii_digit() && c != ':' && c != '.');
    let (time, offset) = words.split_at(end.unwrap_or(words.len()));
    let padding = if time.find(':')? == 1 { "0" } else { "" };
    let time = format!("{padding}{time}").parse().ok()?;
    let offset = match offset.trim_start() {
        "" => return Some((time, None)),
        "z" | "utc" => 0,
        signed if signed.starts_with('+') => offset_seconds(&signed[1..])?,
        signed if signed.starts_with('-') => -offset_seconds(&signed[1..])?,
        // Every zone is at a whole quarter of an hour, which a stray second time seldom is.
        unsigned => offset_seconds(unsigned).filter(|it| follows_date && it % (15 * 60) == 0)?,
    };
    Some((time, Some(Offset::from_seconds(offset).ok()?)))
}

/// Reads `01`, `0100` or `01:00`.
fn offset_seconds(digits: &str) -> Option<i32> {
    let time: Time = digits.parse().ok().filter(|_| digits.len() <= "01:00".len())?;
    Some(3600 * i32::from(time.hour()) + 60 * i32::from(time.minute()))
}

/// Reads the ends of a period. One that is only a time of day takes its date from the other.
fn read_both(
    from: Option<&str>,
    to: Option<&str>,
    now: &ZonedDateTime,
) -> Result<[Option<Resolved>; 2], TimeError> {
    let from = from.map(|text| Written::read(text, now)).transpose().map_err(in_from)?;
    let to = to.map(|text| Written::read(text, now)).transpose().map_err(in_to)?;
    let (start, end) = match (from, to) {
        (Some(from), Some(to @ Written::TimeOfDay(time, _))) => {
            let start = from.latest(now).map_err(in_from)?;
            let zone = to.offset().map_or_else(|| from.zone(now), TimeZone::fixed);
            let end = only_reading(next_to(start, 1, time, &zone), &zone, now);
            (Some(start), Some(end.map_err(in_to)?))
        }
        (
            Some(from @ Written::TimeOfDay(time, _)),
            Some(to @ (Written::Day(_) | Written::DateTime(..))),
        ) => {
            let end = to.latest(now).map_err(in_to)?;
            let zone = from.offset().map_or_else(|| to.zone(now), TimeZone::fixed);
            let start = only_reading(next_to(end, -1, time, &zone), &zone, now);
            (Some(start.map_err(in_from)?), Some(end))
        }
        _ => (
            from.map(|from| from.latest(now)).transpose().map_err(in_from)?,
            to.map(|to| to.latest(now)).transpose().map_err(in_to)?,
        ),
    };
    Ok([from.zip(start), to.zip(end)])
}

/// `time` on the day of `other`, or across midnight from it: on the day after if `direction` is 1,
/// and on the day before if it is -1.
fn next_to(other: Timestamp, direction: i32, time: Time, zone: &TimeZone) -> DateTime {
    let other = zone.to_datetime(other);
    let same_day = other.date().to_datetime(time);
    let across = same_day.saturating_add(SignedDuration::from_hours(24) * direction);
    if across.duration_since(other).abs() < MAX_OVERNIGHT { across } else { same_day }
}

/// The earlier instant of a repeated time, and the one after the gap for a skipped time.
fn first_reading(time: DateTime, zone: &TimeZone) -> Timestamp {
    let nearest = if time.year() < 0 { Timestamp::MIN } else { Timestamp::MAX };
    zone.to_timestamp(time).unwrap_or(nearest)
}

/// The instant of a local time, unless daylight saving leaves a choice.
fn only_reading(
    time: DateTime,
    zone: &TimeZone,
    now: &ZonedDateTime,
) -> Result<Timestamp, TimeError> {
    let show = |offset| {
        now.timestamp().to_zoned_datetime(TimeZone::fixed(offset)).strftime("%:z").to_string()
    };
    let is_past = |offset: Offset| offset.to_timestamp(time).is_ok_and(|it| !is_future(it, now));
    match zone.to_ambiguous_timestamp(time).offset() {
        AmbiguousOffset::Gap { before, after } => {
            Err(TimeError::Skipped { time, before: show(before), after: show(after) })
        }
        AmbiguousOffset::Fold { before, after } if is_past(after) => {
            Err(TimeError::Repeated { time, before: show(before), after: show(after) })
        }
        _ => Ok(first_reading(time, zone)),
    }
}

fn portable((text, (written, time)): (&str, Resolved), now: &ZonedDateTime) -> String {
    match written {
        Written::Age(_) => text.into(),
        _ => with_offset(time, now.time_zone()),
    }
}

fn earlier(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_sub(by).unwrap_or(Timestamp::MIN).max(Timestamp::UNIX_EPOCH)
}

fn is_future(time: Timestamp, now: &ZonedDateTime) -> bool {
    time.duration_since(now.timestamp()) > MAX_SKEW
}

fn not_ahead(time: Timestamp, now: &ZonedDateTime) -> Result<Timestamp, TimeError> {
    if is_future(time, now) {
        let [time, now] = [time, now.timestamp()].map(|it| with_offset(it, now.time_zone()));
        return Err(TimeError::Future { time, now });
    }
    Ok(time.min(now.timestamp()))
}

fn end_of_period(time: Timestamp, now: &ZonedDateTime) -> Result<Timestamp, TimeError> {
    if time <= Timestamp::UNIX_EPOCH {
        return Err(TimeError::TooEarly(with_offset(time, now.time_zone())));
    }
    not_ahead(time, now)
}

fn in_from(error: TimeError) -> TimeError {
    error.in_field("from")
}

fn in_to(error: TimeError) -> TimeError {
    error.in_field("to")
}

/// The reverse of [`format`], for any time in RFC 3339.
pub fn unix_ms(text: &str) -> Option<u64> {
    text.parse::<Timestamp>().ok()?.as_millisecond().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In 2026 its clocks skip 02:00 to 03:00 on 8 March, and repeat 01:00 to 02:00 on 1 November.
    const NEW_YORK: &str = "EST5EDT,M3.2.0,M11.1.0";

    fn at(now: &str) -> ZonedDateTime {
        now.parse::<Timestamp>().unwrap().to_zoned_datetime(TimeZone::posix(NEW_YORK).unwrap())
    }

    fn noon() -> ZonedDateTime {
        at("2026-11-10T12:00:00-05:00")
    }

    fn read(text: &str, now: &ZonedDateTime) -> String {
        parse(text, now).map_or_else(|why| why.to_string(), |it| with_offset(it, now.time_zone()))
    }

    fn period(from: &str, to: &str, now: &ZonedDateTime) -> String {
        let [from, to] = [from, to].map(|text| Some(text).filter(|text| !text.is_empty()));
        let show =
            |time: Timestamp| now.time_zone().to_datetime(time).strftime("%d %R").to_string();
        match resolve(from, to, None, now) {
            Ok((start, end)) => format!("{} to {}", start.map(show).unwrap_or_default(), show(end)),
            Err(why) => why.to_string(),
        }
    }

    #[test]
    fn every_form_is_read_in_any_case_and_spacing() {
        for (text, expected) in [
            ("2026-11-02T08:12:00Z", "2026-11-02T03:12:00-05:00"),
            ("2026-11-02t08:12:00.25z", "2026-11-02T03:12:00.250-05:00"),
            ("2026-11-02T09:12:00+01:00", "2026-11-02T03:12:00-05:00"),
            ("2026-11-02T13:42:00 05:30", "2026-11-02T03:12:00-05:00"),
            ("2026-11-02 00:12:00 -0800", "2026-11-02T03:12:00-05:00"),
            ("2026-11-02 08:12 UTC", "2026-11-02T03:12:00-05:00"),
            ("  2026-11-02   3:12 ", "2026-11-02T03:12:00-05:00"),
            ("2026-7-4", "2026-07-04T00:00:00-04:00"),
            ("03:12:30", "2026-11-10T03:12:30-05:00"),
            ("12:00", "2026-11-10T12:00:00-05:00"),
            ("12:01", "2026-11-09T12:01:00-05:00"),
            ("16:30Z", "2026-11-10T11:30:00-05:00"),
            ("10m ago", "2026-11-10T11:50:00-05:00"),
            ("1H 30 Min  AGO", "2026-11-10T10:30:00-05:00"),
            ("Now", "2026-11-10T12:00:00-05:00"),
            ("today", "2026-11-10T00:00:00-05:00"),
            ("YESTERDAY", "2026-11-09T00:00:00-05:00"),
            ("yesterday 03:12", "2026-11-09T03:12:00-05:00"),
        ] {
            assert_eq!(read(text, &noon()), expected, "{text}");
        }
    }

    #[test]
    fn what_is_not_a_time_is_not_guessed_at() {
        let texts = "|soon|ago|10m|-5m ago|12|25:00|3:5|03:12 04:00|3:12pm|2026-02-30|26-11-01|2026-11|\
                     2026-11-01T|2026-11-01 03:10 03:20|2026-11-01T03:10+25:00|todayish|é:é|03:12+é|1793500000";
        for text in texts.split('|') {
            assert_eq!(parse(text, &noon()), Err(TimeError::Unreadable(text.into())));
        }
        assert_eq!(parse("10M ago", &noon()), Err(TimeError::AmbiguousUnit));
        assert!(read(&"\n9".repeat(9999), &noon()).len() < 300);
    }

    #[test]
    fn a_time_that_daylight_saving_skips_or_repeats_needs_an_offset() {
        let skipped = read("2026-03-08 02:30", &noon());
        assert!(skipped.ends_with("2026-03-08T02:30:00-05:00 or 2026-03-08T02:30:00-04:00"));
        let repeated = read("01:30", &at("2026-11-01T09:00:00-05:00"));
        assert!(repeated.contains("2026-11-01T01:30:00-04:00 for the first"), "{repeated}");
        assert!(repeated.contains("2026-11-01T01:30:00-05:00 for the second"), "{repeated}");
        // So far it has happened only once.
        assert_eq!(read("01:30", &at("2026-11-01T01:10:00-05:00")), "2026-11-01T01:30:00-04:00");
    }

    #[test]
    fn a_day_is_as_long_as_the_clocks_make_it() {
        let (start, end) = resolve(Some("2026-11-01"), Some("2026-11-02"), None, &noon()).unwrap();
        assert_eq!(end.duration_since(start.unwrap()), SignedDuration::from_hours(25));
        let skips_midnight = TimeZone::posix("CST5CDT,M3.2.0/0,M11.1.0/1").unwrap();
        let now = noon().with_time_zone(skips_midnight);
        assert_eq!(read("2026-03-08", &now), "2026-03-08T01:00:00-04:00");
        assert_eq!(read("2026-11-01", &now), "2026-11-01T00:00:00-04:00");
    }

    #[test]
    fn a_time_of_day_takes_its_date_from_the_other_end() {
        for (from, to, expected) in [
            ("23:50", "00:10", "09 23:50 to 10 00:10"),
            ("13:00", "14:00", "09 13:00 to 09 14:00"),
            ("2026-11-01 03:10", "03:20", "01 03:10 to 01 03:20"),
            ("2026-11-03", "23:00", "03 00:00 to 03 23:00"),
            ("2026-11-03T08:10Z", "08:20", "03 03:10 to 03 03:20"),
            ("03:10", "2026-11-03 03:20", "03 03:10 to 03 03:20"),
            ("23:50", "2026-11-03", "02 23:50 to 03 00:00"),
            ("03:10", "", "10 03:10 to 10 12:00"),
            ("", "03:10", " to 10 03:10"),
        ] {
            assert_eq!(period(from, to, &noon()), expected, "{from} to {to}");
        }
    }

    #[test]
    fn an_error_in_a_period_names_the_field() {
        for (from, to, expected) in [
            ("03:20", "03:10", "the period is reversed: `from` is 2026-11-10T03:20:00-05:00"),
            ("5m ago", "10m ago", "the period is reversed"),
            ("03:10", "03:10", "the period is empty"),
            ("now", "", "the period is empty"),
            ("2026-11-11", "", "`from`: 2026-11-11T00:00:00-05:00 is in the future"),
            ("11:50", "12:10", "`to`: 2026-11-10T12:10:00-05:00 is in the future"),
            ("today", "9999-12-31 23:59", "`to`: 9999-"),
            ("", "1969-01-01", "`to`: 1969-01-01T00:00:00-05:00 is too early"),
            ("soon", "", "`from`: cannot read \"soon\""),
            ("today", "later", "`to`: cannot read \"later\""),
        ] {
            let found = period(from, to, &noon());
            assert!(found.starts_with(expected), "{from} to {to}: {found}");
        }
    }

    #[test]
    fn since_counts_back_from_the_end_and_stops_at_1970() {
        let start = |to, length| resolve(None, to, Some(length), &noon()).map(|it| it.0.unwrap());
        let minute = Duration::from_secs(60);
        assert_eq!(start(Some("03:12"), minute), parse("03:11", &noon()));
        assert_eq!(start(None, Duration::MAX), Ok(Timestamp::UNIX_EPOCH));
        assert_eq!(start(None, Duration::ZERO), Err(TimeError::NoLength));
        assert_eq!(resolve(Some("03:12"), None, Some(minute), &noon()), Err(TimeError::TwoStarts));
    }

    #[test]
    fn a_clock_that_is_slightly_ahead_means_the_present() {
        assert_eq!(parse_past("2026-11-10T17:00:02Z", &noon()), Ok(noon().timestamp()));
        assert_eq!(parse_past("12:00:01", &noon()), Ok(noon().timestamp()));
        assert!(parse_past("2026-11-10T17:00:03Z", &noon()).is_err());
    }

    #[test]
    fn a_client_sends_local_times_with_their_offset_and_ages_as_they_are() {
        let sent = for_request(Some("03:12"), Some("10m ago"), &noon()).unwrap();
        assert_eq!(sent.map(Option::unwrap), ["2026-11-10T03:12:00-05:00", "10m ago"]);
        assert_eq!(one_for_request("now", &noon()).unwrap(), "now");
    }

    #[test]
    fn replies_have_utc_with_milliseconds() {
        assert_eq!(format(1_793_500_000_000), "2026-11-01T02:26:40.000Z");
        assert!(format(u64::MAX).starts_with("9999-"));
    }
}
